"""Keras models, whose halves are a LiteRT file and a SavedModel. This imports TensorFlow."""

import contextlib
import dataclasses
import functools
import json
import keyword
import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import h5py
import keras
import numpy as np
import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError
from tensorflow.python.framework import op_callbacks

from zoo.core.types import Json
from zoo.errors import UserError, first_few, require
from zoo.exporting import layout, portable
from zoo.exporting.servable import Servable
from zoo.problems.offloading.readers.models import operations
from zoo.problems.offloading.readers.models.network import (
    Layer,
    Network,
    Part,
    Run,
    example,
    unique,
)

Model: TypeAlias = keras.Model


def read(path: Path) -> "KerasNetwork":
    """Loads a `.keras` or `.h5` file in safe mode, which runs no code that the file holds."""
    is_known = zipfile.is_zipfile(path) or h5py.is_hdf5(path)
    require(is_known, "this is not a Keras file. Save it with model.save().")
    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # Keras raises errors of many kinds for a damaged file.
        with contextlib.suppress(KeyError, OSError, json.JSONDecodeError, zipfile.BadZipFile):
            json.loads(_configuration(path), object_hook=_refuse_own_code)
        raise UserError(f"Keras cannot load it: {str(error).strip()[:300]}") from None
    return KerasNetwork(model)


@dataclasses.dataclass(eq=False)
class _Tensor:
    """Stands for a tensor in a recorded call."""

    name: str
    mask: "_Tensor | None" = None


class _Call(NamedTuple):
    layer: Any
    arguments: tuple[Any, Any]
    """The positional and the keyword arguments."""
    masked: set[_Tensor]
    """The arguments that still had their mask. Some layers remove it."""
    outputs: list[_Tensor]
    operations: float


