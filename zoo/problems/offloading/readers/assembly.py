"""Checks the tasks and edges that any reader has found, and builds a graph from them."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zoo.core.options import Waivers
from zoo.errors import UserError, require
from zoo.files.datasets import natural_key
from zoo.problems.offloading.graphs import (
    FREE,
    MAX_EDGES,
    MAX_TASKS,
    SHARED,
    SIDES,
    TaskGraph,
    TaskId,
)

DATAFLOW_KEYS = ("seconds", "server_seconds", "output_bytes", "input_bytes")


class Task(NamedTuple):
    """A task as an input gives it. Whatever it leaves out is None."""

    id: TaskId
    place: str
    """How messages name the task."""
    size: float | None = None
    result_size: float | None = None
    expect_size: float | None = None
    seconds: float | None = None
    server_seconds: float | None = None
    output_bytes: float | None = None
    input_bytes: float | None = None
    pinned: str | None = None

    @property
    def result(self) -> float | None:
        return self.expect_size if self.result_size is None else self.result_size


class Edge(NamedTuple):
    parent: str
    child: str
    bytes: float | None = None
    """The data for that child alone. None stands for the parent's shared output."""


def assemble(
    tasks: Sequence[Task], edges: Sequence[Edge], source: object, waivers: Waivers | None = None
) -> TaskGraph:
    """Builds the graph. `source` is what messages call the input."""
    require(bool(tasks), f"{source} has no tasks.")
    require(
        len(tasks) <= MAX_TASKS and len(edges) <= MAX_EDGES,
        f"{source} needs {len(tasks):,} tasks and {len(edges):,} edges, which is over the limit of "
        f"{MAX_TASKS:,} tasks or {MAX_EDGES:,} edges.",
    )
    waivers = waivers or Waivers()
    if timed := next((task for task in tasks if task.seconds is not None), None):
        _check_seconds(tasks, timed)
    else:
        _check_sizes(tasks, edges, waivers)
    # Tasks are numbered in order of id, so that their order in the file cannot change an answer.
    tasks = sorted(tasks, key=lambda task: natural_key(task.id))
    ids = tuple(task.id for task in tasks)
    pairs, carried = _numbered(ids, edges)

    def column(key: str, default: float = 0.0) -> np.ndarray:
        values = (getattr(task, key) for task in tasks)
        return np.array([default if value is None else value for value in values], float)

    pinned = np.array([_side(task) for task in tasks])
    if timed:
        times = column("seconds"), column("server_seconds", np.nan)
        sizes = column("input_bytes"), column("output_bytes")
        graph = TaskGraph(ids, *times, *sizes, pinned, pairs, carried)
    else:
        graph = TaskGraph.of_sizes(ids, column("size"), column("result"), pairs)
    graph = dataclasses.replace(graph, pinned=pinned, ignored=tuple(waivers.used))
    _ = graph.index_order  # This refuses a cycle now, while the error can still name the file.
    return graph


def _check_seconds(tasks: Sequence[Task], timed: Task) -> None:
    for task in tasks:
        other = f"a size, and task '{timed.id}' gives seconds"
        require(
            task.size is None,
            f"{task.place} gives {other if task.seconds is None else 'both a size and seconds'}. "
            "Give every task its seconds, or every task its size.",
        )
        require(task.seconds is not None, f"{task.place} has no seconds. Give its device time.")
        require(
            task.result is None,
            f"{task.place} gives seconds and a result_size. With seconds, call it output_bytes.",
        )


def _check_sizes(tasks: Sequence[Task], edges: Sequence[Edge], waivers: Waivers) -> None:
    unused = "which counts only if the tasks give their seconds instead of a size."
    for task in tasks:
        require(task.size is not None, f"{task.place} has no size or seconds. Give it one of them.")
        for key in DATAFLOW_KEYS:
            if getattr(task, key) is not None:
                waivers.require(key, f"{task.place} has {key}, {unused}", "that does not matter")
        require(
            task.result is not None,
            f"{task.place} has no result_size (or expect_size). Give the bytes that it returns.",
        )
        if task.expect_size not in (None, task.result):
            doubt = f"{task.place} has a result_size and an expect_size that differ. Keep one."
            waivers.require("expect_size", doubt, "result_size is right")
    if edge := next((edge for edge in edges if edge.bytes is not None), None):
        doubt = f"the edge {edge.parent} -> {edge.child} has bytes, {unused}"
        waivers.require("bytes", doubt, "that does not matter")


def _side(task: Task) -> int:
    if task.pinned is None or not (side := task.pinned.strip().lower()):
        return FREE
    require(
        side in SIDES,
        f"{task.place} is pinned to '{task.pinned[:40]}'. The sides are device and server.",
    )
    return SIDES.index(side)


def _numbered(ids: Sequence[TaskId], edges: Sequence[Edge]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct edges as pairs of task numbers, and the bytes of each."""
    number: dict[str, int] = {}
    for name in map(str, ids):
        require(name not in number, f"two tasks have the id '{name}'. Rename one.")
        number[name] = len(number)
    try:
        codes = np.array([number[x.parent] * len(ids) + number[x.child] for x in edges], np.int64)
    except KeyError as error:
        parent, child, _ = next(edge for edge in edges if error.args[0] in edge[:2])
        raise UserError(f"the edge {parent} -> {child} names {error}, which is no task.") from None
    carried = np.array([SHARED if edge.bytes is None else edge.bytes for edge in edges], float)
    codes, first, kinds, counts = np.unique(codes, True, True, True)
    if len(repeated := np.flatnonzero((counts[kinds] > 1) & (carried != SHARED))):
        parent, child, _ = edges[repeated[0]]
        raise UserError(f"the edge {parent} -> {child} is given twice. Give its total bytes once.")
    return np.stack(np.divmod(codes, len(ids)), axis=1), carried[first]
