"""Task graphs to and from DOT and JSON."""

import dataclasses
import json
import logging
import numbers
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zoo.core.types import Json, PathLike
from zoo.errors import UserError, require
from zoo.files import atomic, text
from zoo.problems.offloading.dot import Attributes, parse_dot
from zoo.problems.offloading.instances import (
    MAX_BYTES,
    MAX_EDGES,
    MAX_TASKS,
    Platform,
    TaskGraph,
    TaskId,
)

_log = logging.getLogger(__name__)

MAX_FILE_BYTES = 32 << 20
_RESULT_KEYS = ("result_size", "expect_size")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_EXAMPLE = '{"tasks": [{"id": "a", "size": 9000, "result_size": 40}], "edges": [["a", "b"]]}'


class _Task(NamedTuple):
    id: TaskId
    size: float
    result_size: float | None
    place: str
    """How messages name the task."""


class _Edge(NamedTuple):
    parent: str
    child: str
    size: float | None = None


def read_graph(path: Path) -> TaskGraph:
    """Reads JSON if the name or the first character says so, and DOT otherwise."""
    content = text.read_text(path, MAX_FILE_BYTES)
    if content.lstrip()[0] in "{[" or path.suffix.lower() == ".json":
        return parse_graph(text.parse_json(content))
    digraph = parse_dot(content, MAX_TASKS, MAX_EDGES)

    def size(attributes: Attributes, owner: str, *keys: str) -> float | None:
        for key in keys:
            # Graphviz writes "" for a node that was made before a default was set.
            if key in attributes and attributes[key].text:
                return _size(attributes[key].text, f"line {attributes[key].line}: {key} of {owner}")
        return None

    tasks = []
    for name, attributes in digraph.nodes.items():
        place = f"line {digraph.lines[name]}: task '{name}'"
        work = size(attributes, f"task '{name}'", "size")
        if work is None:
            raise UserError(f'{place} has no size. Give it [size="BYTES", result_size="BYTES"].')
        tasks.append(_Task(name, work, size(attributes, f"task '{name}'", *_RESULT_KEYS), place))
    edges = [
        _Edge(parent, child, size(attributes, f"edge {parent} -> {child}", "size"))
        for parent, child, attributes in digraph.edges
    ]
    return _assemble(tasks, edges, path)


def parse_graph(content: Any) -> TaskGraph:
    """Reads the JSON form, as plain Python objects."""
    if isinstance(content, TaskGraph):
        content = _as_json(content)
    fields = _fields(content, f"expected an object such as {_EXAMPLE}.")
    for option in dataclasses.fields(Platform):
        require(
            option.name not in fields,
            f"'{option.name}' is not read from the graph. Remove it, and pass --{option.name}.",
        )
    # Without this, a misspelt key would pass for a graph with no edges.
    for key in ("tasks", "edges"):
        require(text.is_list(fields.get(key)), f"'{key}' must be a list, as in {_EXAMPLE}.")
    for key, limit in (("tasks", MAX_TASKS), ("edges", MAX_EDGES)):
        require(len(fields[key]) <= limit, f"the graph is over the limit of {limit:,} {key}.")
    tasks = [_parse_task(task, index) for index, task in enumerate(fields["tasks"])]
    edges = [_parse_edge(edge, index) for index, edge in enumerate(fields["edges"])]
    return _assemble(tasks, edges, "The graph")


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


def _parse_task(content: Any, index: int) -> _Task:
    fields = _fields(content, f"tasks[{index}] must be an object with size and result_size.")
    name = _task_id(fields.get("id", index), f"tasks[{index}]")
    place = f"task '{name}'"
    require(fields.get("size") is not None, f"{place} has no size. Give it one, in bytes.")
    given = [key for key in _RESULT_KEYS if fields.get(key) is not None]
    result = _size(fields[given[0]], f"{given[0]} of {place}") if given else None
    return _Task(name, _size(fields["size"], f"size of {place}"), result, place)


def _parse_edge(content: Any, index: int) -> _Edge:
    place = f"edges[{index}]"
    form = f'{place} must be [parent, child] or {{"from": parent, "to": child}}.'
    if not text.is_list(content):
        fields = _fields(content, form)
        content = [fields[key] for key in ("from", "source", "to", "target") if key in fields]
    require(len(content) == 2, form)
    parent, child = (str(_task_id(end, place)) for end in content)
    return _Edge(parent, child)


def _fields(content: Any, otherwise: str) -> Json:
    require(isinstance(content, Mapping), otherwise)
    fields = {str(key).strip().lower(): value for key, value in content.items()}
    require(len(fields) == len(content), "two keys of one object differ only in case. Keep one.")
    return fields


def _task_id(value: Any, place: str) -> TaskId:
    if isinstance(value, str):
        return value
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    require(is_number and value % 1 == 0, f"{place}: an id must be text or a whole number.")
    return int(value)


def _size(value: Any, place: str) -> float:
    shown = repr(value)[:40]
    if isinstance(value, str) and _NUMBER.fullmatch(value.strip()):
        value = float(value)
    require(
        isinstance(value, numbers.Real) and not isinstance(value, bool) and value == value,
        f"{place} is {shown}, which is not a number. Write bytes, with no unit or separators.",
    )
    require(value >= 0, f"{place} is negative ({shown}). Sizes are bytes, 0 or more.")
    require(value <= MAX_BYTES, f"{place} is {shown}, over the limit of {MAX_BYTES:g} bytes.")
    return float(value)


def _assemble(tasks: Sequence[_Task], edges: Sequence[_Edge], source: object) -> TaskGraph:
    require(bool(tasks), "the graph has no tasks.")
    # Numbered by id, so that the order of statements cannot change an answer.
    tasks = sorted(tasks, key=lambda task: text.natural_key(task.id))
    number: dict[str, int] = {}
    for task in tasks:
        require(str(task.id) not in number, f"two tasks have the id '{task.id}'. Rename one.")
        number[str(task.id)] = len(number)
    for edge in edges:
        for end in (edge.parent, edge.child):
            require(
                end in number,
                f"the edge {edge.parent} -> {edge.child} names '{end}', which is not a task.",
            )
    pairs = sorted({(number[edge.parent], number[edge.child]) for edge in edges})
    graph = TaskGraph(
        tuple(task.id for task in tasks),
        np.array([task.size for task in tasks]),
        np.array(_result_sizes(tasks, edges, source)),
        np.array(pairs, np.int64).reshape(-1, 2),
    )
    _ = graph.index_order  # Refuses a cycle now, while the file's name is at hand.
    return graph


def _result_sizes(tasks: Sequence[_Task], edges: Sequence[_Edge], source: object) -> list[float]:
    """Stock daggen gives sizes to edges only. A task's result is then its largest edge."""
    sent: dict[str, float] = {}
    for edge in edges:
        if edge.size is not None:
            sent[edge.parent] = max(edge.size, sent.get(edge.parent, 0.0))
    if sent and all(task.result_size is None for task in tasks):
        sinks = {str(task.id) for task in tasks} - {edge.parent for edge in edges}
        sent |= dict.fromkeys(sinks, 0.0)
        _log.warning(
            "%s gives no result_size: each task returns its largest edge's size, and the %d "
            "without children return nothing.",
            source,
            len(sinks),
        )
    sizes = []
    for task in tasks:
        size = sent.get(str(task.id)) if task.result_size is None else task.result_size
        if size is None:
            raise UserError(
                f"{task.place} has no result_size (or expect_size). Give the bytes that it returns."
            )
        sizes.append(size)
    return sizes