class KerasNetwork(Network):
    """A model with its nested models spread out. A mask is a tensor like any other."""

    def __init__(self, model: keras.Model):
        self._model: keras.Model = _graph(model)
        require(
            self._model is not None,
            f"the model '{model.name}' is a subclass or has no input shape, so its layers have no "
            "graph. Build it as a Functional or Sequential model that starts with keras.Input.",
        )
        self._calls: dict[str, _Call] = {}
        self._seen: dict[int, tuple[_Tensor, tf.Tensor]] = {}
        self._tensor_names: set[str] = set()
        given = []
        for seed, x in enumerate(self._model.inputs):
            name = x._keras_history.operation.name  # Unlike the tensor's, this name is saved.
            given.append(self._note(name, example(name, x.shape, x.dtype, seed)))
        inputs = [self._seen[id(x)][0].name for x in given]
        self._layer_names = set(inputs)
        # The scope leaves the model's variables, such as an RNN's state, as they were.
        with keras.StatelessScope():
            returned = self._model._run_through_graph(given, call_fn=self._run)
        self._outputs = keras.tree.map_structure(lambda x: self._seen[id(x)][0], returned)
        for key, tensor in self._outputs.items() if isinstance(self._outputs, dict) else ():
            if isinstance(tensor, _Tensor) and tensor.name not in (key, *inputs):
                tensor.name = self._name(str(key))
        layers = [_as_layer(name, call) for name, call in self._calls.items()]
        outputs = dict.fromkeys(tensor.name for tensor in _tensors(self._outputs))
        self.whole = Part(layers, inputs, list(outputs))
        self.values = {tensor.name: np.asarray(value) for tensor, value in self._seen.values()}
        self._seen.clear()
        # Halves are checked against the model itself, and not against this record of it.
        with keras.StatelessScope():
            own = model(keras.tree.pack_sequence_as(self._model.input, given), training=False)
        for tensor, value in zip(_tensors(self._outputs), keras.tree.flatten(own), strict=True):
            self.values[tensor.name] = np.asarray(value)

    def write(self, part: Part, side: str, folder: Path) -> Path:
        def run(inputs: dict[str, Any]) -> dict[str, Any]:
            values = self._replay(part.layers, inputs)
            return {name: tf.identity(values[name]) for name in part.outputs}

        # LiteRT needs fixed shapes for recurrent layers, whereas a server takes any batch.
        like = self.values if side == "device" else self._symbols
        specs = {x: tf.TensorSpec(like[x].shape, like[x].dtype, x) for x in part.inputs}
        function = tf.function(run, input_signature=[specs], autograph=False)
        within = self._model._flatten_layers()
        tables = [layer.lookup_table for layer in within if hasattr(layer, "lookup_table")]
        if side == "server":
            portable.save(function, folder / side / "1", tables)
            return folder / side
        try:
            (path := folder / "device.tflite").write_bytes(portable.to_litert(function, tables))
        except ConverterError as error:
            lacking = first_few(sorted(set(re.findall(r"'(tf\.\w+)' op", str(error)))), 5)
            cause = f"it lacks {lacking} for their types" if lacking else str(error)[:300]
            raise UserError(
                f"LiteRT cannot run the layers {first_few([x.name for x in part.layers], 5)}: "
                f"{cause}. Plan with --device_gflops, and cut the model with split_model."
            ) from None
        return path

    def load(self, path: Path, exact: bool = False) -> Run:
        if path.is_dir():
            return functools.partial(Servable(path / "1").predict, layout.DEFAULT_SIGNATURE)
        return portable.load_litert(path.read_bytes())

    def split(self, offloaded: Collection[str]) -> tuple[keras.Model, keras.Model]:
        """Returns the two sides as Keras models. The server's gives all of the model's outputs."""
        unknown = sorted(set(offloaded) - self._layer_names)
        require(
            not unknown, f"The plan is for another model: this one has no {first_few(unknown, 3)}."
        )
        remote = self.part([layer for layer in self.whole.layers if layer.name in offloaded])
        require(
            remote.layers, "The plan offloads nothing, so there is no cut. Run the whole model."
        )
        for layer in self.whole.layers:
            require(
                layer.name in offloaded or set(remote.outputs).isdisjoint(layer.inputs),
                f"The plan is not a single cut: data returns to the device for '{layer.name}'.",
            )
        early = [name for name in self.whole.outputs if name not in remote.outputs]
        sent = {name: self._symbols[name] for name in [*remote.inputs, *early]}
        received = {name: _input_like(x, f"from_{name}") for name, x in sent.items()}
        values = dict(received)
        for tensor in {x for layer in remote.layers for x in self._calls[layer.name].masked}:
            if tensor.mask and tensor.mask.name in received:
                values[tensor.name] = WithMask()(values[tensor.name], values[tensor.mask.name])
        outputs = _fill(self._outputs, self._replay(remote.layers, values))
        inputs = [self._symbols[name] for name in self.whole.inputs]
        inputs = keras.tree.pack_sequence_as(self._model.input, inputs)
        return keras.Model(inputs, _one_or_list(sent)), keras.Model(_one_or_list(received), outputs)

    @functools.cached_property
    def _symbols(self) -> dict[str, keras.KerasTensor]:
        inputs = zip(self.whole.inputs, self._model.inputs, strict=True)
        return self._replay(self.whole.layers, {name: _input_like(x, x.name) for name, x in inputs})

    def _run(self, layer: Any, *args: Any, **kwargs: Any) -> Any:
        """Runs and records a layer, or each layer of a nested model."""
        is_plain = len(args) == 1 and all(x is None or x is False for x in kwargs.values())
        if is_plain and (inner := _graph(layer)) is not None:
            # Keras has no public way to learn which of a dict's tensors goes to which input.
            inputs = inner._standardize_inputs(args[0])
            if all(id(x) in self._seen for x in inputs):
                return inner._run_through_graph(inputs, call_fn=self._run)
        if isinstance(layer, keras.Layer) and kwargs.get("training") is None:
            kwargs["training"] = False  # Layers that augment images would be random without it.
        known = [x for x in keras.tree.flatten((args, kwargs)) if id(x) in self._seen]
        masked = {self._seen[id(x)][0] for x in known if _mask(x) is not None}
        arguments = keras.tree.map_structure(
            lambda x: self._seen.get(id(x), [x])[0], (args, kwargs)
        )
        name = unique(layer.name, self._layer_names, ":")
        try:
            with _watching() as ops:
                returned = layer(*args, **kwargs)
            returned = keras.tree.map_structure(functools.partial(self._note, name), returned)
        except (tf.errors.OpError, ValueError, TypeError) as error:
            raise UserError(f"layer '{name}' fails on a made-up example: {error}"[:500]) from None
        outputs = [self._seen[id(x)][0] for x in keras.tree.flatten(returned)]
        self._calls[name] = _Call(layer, arguments, masked, outputs, operations.count(ops))
        return returned

    def _note(self, name: str, value: Any) -> tf.Tensor:
        """Names a value and its mask. It returns a copy, since a layer may return its own input."""
        copy, tensor = tf.identity(tf.convert_to_tensor(value)), _Tensor(self._name(name))
        self._seen[id(copy)] = tensor, copy
        if _mask(value) is not None:
            copy._keras_mask = self._note(f"{name}_mask", _mask(value))
            tensor.mask = self._seen[id(copy._keras_mask)][0]
        return copy

    def _name(self, wanted: str) -> str:
        """Returns a free name for a tensor. In a signature, it must be a Python identifier."""
        name = re.sub(r"\W", "_", wanted, flags=re.ASCII)
        is_valid = name[:1].isalpha() and not keyword.iskeyword(name)
        return unique(name if is_valid else f"tensor_{name}", self._tensor_names, "_")

    def _replay(self, layers: list[Layer], given: dict[str, Any]) -> dict[str, Any]:
        """Repeats calls on other tensors, and returns those with all the results."""
        values = dict(given)
        for call in (self._calls[layer.name] for layer in layers):
            for x in _tensors(call.arguments):
                has_mask = x in call.masked
                values[x.name]._keras_mask = values[x.mask.name] if x.mask and has_mask else None
            args, kwargs = _fill(call.arguments, values)
            results = keras.tree.flatten(call.layer(*args, **kwargs))
            for tensor, result in zip(call.outputs, results, strict=True):
                values[tensor.name] = result
                if tensor.mask:
                    values[tensor.mask.name] = _mask(result)
        return values


