"""Checks the tasks and edges that any reader has found, and builds a graph from them."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zoo.errors import UserError, first_few, require, warn_once
from zoo.files import text
from zoo.problems.offloading.graphs import FREE, SHARED, SIDES, TaskGraph, TaskId

_log = logging.getLogger(__name__)

DATAFLOW_KEYS = ("seconds", "server_seconds", "output_bytes", "input_bytes", "pinned")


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


class Edge(NamedTuple):
    parent: str
    child: str
    size: float | None = None
    """Under the papers' rules, a stand-in for the parent's result size."""
    bytes: float | None = None


def assemble(
    tasks: Sequence[Task], edges: Sequence[Edge], source: object, to_end: Sequence[Edge] = ()
) -> TaskGraph:
    """Builds a `DataflowGraph` if the tasks give seconds, and otherwise a `TaskGraph`.

    `to_end` are the edges to SimGrid's `end` marker, which give result sizes but no dependency.
    """
    require(bool(tasks), "the graph has no tasks.")
    tasks = [_with_one_result(task, source) for task in tasks]
    has_seconds = _check_kind(tasks)
    if has_seconds:
        _refuse_sizes(tasks, [*edges, *to_end])
    else:
        _warn_of_dataflow_keys(tasks, edges, source)
        tasks = _with_results(tasks, [*edges, *to_end], source)
    # Tasks are numbered in order of id, so that their order in the file cannot change an answer.
    tasks = sorted(tasks, key=lambda task: text.natural_key(task.id))
    codes, first = np.unique(_edge_codes(tasks, edges), return_index=True)
    ids = tuple(task.id for task in tasks)
    pairs = np.stack(np.divmod(codes, len(tasks)), axis=1)

    def column(key: str, default: float = 0.0) -> np.ndarray:
        values = (getattr(task, key) for task in tasks)
        return np.array([default if value is None else value for value in values], float)

    graph: TaskGraph
    if has_seconds:
        if len(codes) < len(edges):
            _refuse_repeated_bytes(edges)
        carried = np.array([SHARED if edge.bytes is None else edge.bytes for edge in edges], float)
        graph = TaskGraph(
            ids=ids,
            seconds=column("seconds"),
            server_seconds=column("server_seconds", np.nan),
            input_bytes=column("input_bytes"),
            output_bytes=column("output_bytes"),
            pinned=np.array([_side(task) for task in tasks]),
            edges=pairs,
            edge_bytes=carried[first],
        )
    else:
        graph = TaskGraph.of_sizes(ids, column("size"), column("result_size"), pairs)
    _ = graph.index_order  # This refuses a cycle now, while the error can still name the file.
    return graph


def _with_one_result(task: Task, source: object) -> Task:
    """Takes `expect_size` as another name for `result_size`, and warns if the two differ."""
    if task.result_size is None:
        return task._replace(result_size=task.expect_size)
    if task.expect_size not in (None, task.result_size):
        warn_once(
            f"{source}: {task.place} has a result_size of {task.result_size:.15g} and an "
            f"expect_size of {task.expect_size:.15g}. Both name its result, and result_size is "
            "used."
        )
    return task


def _check_kind(tasks: Sequence[Task]) -> bool:
    """Returns whether the tasks give seconds rather than sizes. All must give the same."""
    timed = next((task for task in tasks if task.seconds is not None), None)
    for task in tasks:
        if timed and task.size is not None:
            mixture = f"a size, and task '{timed.id}' gives seconds"
            mixture = mixture if task.seconds is None else "both a size and seconds"
            raise UserError(
                f"{task.place} gives {mixture}. Give every task its seconds for the dataflow "
                "rules, or every task its size for the papers' rules."
            )
        if task.size is None and task.seconds is None:
            if not timed and any((x.size, x.result_size) != (None, None) for x in tasks):
                raise UserError(f"{task.place} has no size. Give it a size and a result_size.")
            raise UserError(
                f"{task.place} has no {'seconds' if timed else 'size or seconds'}. Give its time "
                "on the device as seconds, and its result as output_bytes."
            )
    return timed is not None


def _refuse_sizes(tasks: Sequence[Task], edges: Sequence[Edge]) -> None:
    for task in tasks:
        require(
            task.result_size is None,
            f"{task.place} gives seconds and a result_size. With seconds, call it output_bytes.",
        )
    for edge in edges:
        if edge.size is not None:
            raise UserError(
                f"the edge {edge.parent} -> {edge.child} has a size, but the tasks give seconds. "
                "Call it bytes."
            )


def _warn_of_dataflow_keys(tasks: Sequence[Task], edges: Sequence[Edge], source: object) -> None:
    unused = [
        f"'{key}' of task '{task.id}'"
        for task in tasks
        for key in DATAFLOW_KEYS
        if getattr(task, key) is not None
    ]
    unused += [f"'bytes' of {x.parent} -> {x.child}" for x in edges if x.bytes is not None]
    if unused:
        warn_once(
            f"{source}: the tasks give a size, so these are ignored: {first_few(unused, 5)}. They "
            "count under the dataflow rules, where every task gives its seconds instead."
        )


def _side(task: Task) -> int:
    if task.pinned is None or not (side := task.pinned.strip().lower()):
        return FREE
    require(
        side in SIDES,
        f"{task.place} is pinned to '{task.pinned[:40]}'. The sides are device and server.",
    )
    return SIDES.index(side)


def _edge_codes(tasks: Sequence[Task], edges: Sequence[Edge]) -> np.ndarray:
    """Returns parent * N + child for each edge."""
    number: dict[str, int] = {}
    for task in tasks:
        require(str(task.id) not in number, f"two tasks have the id '{task.id}'. Rename one.")
        number[str(task.id)] = len(number)
    for edge in edges:
        for end in (edge.parent, edge.child):
            if end not in number:
                raise UserError(
                    f"the edge {edge.parent} -> {edge.child} names '{end}', which is no task's id."
                )
    return np.array([number[x.parent] * len(tasks) + number[x.child] for x in edges], np.int64)


def _refuse_repeated_bytes(edges: Sequence[Edge]) -> None:
    seen: dict[tuple[str, str], Edge] = {}
    for edge in edges:
        if (earlier := seen.get(edge[:2])) and (earlier.bytes, edge.bytes) != (None, None):
            raise UserError(
                f"the edge {edge.parent} -> {edge.child} is given twice, with bytes. Give it once, "
                "with all the bytes that it carries."
            )
        seen[edge[:2]] = edge


def _with_results(tasks: Sequence[Task], edges: Sequence[Edge], source: object) -> list[Task]:
    """Fills in each missing result size from the task's largest outgoing edge, as daggen needs."""
    sent: dict[str, float] = {}
    for edge in edges:
        if edge.size is not None:
            sent[edge.parent] = max(edge.size, sent.get(edge.parent, 0.0))
    if sent and all(task.result_size is None for task in tasks):
        sinks = {str(task.id) for task in tasks} - {edge.parent for edge in edges}
        sent |= dict.fromkeys(sinks, 0.0)
        rest = f", and the {len(sinks)} without children return nothing" if sinks else ""
        _log.warning(
            "%s gives no result_size: each task returns its largest edge's size%s.", source, rest
        )
    completed = []
    for task in tasks:
        size = sent.get(str(task.id)) if task.result_size is None else task.result_size
        if size is None:
            raise UserError(
                f"{task.place} has no result_size (or expect_size). Give the bytes that it returns."
            )
        completed.append(task._replace(result_size=size))
    return completed
