"""Naming the weights and checkpoints of format 1, which stored them by position."""

import operator
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import keras

from zoo.storage.networks import new_layers

# fmt: off
_CALIBRATION = (
    "targets", "single_arm", "evidence", "fallback_offsets", "fallback_shrinkage",
    "targeting_rule", "single_arm_rule",
)
_TOWERS = (
    "linear", "step_shift", "step_steepness", "from_features", "from_steps", "first_bias",
    "second", "second_bias", "last", "last_bias",
)
_ORDER = {
    "BalancingPolicy": ("actor", "critic"),
    "ControlPolicy": ("log_deviation", "centre", "spread", "actor", "critic"),
    "RankOrderPolicy": (
        "embed", "blocks", "from_task", "from_clocks", "summarize", "recurrence", "to_items",
        "attention", "hidden", "deeper", "head",
    ),
    "PathfindingPolicy": (
        "view_encoder", "direction_mixer", "cell", "from_memory", "move_head", "wait_head",
        "value_head", "validity_head",
    ),
    "PlacementPolicy": ("throughput", "scheduler"),
    "RLiftNetwork": (*_CALIBRATION, "gain_per_logit", "hidden", "head"),
    "UnconstrainedPolicy": (
        "task_encoder", "vehicle_encoder", "from_task", "from_vehicle", "block", "key_value",
        "ask", "from_glimpse", "candidate", "mix", "fleet", "key", "query",
    ),
    "TradingPolicy": (
        "learning.hidden", "learning.logit", "kept.hidden", "kept.logit", "kept_score",
    ),
    "UnstackedNetwork": (*(f"towers.{name}" for name in _TOWERS), *_CALIBRATION),
}
"""Today's attributes for each network's weights and layers, in the order of that time."""
# fmt: on
_OLD_ATTRIBUTES = {"view_encoder": "look", "direction_mixer": "compare", "from_memory": "recall"}
_OLD_CLASSES = {"MLP": "Perceptron", "RotationDense": "TurningDense"}

Arrays = Mapping[str, Any]


def load_weights(network: keras.Model, path: Path) -> bool:
    """Loads a `.weights.h5` file if it is laid out as format 1 did. Returns whether it was."""
    if not (path.name.endswith(".weights.h5") and path.is_file()):
        return False
    with h5py.File(path, "r") as file:
        keys: list[str] = []
        file.visit(keys.append)
        stored = {key for key in keys if isinstance(file[key], h5py.Dataset)}
        places = dict(_places_in_layer(network, "", set()))
        if places.keys() != {key for key in stored if not key.startswith("optimizer/")}:
            return False
        for key, variable in places.items():
            variable.assign(file[key][...])
    return True


def name_checkpoint(
    groups: Mapping[str, Arrays], network: keras.Model, variables: Arrays, stage: Any
) -> dict[str, Any]:
    """Returns a checkpoint's arrays by name, if format 1 numbered them.

    Args:
        groups: The checkpoint's groups of arrays.
        network: The network that it belongs to.
        variables: That network's variables by name.
        stage: The `BuiltStage` that was running, or None between stages.
    """
    if "0" not in groups["model"]:
        return dict(groups)
    names = {id(variable): name for name, variable in variables.items()}
    order = [names[id(variable)] for variable in _variables_in_order(network)]
    named = {**groups, **{key: _named(groups[key], order) for key in ("model", "best")}}
    if stage is None:
        return named
    trained = {names[id(weight)] for weight in stage.learner.weights}
    slots = [slot.split("/", 1) for slot in stage.optimizer_variables()]
    named["optimizer"] = _named(groups["optimizer"], _slots_in_order(slots, trained, order))
    if hasattr(stage.learner.source, "frozen_at"):  # It holds a copy of the network's weights.
        weights = {names[id(weight)] for weight in network.weights}
        named["source"] = _named(groups["source"], [name for name in order if name in weights])
    return named


def _named(arrays: Arrays, order: Sequence[str]) -> Arrays:
    names = {str(position): name for position, name in enumerate(order)}
    return {names.get(key, key): array for key, array in arrays.items()}