@keras.saving.register_keras_serializable("zoo.offloading")
class WithMask(keras.layers.Layer):
    """Gives a tensor back the mask that was sent beside it."""

    def call(self, tensor: Any, sent_mask: Any) -> Any:
        tensor = tf.identity(tensor)
        tensor._keras_mask = sent_mask
        return tensor


def _as_layer(name: str, call: _Call) -> Layer:
    taken = _tensors(call.arguments)
    taken += [x.mask for x in taken if x.mask and x in call.masked]
    made = [*call.outputs, *(x.mask for x in call.outputs if x.mask)]
    inputs = list(dict.fromkeys(x.name for x in taken))
    return Layer(name, inputs, [x.name for x in made], call.operations)


@contextlib.contextmanager
def _watching() -> Iterator[list[operations.Op]]:
    """Yields a list that receives every operation that TensorFlow runs."""
    ops: list[operations.Op] = []

    def shape(value: Any) -> list[int]:
        return [size or 1 for size in getattr(value, "shape", None) or ()]

    def note(kind: Any, inputs: Any, attributes: Any, outputs: Any, *_: Any, **__: Any) -> None:
        op = operations.Op(tf.compat.as_str(kind), list(map(shape, inputs)), [])
        if op.kind == "Einsum":
            op = op._replace(
                equation=tf.compat.as_str(attributes[attributes.index("equation") + 1])
            )
        ops.append(op._replace(output=shape(outputs[0])) if outputs else op)

    op_callbacks.add_op_callback(note)
    try:
        yield ops
    finally:
        op_callbacks.remove_op_callback(note)


def _graph(layer: Any) -> Any:
    """Returns the Functional model that does exactly what a layer does, or else None."""
    if type(layer).call is keras.Sequential.call:
        return layer._functional
    is_functional = isinstance(layer, keras.Model) and isinstance(layer, keras.Function)
    return layer if is_functional and layer.call.__module__.startswith("keras.") else None


def _mask(tensor: Any) -> Any:
    return getattr(tensor, "_keras_mask", None)


def _tensors(nest: Any) -> list[_Tensor]:
    return [x for x in keras.tree.flatten(nest) if isinstance(x, _Tensor)]


def _fill(nest: Any, values: dict[str, Any]) -> Any:
    return keras.tree.map_structure(lambda x: values[x.name] if isinstance(x, _Tensor) else x, nest)


def _input_like(tensor: keras.KerasTensor, name: str) -> keras.KerasTensor:
    return keras.Input(batch_shape=tensor.shape, dtype=tensor.dtype, name=name)


def _one_or_list(tensors: dict[str, keras.KerasTensor]) -> Any:
    first, *others = tensors.values()
    return [first, *others] if others else first


def _configuration(path: Path) -> str | bytes:
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            return file.attrs["model_config"]
    with zipfile.ZipFile(path) as archive:
        return archive.read("config.json")


def _refuse_own_code(entry: Json) -> Json:
    """Names a stored layer that needs code from outside Keras."""
    kind, config = str(entry.get("class_name")), entry.get("config")
    if isinstance(config, dict) and "trainable" in config and "layers" not in config:
        require(
            kind not in ("Lambda", "TFSMLayer") and hasattr(keras.layers, kind),
            f"layer '{config.get('name')}' ({kind}) needs code from outside Keras, and the file is "
            "loaded in safe mode. If you trust it, load the model in Python and pass it to solve.",
        )
    return entry
