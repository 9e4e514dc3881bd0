"""The base class of networks, which stores weights by name and sets the precision of layers.

Keras stores a layer's own weights by position, and so too most of a model's layers. Swapping two
lines of a constructor would then swap their weights without an error.
"""

import contextlib
import copy
import functools
import importlib
import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from zoo.core.types import Json, Tensor
from zoo.errors import first_few, require
from zoo.storage import format_1, networks

PRECISIONS = {"float32": "float32", "float16": "mixed_float16", "bfloat16": "mixed_bfloat16"}
"""The Keras dtype policy for each value of `Stage.precision`."""
_STANDARD_ARGUMENTS = "name", "trainable", "dtype"


class NamedWeightsLayer(keras.layers.Layer):
    """A layer that saves each of its own weights under the name of the attribute that holds it."""

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        for name, variable in _own_variables(self).items():
            store[name] = variable

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        variables, stored = _own_variables(self), sorted(store.keys())
        if stored != sorted(variables):
            raise ValueError(f"{self.name} has the weights {sorted(variables)}, not {stored}.")
        for name, variable in variables.items():
            variable.assign(store[name])


class Network(NamedWeightsLayer, keras.Model):
    """A Keras model whose layers and weights are all saved by the names of their attributes.

    A subclass creates its weights in its constructor, and ends that with `finish_building()`. The
    constructor's arguments, which must be JSON, are its config, so that it loads without gin.

    It takes Keras's usual `name`, `trainable` and `dtype`. The weights are always float32, and
    `dtype` may be "float32", "mixed_float16" or "mixed_bfloat16".
    """

    def __init__(self, *args: Any, **kwargs: Any):
        # Inputs keep their types, since some features need float64 until their units cancel.
        super().__init__(*args, **{"autocast": False, **kwargs})

    def __init_subclass__(cls, **kwargs: Any):
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls) and "get_config" not in vars(cls):
            cls.__init__ = _noting_arguments(cls.__init__)  # type: ignore[method-assign]

    def get_config(self) -> Json:
        return super().get_config() | copy.deepcopy(vars(self).get("_arguments", {}))

    @classmethod
    def from_config(cls, config: Json, custom_objects: Any = None) -> Self:
        # A user's subclass stored the arguments of the built-in network that it extends.
        names = list(map(keras.saving.get_registered_name, cls.__mro__))
        name = next((name for name in names if name.startswith("zoo>")), names[0])
        record, kind = networks.upgrade({"network": name, "arguments": config}), cls
        is_subclass, is_retired = name != names[0], name != record["network"]
        if is_retired and not is_subclass:
            importlib.import_module(networks.RETIRED[record["network"]].module)
            kind = keras.saving.get_registered_object(record["network"])
        return kind(**record["arguments"])

    def load_weights(self, filepath: Any, *args: Any, **kwargs: Any) -> None:
        if not format_1.load_weights(self, Path(filepath)):
            super().load_weights(filepath, *args, **kwargs)

    @property
    def compute_dtype(self) -> str:
        """Is always float32, or Keras would round every weight that `call` reads to 16 bits."""
        return "float32"

    def finish_building(self) -> None:
        """Marks the network as built, and applies its `dtype` and `trainable` to its layers."""
        policy = self.dtype_policy.name
        require(
            policy in PRECISIONS.values(),
            f"{type(self).__name__} cannot use the dtype '{policy}'. Choose from: "
            f"{', '.join(PRECISIONS.values())}.",
        )
        for layer in self.layers:
            for part, may_be_mixed in _parts(layer):
                part.dtype_policy = policy if may_be_mixed else "float32"
            if not self.trainable:
                layer.trainable = False
        for name in networks.new_layers(self):
            for part, _ in _parts(getattr(self, name)):
                part.load_own_variables = functools.partial(_load_if_stored, part)
        self.built = True

    def __dir__(self) -> list[str]:
        # Keras saves what `dir` lists, in alphabetical order. It would take the layers that it has
        # not met by then from `layers`, by position.
        return [name for name in super().__dir__() if name != "layers"]


def as_rows(name: str, values: Tensor, size: int, dtype: Any = tf.float32) -> Tensor:
    """Casts and flattens `[B, ...]` to `[B, size]`.

    Raises:
        ValueError: The rows have another size. Reshaping or broadcasting would mix them up.
    """
    values = tf.cast(values, dtype)
    if values.shape[1:].num_elements() not in (size, None):
        raise ValueError(
            f"'{name}' must have a batch axis and then {size} values in each row, but has the "
            f"shape {values.shape}."
        )
    return tf.reshape(values, [tf.shape(values)[0], size])


def own_arguments(network: keras.Model) -> Json:
    """Returns the network's configuration without the arguments that every Keras model has."""
    return {key: x for key, x in network.get_config().items() if key not in _STANDARD_ARGUMENTS}