def _slots_in_order(slots: list[list[str]], trained: set[str], order: Sequence[str]) -> list[str]:
    """Keeps the optimiser's pattern of slots, and fills it with the weights in their old order."""
    slots = [[kind, name] for kind, name in slots if name in order or name not in trained]
    todays = list(dict.fromkeys(name for _, name in slots if name in trained))
    olds = dict(zip(todays, sorted(todays, key=order.index), strict=True))
    return [f"{kind}/{olds.get(name, name)}" for kind, name in slots]


def _variables_in_order(network: keras.Model) -> list[keras.Variable]:
    if not _listed(network):
        return list(network.variables)
    weights, layers = _members(network)
    inner = [variable for layer in _layers_in(layers) for variable in layer.variables]
    return _unique([*weights, *inner])


def _listed(layer: keras.Layer) -> Sequence[str]:
    built_in = (kind.__name__ for kind in type(layer).__mro__ if kind.__module__.startswith("zoo."))
    return next((_ORDER[name] for name in built_in if name in _ORDER), ())


def _members(layer: keras.Layer) -> tuple[list[keras.Variable], dict[str, Any]]:
    """Returns the layer's own weights, and its layers by attribute, as format 1 ordered them."""
    roots = {path: path.partition(".")[0] for path in _listed(layer)}
    listed = {
        _OLD_ATTRIBUTES.get(path, path): operator.attrgetter(path)(layer)
        for path, root in roots.items()
        if hasattr(layer, root)
    }
    # Keras and TensorFlow add attributes of their own, and a user's subclass may add more layers.
    known = {*roots.values(), *new_layers(layer), *dir(keras.layers.Layer()), "_operations"}
    others = [name for name in vars(layer) if name not in known and not name.startswith("_self_")]
    members = listed | {name: getattr(layer, name) for name in others}
    own: dict[str, keras.Variable] = {}
    keras.layers.Layer.save_own_variables(layer, own)
    weights = _unique(
        [*(x for x in listed.values() if isinstance(x, keras.Variable)), *own.values()]
    )
    layers = {name: value for name, value in members.items() if any(_layers_in(value))}
    return sorted(weights, key=lambda weight: not weight.trainable), layers


def _places(value: Any, prefix: str, seen: set[int]) -> Iterator[tuple[str, keras.Variable]]:
    """Yields the path under which Keras saved each weight of a layer, or of a list of layers."""
    if isinstance(value, keras.Layer):
        yield from _places_in_layer(value, prefix, seen)
        return
    counts = Counter[str]()
    for item in _items(value):
        if any(_layers_in(item)):
            kind = type(item).__name__ if isinstance(item, keras.Layer) else "Container"
            name = _snake_case(_OLD_CLASSES.get(kind, kind))
            number = f"_{counts[name]}" if counts[name] else ""
            counts[name] += 1
            yield from _places(item, f"{prefix}{name}{number}/", seen)


def _places_in_layer(
    layer: keras.Layer, prefix: str, seen: set[int]
) -> Iterator[tuple[str, keras.Variable]]:
    if id(layer) in seen:
        return
    seen.add(id(layer))
    weights, layers = _members(layer)
    yield from ((f"{prefix}vars/{index}", weight) for index, weight in enumerate(weights))
    if isinstance(layer, keras.Sequential | keras.Function):
        layers = {"layers": layer.layers}
    elif isinstance(layer, keras.Model):
        layers["layers"] = _unique(list(_layers_in(layers)))
    for name in sorted(layers, key=lambda name: (name.startswith("_"), name)):
        yield from _places(layers[name], f"{prefix}{name}/", seen)


def _layers_in(value: Any) -> Iterator[keras.Layer]:
    if isinstance(value, keras.Layer):
        yield value
    for item in _items(value):
        yield from _layers_in(item)


def _items(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else []


def _unique(objects: list[Any]) -> list[Any]:
    return list({id(each): each for each in objects}.values())


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()
