"""Reads and writes task graphs as DOT or JSON."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo.core.types import Json, PathLike
from zoo.errors import UserError, require
from zoo.files import atomic, text
from zoo.problems.offloading.instances import MAX_EDGES, MAX_TASKS, TaskGraph, TaskId
from zoo.problems.offloading.readers import schema
from zoo.problems.offloading.readers.dot import parse_dot
from zoo.problems.offloading.readers.dot_tasks import Edge, Task, only_result, read_tasks

_log = logging.getLogger(__name__)

MAX_FILE_BYTES = 32 << 20


def read_graph(path: Path, encoding: str | None = None) -> TaskGraph:
    content = text.read_text(path, MAX_FILE_BYTES, encoding)
    if text.is_json(path, content):
        return parse_graph(text.parse_json(content), path)
    tasks, edges = read_tasks(parse_dot(content, MAX_TASKS, MAX_EDGES), path)
    # An edge to SimGrid's `end` marker gives a result size, but it is not a dependency.
    names = {task.id for task in tasks}
    between = [edge for edge in edges if edge.child in names]
    return _assemble(_with_results(tasks, edges, path), between)


def parse_graph(content: Any, source: object = "The graph") -> TaskGraph:
    """Reads the JSON form, as plain Python objects."""
    if isinstance(content, TaskGraph):
        content = _as_json(content)
    given = schema.Graph.read(content, "the graph", source=source)
    tasks = [_task(task, index, source) for index, task in enumerate(given.tasks)]
    ends = (edge if isinstance(edge, tuple) else (edge.parent, edge.child) for edge in given.edges)
    edges = [Edge(str(parent), str(child)) for parent, child in ends]
    return _assemble(_with_results(tasks, [], source), edges)


def write_graph(graph: TaskGraph, path: PathLike) -> None:
    """Writes JSON if the name ends in `.json`, and DOT otherwise."""
    content = _as_json(graph)
    if Path(path).suffix.lower() == ".json":
        atomic.write_text(Path(path), json.dumps(content) + "\n")
        return

    def quoted(name: TaskId) -> str:
        return '"' + str(name).replace('"', '\\"') + '"'

    lines = [
        f'{quoted(t["id"])} [size="{t["size"]:.17g}", result_size="{t["result_size"]:.17g}"]'
        for t in content["tasks"]
    ]
    lines += [f"{quoted(parent)} -> {quoted(child)}" for parent, child in content["edges"]]
    atomic.write_text(Path(path), "digraph G {\n" + "".join(f"  {x}\n" for x in lines) + "}\n")


def _as_json(graph: TaskGraph) -> Json:
    rows = zip(graph.ids, graph.size.tolist(), graph.result_size.tolist(), strict=True)
    return {
        "tasks": [{"id": name, "size": size, "result_size": back} for name, size, back in rows],
        "edges": [[graph.ids[parent], graph.ids[child]] for parent, child in graph.edges],
    }


def _task(given: schema.Task, index: int, source: object) -> Task:
    name = index if given.id is None else given.id
    place = f"task '{name}'"
    results = [size for size in (given.result_size, given.expect_size) if size is not None]
    return Task(name, given.size, only_result(results, place, source), place)


def _assemble(tasks: Sequence[Task], edges: Sequence[Edge]) -> TaskGraph:
    require(bool(tasks), "the graph has no tasks.")
    # Tasks are numbered in order of id, so that their order in the file cannot change an answer.
    tasks = sorted(tasks, key=lambda task: text.natural_key(task.id))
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
    pairs = np.unique([number[edge.parent] * len(tasks) + number[edge.child] for edge in edges])
    graph = TaskGraph(
        tuple(task.id for task in tasks),
        np.array([task.size for task in tasks]),
        np.array([task.result_size for task in tasks]),
        np.stack(np.divmod(pairs.astype(np.int64), len(tasks)), axis=1),
    )
    _ = graph.index_order  # This refuses a cycle now, while the error can still name the file.
    return graph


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