def named_variables(layer: keras.Layer) -> dict[str, keras.Variable]:
    """Returns `layer.variables` by their paths of attributes, such as `blocks.0/merge/kernel`.

    Keras's own paths will not do, since they depend on what the process built before.
    """
    names = {id(variable): name for name, variable in _own_variables(layer).items()}
    for attribute, part in _attributes(layer):
        if isinstance(part, keras.Layer):
            for name, variable in named_variables(part).items():
                names.setdefault(id(variable), f"{attribute}/{name}")
    return _by_name(layer.variables, names)


def get_values(variables: Mapping[str, keras.Variable]) -> dict[str, np.ndarray]:
    """Returns a copy of each variable's value, for a checkpoint."""
    return {name: np.array(variable.numpy()) for name, variable in variables.items()}


def set_values(variables: Mapping[str, keras.Variable], values: Mapping[str, np.ndarray]) -> None:
    """Assigns a checkpoint's values, which must have exactly the variables' names and shapes."""
    shapes = ({(name, tuple(x.shape)) for name, x in each.items()} for each in (variables, values))
    misfits = sorted({name for name, _ in set.symmetric_difference(*shapes)})
    require(
        not misfits,
        f"The checkpoint does not fit the network or its optimiser in {first_few(misfits, 3)}: "
        "their code has changed since the run began. Use a new --run_dir.",
    )
    for name, variable in variables.items():
        variable.assign(values[name])


def copy_shared_weights(source: keras.Layer, target: keras.Layer) -> None:
    """Copies the weights that have the same name and shape in both, as when a part is added."""
    variables = named_variables(target)
    for name, variable in named_variables(source).items():
        if name in variables and variables[name].shape == variable.shape:
            variables[name].assign(variable)


@contextlib.contextmanager
def mixed_precision(model: keras.Layer | None, precision: str) -> Iterator[None]:
    """Runs the layers that allow it at this precision, in whatever is traced inside the block."""
    parts = _parts(model) if model is not None and precision != "float32" else ()
    before = [(part, part.dtype_policy) for part, may_be_mixed in parts if may_be_mixed]
    for part, _ in before:
        part.dtype_policy = PRECISIONS[precision]
    try:
        yield
    finally:
        for part, policy in before:
            part.dtype_policy = policy


def _noting_arguments(construct: Callable[..., None]) -> Callable[..., None]:
    """Makes a constructor note its arguments, with the defaults, since those may change later."""
    signature = inspect.signature(construct)
    _, *parameters = signature.parameters.values()
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]

    @functools.wraps(construct)
    def construct_and_note(network: Network, *args: Any, **kwargs: Any) -> None:
        construct(network, *args, **kwargs)
        given = signature.bind(network, *args, **kwargs)
        # What a subclass chooses for its parent follows from its own arguments, and is left out.
        chosen = network.__dict__.get("_passed", set()) - kwargs.keys()
        inherited = network.__dict__.get("_arguments", {})
        passed = {*given.arguments, *kwargs}
        given.apply_defaults()
        arguments = {name: x for name, x in inherited.items() if name not in chosen}
        arguments |= {x: given.arguments[x] for x in named if x not in _STANDARD_ARGUMENTS}
        # Keras would wrap attributes that are set in the usual way.
        network.__dict__.update(_arguments=arguments, _passed=passed)

    construct_and_note.__signature__ = signature  # type: ignore[attr-defined]  # Gin reads it.
    return construct_and_note


def _load_if_stored(layer: keras.Layer, store: Mapping[str, Any]) -> None:
    if len(store.keys()):
        type(layer).load_own_variables(layer, store)


def _parts(layer: keras.Layer, may_be_mixed: bool = False) -> Iterator[tuple[keras.Layer, bool]]:
    """Yields the layer and all inside it, and whether each may compute in 16 bits.

    A layer allows that for itself and its parts by setting `allows_mixed_precision`. It must then
    return the type that it was given.
    """
    may_be_mixed = may_be_mixed or getattr(layer, "allows_mixed_precision", False)
    yield layer, may_be_mixed
    for _, part in _attributes(layer):
        if isinstance(part, keras.Layer):
            yield from _parts(part, may_be_mixed)


def _own_variables(layer: keras.Layer) -> dict[str, keras.Variable]:
    by_position: dict[str, keras.Variable] = {}
    keras.layers.Layer.save_own_variables(layer, by_position)
    names = {id(part): name for name, part in reversed(list(_attributes(layer)))}
    return _by_name(list(by_position.values()), names)


def _by_name(variables: list[keras.Variable], names: Mapping[int, str]) -> dict[str, Any]:
    """A variable that no public attribute leads to keeps its own name, numbered if that repeats."""
    named, seen = {}, Counter[str]()
    for variable in variables:
        name = names.get(id(variable)) or re.sub(r"_\d+$", "", variable.name)
        named[f"{name}.{seen[name]}" if seen[name] else name] = variable
        seen[name] += 1
    return named


def _attributes(layer: keras.Layer) -> Iterator[tuple[str, Any]]:
    """Yields the public attributes in alphabetical order, with lists and dicts taken apart."""

    def parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, list | tuple | dict):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from parts(f"{name}.{key}", item)
        else:
            yield name, value

    for name in sorted(vars(layer)):
        if not name.startswith("_"):
            yield from parts(name, getattr(layer, name))
