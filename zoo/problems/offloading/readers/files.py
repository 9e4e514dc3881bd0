"""Reads and writes task graphs as DOT or JSON."""

import json
import math
from pathlib import Path
from typing import Any

from zoo.core.types import Json, PathLike
from zoo.files import atomic, text
from zoo.problems.offloading.graphs import FREE, SHARED, SIDES, TaskGraph, TaskId
from zoo.problems.offloading.readers import schema
from zoo.problems.offloading.readers.assembly import DATAFLOW_KEYS, Edge, Task, assemble
from zoo.problems.offloading.readers.dot import parse_dot
from zoo.problems.offloading.readers.dot_tasks import read_tasks

MAX_FILE_BYTES = 32 << 20


def read_graph(path: Path, encoding: str | None = None) -> TaskGraph:
    content = text.read_text(path, MAX_FILE_BYTES, encoding)
    if text.is_json(path, content):
        return parse_graph(text.parse_json(content), path)
    tasks, edges = read_tasks(parse_dot(content), path)
    names = {task.id for task in tasks}
    between = [edge for edge in edges if edge.child in names]
    return assemble(tasks, between, path, [edge for edge in edges if edge.child not in names])


def parse_graph(content: Any, source: object = "The graph") -> TaskGraph:
    """Reads the JSON form, as plain Python objects."""
    if isinstance(content, TaskGraph):
        content = _as_json(content)
    given = schema.Graph.read(content, "the graph")
    tasks = [_task(task, index) for index, task in enumerate(given.tasks)]
    edges = [
        Edge(str(edge[0]), str(edge[1]))
        if isinstance(edge, tuple)
        else Edge(str(edge.parent), str(edge.child), bytes=edge.bytes)
        for edge in given.edges
    ]
    return assemble(tasks, edges, source)


def write_graph(graph: TaskGraph, path: PathLike) -> None:
    """Writes JSON if the name ends in `.json`, and DOT otherwise."""
    content = _as_json(graph)
    if Path(path).suffix.lower() == ".json":
        atomic.write_text(Path(path), json.dumps(content) + "\n")
        return

    def quoted(value: TaskId | float) -> str:
        spelled = f"{value:.17g}" if isinstance(value, float) else str(value)
        return '"' + spelled.replace('"', '\\"') + '"'

    lines = []
    for task in content["tasks"]:
        attributes = (f"{key}={quoted(value)}" for key, value in task.items() if key != "id")
        lines.append(f"{quoted(task['id'])} [{', '.join(attributes)}]")
    for edge in content["edges"]:
        parent, child, *own = edge.values() if isinstance(edge, dict) else edge
        attribute = f" [bytes={quoted(own[0])}]" if own else ""
        lines.append(f"{quoted(parent)} -> {quoted(child)}{attribute}")
    atomic.write_text(Path(path), "digraph G {\n" + "".join(f"  {x}\n" for x in lines) + "}\n")


def _as_json(graph: TaskGraph) -> Json:
    edges: list[Any] = [[graph.ids[parent], graph.ids[child]] for parent, child in graph.edges]
    if graph.is_sized:
        columns = {"size": graph.input_bytes.tolist(), "result_size": graph.output_bytes.tolist()}
    else:
        columns = {key: getattr(graph, key).tolist() for key in DATAFLOW_KEYS}
        columns["server_seconds"] = [
            None if math.isnan(x) else x for x in columns["server_seconds"]
        ]
        columns["pinned"] = [None if side == FREE else SIDES[side] for side in graph.pinned]
        edges = [
            ends if own == SHARED else {"from": ends[0], "to": ends[1], "bytes": own}
            for ends, own in zip(edges, graph.edge_bytes.tolist(), strict=True)
        ]
    tasks = [
        {"id": name} | {key: x for key, x in zip(columns, row, strict=True) if x is not None}
        for name, *row in zip(graph.ids, *columns.values(), strict=True)
    ]
    return {"tasks": tasks, "edges": edges}


def _task(given: schema.Task, index: int) -> Task:
    name = index if given.id is None else given.id
    values = {key: value for key, value in given if key != "id"}
    return Task(name, f"task '{name}'", **values)
