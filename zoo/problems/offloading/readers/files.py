"""Task graphs to and from DOT and JSON."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo.core.types import Json, PathLike
from zoo.errors import UserError, require, warn_once
from zoo.files import atomic, plain, text
from zoo.problems.offloading.instances import (
    MAX_EDGES,
    MAX_TASKS,
    PLATFORM_FLAGS,
    TaskGraph,
    TaskId,
)
from zoo.problems.offloading.readers.dot import parse_dot
from zoo.problems.offloading.readers.dot_tasks import (
    RESULT_KEYS,
    Edge,
    Task,
    only_result,
    read_size,
    read_tasks,
)

_log = logging.getLogger(__name__)

MAX_FILE_BYTES = 32 << 20
_NODE_LINK_KEYS = ("nodes", "links", "directed", "multigraph", "graph")
"""Of `networkx.node_link_data`."""
_TASK = '{"id": "a", "size": 9000, "result_size": 40}'
_EXAMPLE = f'{{"tasks": [{_TASK}], "edges": [["a", "b"]]}}'


def read_graph(path: Path, encoding: str | None = None) -> TaskGraph:
    content = text.read_text(path, MAX_FILE_BYTES, encoding)
    if text.is_json(path, content):
        return parse_graph(text.parse_json(content), path)
    tasks, edges = read_tasks(parse_dot(content, MAX_TASKS, MAX_EDGES), path)
    # What is sent to SimGrid's `end` is a result, though `end` is no task.
    names = {task.id for task in tasks}
    between = [edge for edge in edges if edge.child in names]
    return _assemble(_with_results(tasks, edges, path), between)


def parse_graph(content: Any, source: object = "The graph") -> TaskGraph:
    """Reads the JSON form, as plain Python objects."""
    if isinstance(content, TaskGraph):
        content = _as_json(content)
    keys = ("tasks", "edges", *_NODE_LINK_KEYS, *PLATFORM_FLAGS)
    given = plain.fields(
        content, "the graph", optional=keys, warn_of="the graph", example=_EXAMPLE, keep_nulls=False
    )
    for flag in PLATFORM_FLAGS:
        require(
            flag not in given, f"'{flag}' is not read from the graph. Remove it, and pass --{flag}."
        )
    require(
        given.get("directed") is not False,
        "the graph is undirected. Save a DiGraph, with an edge from each task to the one that "
        "needs it.",
    )

    def items(key: str, alias: str, example: str, limit: int) -> Sequence[Any]:
        found = _either(given, key, alias, f"{source}:")
        require(found is not None, f"the graph has no '{key}'. Write it as in {_EXAMPLE}.")
        found = plain.listed(found, key, example)
        require(len(found) <= limit, f"the graph is over the limit of {limit:,} {key}.")
        return found

    tasks = items("tasks", "nodes", f"[{_TASK}]", MAX_TASKS)
    edges = items("edges", "links", '[["a", "b"]]', MAX_EDGES)
    parsed = [_parse_task(task, index, source) for index, task in enumerate(tasks)]
    return _assemble(
        _with_results(parsed, [], source),
        [_parse_edge(edge, index) for index, edge in enumerate(edges)],
    )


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


def _either(given: Json, key: str, alias: str, owner: str) -> Any:
    """The value of a key that has two names."""
    if key in given and alias in given and repr(given[key]) != repr(given[alias]):
        warn_once(
            f"{owner} '{key}' and '{alias}' mean the same but differ, so '{alias}' is ignored."
        )
    return given.get(key, given.get(alias))


def _parse_task(content: Any, index: int, source: object) -> Task:
    keys = ("id", "size", *RESULT_KEYS)
    given = plain.fields(
        content, f"tasks[{index}]", optional=keys, warn_of="a task", example=_TASK, keep_nulls=False
    )
    name = plain.identifier(given.get("id", index), f"the id of tasks[{index}]")
    place = f"task '{name}'"
    require("size" in given, f"{place} has no size. Give it one, in bytes.")
    results = [read_size(given[key], f"{key} of {place}") for key in RESULT_KEYS if key in given]
    size = read_size(given["size"], f"size of {place}")
    return Task(name, size, only_result(results, place, source), place)


def _parse_edge(content: Any, index: int) -> Edge:
    # The general checks would take seconds on the largest graphs.
    if type(content) is list and len(content) == 2 and {*map(type, content)} <= {int, str}:
        return Edge(str(content[0]), str(content[1]))
    place = f"edges[{index}]"
    form, ends = '[parent, child] or {"from": parent, "to": child}', content
    if not plain.is_list(content):
        keys = ("from", "source", "to", "target")
        given = plain.fields(
            content, place, optional=keys, warn_of="an edge", example=form, keep_nulls=False
        )
        ends = [_either(given, *pair, "In an edge,") for pair in (keys[:2], keys[2:])]
    if len(ends) != 2 or ends[0] is None or ends[1] is None:
        raise plain.mismatch(content, place, form)
    parent, child = (str(plain.identifier(end, f"each end of {place}")) for end in ends)
    return Edge(parent, child)


def _assemble(tasks: Sequence[Task], edges: Sequence[Edge]) -> TaskGraph:
    require(bool(tasks), "the graph has no tasks.")
    # Numbered by id, so that the order of statements cannot change an answer.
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
    _ = graph.index_order  # Refuses a cycle now, while the file's name is at hand.
    return graph


def _with_results(tasks: Sequence[Task], edges: Sequence[Edge], source: object) -> list[Task]:
    """Stock daggen gives sizes to edges only. A task's result is then its largest edge."""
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
