"""Chooses which tasks of an app's task graph run on an edge server. See docs/offloading.md."""

from typing import TYPE_CHECKING

from zoo.core.types import Json
from zoo.errors import require
from zoo.problems.offloading.generator import generate_app, generate_graph
from zoo.problems.offloading.graphs import TaskGraph
from zoo.problems.offloading.problem import Offloading
from zoo.problems.offloading.readers.files import write_graph

if TYPE_CHECKING:
    from zoo.problems.offloading.readers.models.keras_model import Model

PROBLEM = Offloading()

__all__ = ["TaskGraph", "generate_app", "generate_graph", "split_model", "write_graph"]


def split_model(model: "Model", plan: Json) -> tuple["Model", "Model"]:
    """Cuts a Keras model in two, as a plan says. The parts share the model's weights.

    Args:
        model: The Keras model that was planned.
        plan: The answer of `solve`, or one of its `plans`. It must offload something.

    Returns:
        The part for the device and the part for the server. `server(device(x))` equals `model(x)`.

    Example:
        >>> plan = zoo.load("offloading").solve(model, uplink_mbps=100)
        >>> device, server = split_model(model, plan)
    """
    from zoo.problems.offloading.readers.models.keras_model import KerasNetwork

    require("offloaded" in plan, "Pass one plan. With several uplink rates, choose from 'plans'.")
    return KerasNetwork(model).split(plan["offloaded"])
