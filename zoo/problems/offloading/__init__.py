"""Chooses which tasks of an app's task graph run on an edge server. See docs/offloading.md."""

from typing import TYPE_CHECKING

from zoo.core.types import Json
from zoo.errors import require
from zoo.problems.offloading.generator import generate_app, generate_graph
from zoo.problems.offloading.graphs import TaskGraph
from zoo.problems.offloading.problem import Offloading
from zoo.problems.offloading.readers.files import write_graph

if TYPE_CHECKING:
    from zoo.problems.offloading.readers.keras_models.layer_graph import Model

PROBLEM = Offloading()

__all__ = ["TaskGraph", "generate_app", "generate_graph", "split_model", "write_graph"]


def split_model(model: "Model", plan: Json) -> tuple["Model", "Model"]:
    """Cuts a Keras model in two, as a plan says. The parts share the model's weights.

    Args:
        model: The Keras model that was planned.
        plan: The answer of `solve`, or one of its `plans`. It must be a single cut: something is
            offloaded, and no layer on the device needs a result from the server.

    Returns:
        The part for the device and the part for the server. `server(device(x))` equals `model(x)`.

    Example:
        >>> plan = zoo.load("offloading").solve(model, uplink_mbps=100)
        >>> device, server = split_model(model, plan)
    """
    from zoo.problems.offloading.readers.keras_models import layer_graph

    require("offloaded" in plan, "Pass one plan. With several uplink rates, choose from 'plans'.")
    return layer_graph.split(model, plan["offloaded"])
