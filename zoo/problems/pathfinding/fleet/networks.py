"""Runs the fleet's network without TensorFlow: from its stored weights, or through a server."""

import contextlib
from typing import Any

import numpy as np

from zoo.core import host
from zoo.core.methods import Predict
from zoo.core.types import Json
from zoo.errors import require, warn_once
from zoo.exporting.requests import only_row
from zoo.problems.pathfinding import signature
from zoo.problems.pathfinding.fleet.priorities import INPUTS, OUTPUTS, Network

CORRECTIONS = signature.corrections(INPUTS, OUTPUTS)
NO_NETWORK = "This model has no network for this fleet"
HOW_TO_GET_ONE = (
    "Use the shipped model, or add one with --gin_file=pathfinding/lifelong and --init."
)


def stored(model: object) -> Network | None:
    """Returns None if only TensorFlow or a server can run the network, or if there is none."""
    with contextlib.suppress(KeyError):
        return host.HostMLP.of(host.weights_of(model, "zoo>PathfindingPolicy") or {}, "steering")
    return None


def through_export(arguments: Json, predict: Predict) -> Network:
    require_network(arguments)

    def network(features: np.ndarray) -> np.ndarray:
        reply = predict(CORRECTIONS.request([{"features": features}]), signature.ON_ANY_MAP)
        return np.asarray(only_row(reply)["corrections"], np.float32)

    return network


def require_network(arguments: Json) -> None:
    require(
        arguments.get("fleet_width"), f"{NO_NETWORK}. {HOW_TO_GET_ONE} --method=guided needs none."
    )


def for_controller(model: Any) -> Network | None:
    if isinstance(model, str) and model == "guided":
        return None
    require(
        getattr(getattr(model, "record", None), "problem", None) == "pathfinding",
        'A controller needs a model for path finding: zoo.load("pathfinding"), or "guided".',
    )
    if not model.record.arguments.get("fleet_width"):
        warn_once(f"{NO_NETWORK}, so the controller runs 'guided'. {HOW_TO_GET_ONE}")
        return None
    return stored(model) or through_export(model.record.arguments, model.predict)
