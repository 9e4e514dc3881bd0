"""Lists the layer calls of a Keras model, and rebuilds parts of the model from them."""

import collections
import inspect
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import keras

from zoo.errors import UserError, first_few, require

Model: TypeAlias = keras.Model


class Call(NamedTuple):
    """One use of a layer or an operation. A layer that is used twice makes two calls."""

    name: str
    layer: Any
    arguments: tuple[Any, Any]
    """The positional and the keyword arguments, which hold the input tensors."""
    outputs: list[keras.KerasTensor]

    @property
    def inputs(self) -> list[keras.KerasTensor]:
        return _tensors(self.arguments)


class LayerGraph(NamedTuple):
    """A model with its nested models spread out. Inputs come first, as calls without a layer."""

    calls: list[Call]
    outputs: Any
    """The model's output tensors, in the model's own structure."""


def trace(model: keras.Model) -> LayerGraph:
    """Calls the model's layers on new symbolic inputs, and records each call."""
    require(
        _is_graph(model),
        f"the model '{model.name}' is a subclass or has no input shape, so its layers have no "
        "graph. Build it as a Functional or Sequential model that starts with keras.Input.",
    )
    calls: list[Call] = []
    uses = collections.Counter[str]()

    def record(name: str, layer: Any, arguments: tuple[Any, Any], outputs: Any) -> None:
        uses[name] += 1
        name = name if uses[name] == 1 else f"{name}:{uses[name]}"
        calls.append(Call(name, layer, arguments, _tensors(outputs)))

    def run(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_graph(layer):
            inner = _own_calls(layer)
            given = _tensors((args, kwargs.get("inputs")))
            values = dict(zip(map(id, _inputs(inner)), given, strict=True))
            calls_inside = [_in_mode(call, kwargs.get("training")) for call in inner.calls]
            return _substitute(inner.outputs, _replay(calls_inside, values, run))
        outputs = layer(*args, **kwargs)
        record(layer.name, layer, (args, kwargs), outputs)
        return outputs

    inputs = [_input_like(tensor, tensor.name) for tensor in model.inputs]
    for tensor in inputs:
        record(tensor.name, None, ((), {}), tensor)
    return LayerGraph(calls, run(model, inputs))


def split(model: keras.Model, offloaded: Collection[str]) -> tuple[keras.Model, keras.Model]:
    """Returns the model's part on the device, and its part on the server."""
    graph, offloaded = trace(model), set(offloaded)
    unknown = sorted(offloaded - {call.name for call in graph.calls})
    require(not unknown, f"The plan is for another model: this one has no {first_few(unknown, 3)}.")
    local = [call for call in graph.calls if call.name not in offloaded]
    remote = [call for call in graph.calls if call.name in offloaded]
    require(bool(remote), "The plan offloads nothing, so there is no cut. Run the whole model.")
    made_remotely = {id(tensor) for call in remote for tensor in call.outputs}
    for call in local:
        if made_remotely.intersection(map(id, call.inputs)):
            raise UserError(
                f"The plan is not a single cut: data returns to the device for layer '{call.name}'."
            )

    needed = set(map(id, _tensors(([call.arguments for call in remote], graph.outputs))))
    crossing = [
        (tensor, call.name.replace(":", "_") + (f"_{index}" if index else ""))
        for call in local
        for index, tensor in enumerate(call.outputs)
        if id(tensor) in needed
    ]
    for tensor, name in crossing:
        require(
            getattr(tensor, "_keras_mask", None) is None,
            f"The output of layer '{name}' has a mask, which would not reach the server. Cut "
            "before the layer that makes the mask, or after the last one that uses it.",
        )
    sent = [tensor for tensor, _ in crossing]
    received = [_input_like(tensor, f"from_{name}") for tensor, name in crossing]
    values = _replay(remote, dict(zip(map(id, sent), received, strict=True)))
    inputs = keras.tree.pack_sequence_as(_functional(model).input, _inputs(graph))
    return (
        keras.Model(inputs, _one_or_list(sent), name=f"{model.name}_device"),
        keras.Model(
            _one_or_list(received), _substitute(graph.outputs, values), name=f"{model.name}_server"
        ),
    )


def _own_calls(model: keras.Model) -> LayerGraph:
    """Lists a model's calls, in which a nested model is one call."""
    calls: list[Call] = []

    def record(layer: Any, *args: Any, **kwargs: Any) -> Any:
        outputs = layer(*args, **kwargs)
        calls.append(Call(layer.name, layer, (args, kwargs), _tensors(outputs)))
        return outputs

    # Cloning with the same layers is Keras's public way to visit every call in order.
    clone = keras.models.clone_model(
        _functional(model), clone_function=lambda layer: layer, call_function=record
    )
    inputs = [Call(tensor.name, None, ((), {}), [tensor]) for tensor in clone.inputs]
    return LayerGraph(inputs + calls, clone.output)


def _in_mode(call: Call, training: bool | None) -> Call:
    """Hands a nested model's `training` argument down to one of its layers, as Keras does."""
    if training is None or call.layer is None:
        return call
    args, kwargs = call.arguments
    takes_it = "training" in inspect.signature(call.layer.call).parameters
    return call._replace(arguments=(args, kwargs | {"training": training})) if takes_it else call


def _replay(calls: Sequence[Call], values: dict[int, Any], run: Any = None) -> dict[int, Any]:
    """Repeats calls on other tensors, and adds their results to `values`, by each tensor's id."""
    for call in calls:
        if call.layer is not None:
            args, kwargs = _substitute(call.arguments, values)
            outputs = run(call.layer, *args, **kwargs) if run else call.layer(*args, **kwargs)
            values.update(zip(map(id, call.outputs), _tensors(outputs), strict=True))
    return values


def _substitute(nest: Any, values: Mapping[int, Any]) -> Any:
    return keras.tree.map_structure(
        lambda x: values[id(x)] if isinstance(x, keras.KerasTensor) else x, nest
    )


def _is_graph(layer: Any) -> bool:
    is_sequential = isinstance(layer, keras.Sequential) and hasattr(layer, "inputs")
    return is_sequential or (isinstance(layer, keras.Model) and isinstance(layer, keras.Function))


def _functional(model: keras.Model) -> keras.Model:
    if isinstance(model, keras.Sequential):
        return keras.Model(_one_or_list(model.inputs), _one_or_list(model.outputs))
    return keras.Model(model.input, model.output)


def _inputs(graph: LayerGraph) -> list[keras.KerasTensor]:
    first = itertools.takewhile(lambda call: call.layer is None, graph.calls)
    return [call.outputs[0] for call in first]


def _input_like(tensor: keras.KerasTensor, name: str) -> keras.KerasTensor:
    return keras.Input(batch_shape=tensor.shape, dtype=tensor.dtype, name=name)


def _tensors(nest: Any) -> list[keras.KerasTensor]:
    return [x for x in keras.tree.flatten(nest) if isinstance(x, keras.KerasTensor)]


def _one_or_list(tensors: list[keras.KerasTensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else tensors
