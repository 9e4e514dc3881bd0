"""Reads and writes task graphs as DOT or JSON, and reads WfCommons workflows."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo.core.options import Waivers
from zoo.core.types import Json, PathLike
from zoo.files import atomic, plain, text
from zoo.problems.offloading.graphs import FREE, SHARED, SIDES, TaskGraph, TaskId
from zoo.problems.offloading.readers import dot_tasks, schema, wfcommons
from zoo.problems.offloading.readers.assembly import DATAFLOW_KEYS, assemble
from zoo.problems.offloading.readers.dot import parse_dot

MAX_FILE_BYTES = 32 << 20


def read_graph(path: Path, encoding: str | None = None, ignore: Any = None) -> TaskGraph:
    content, waivers = text.read_text(path, MAX_FILE_BYTES, encoding), Waivers(ignore)
    if text.is_json(path, content):
        return parse_graph(text.parse_json(content), ignore)
    return assemble(*dot_tasks.read_tasks(parse_dot(content), waivers), "the graph", waivers)


def parse_graph(content: Any, ignore: Any = None) -> TaskGraph:
    """Reads either JSON form, as plain Python objects."""
    if isinstance(content, TaskGraph):
        content = _as_json(content)
    keys = set(map(plain.bare_key, content)) if isinstance(content, Mapping) else set()
    is_workflow = "workflow" in keys and not keys & {"tasks", "nodes"}
    read, waivers = wfcommons.read_tasks if is_workflow else schema.read_tasks, Waivers(ignore)
    return assemble(*read(content, waivers), "the graph", waivers)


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
        edges = [
            ends if own == SHARED else {"from": ends[0], "to": ends[1], "bytes": own}
            for ends, own in zip(edges, graph.edge_bytes.tolist(), strict=True)
        ]
    columns["pinned"] = [None if side == FREE else SIDES[side] for side in graph.pinned]
    tasks = [
        {"id": name} | {key: x for key, x in zip(columns, row, strict=True) if x is not None}
        for name, *row in zip(graph.ids, *columns.values(), strict=True)
    ]
    return {"tasks": tasks, "edges": edges}
