"""Chooses which tasks of an app's task graph run on an edge server. See docs/offloading.md."""

from zoo.problems.offloading.generator import generate_graph
from zoo.problems.offloading.instances import TaskGraph
from zoo.problems.offloading.problem import Offloading
from zoo.problems.offloading.readers.files import write_graph

PROBLEM = Offloading()

__all__ = ["TaskGraph", "generate_graph", "write_graph"]
