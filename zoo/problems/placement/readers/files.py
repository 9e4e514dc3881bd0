"""Batches from JSON."""

import dataclasses
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from zoo.core.types import Json
from zoo.errors import UserError, first_few, require
from zoo.files import plain, text
from zoo.files.tables.cells import column_key
from zoo.problems.placement.instances import (
    MAX_CONTAINERS,
    MAX_NODES,
    Batch,
    Node,
    Options,
)

MAX_FILE_BYTES = 32 << 20
EXAMPLE = '{"nodes": 81, "containers": {"redis": 27, "mms": 32}}'
_OPTIONAL_KEYS = ("slots", "max_replicas", "allowed_nodes", "min_throughput")
_NODE = '{"name": "a", "slots": 4, "running": {"redis": 1}}'


def read_batch(path: Path, options: Options) -> Batch:
    content = text.parse_json(text.read_text(path, MAX_FILE_BYTES, options.encoding))
    return dataclasses.replace(parse_batch(content, options), source=str(path))


def parse_batch(content: Any, options: Options) -> Batch:
    """Reads the JSON form, as plain Python objects."""
    given = plain.fields(
        content,
        "the batch",
        ("nodes", "containers"),
        _OPTIONAL_KEYS,
        example=EXAMPLE,
        keep_nulls=False,
    )
    slots = _count(given["slots"], "slots") if "slots" in given else None
    nodes = _nodes(given["nodes"], slots)
    containers = _counts_by_app(given["containers"], "containers")
    require(
        sum(containers.values()) <= MAX_CONTAINERS,
        f"the batch is over the limit of {MAX_CONTAINERS:,} containers.",
    )
    default_replicas, replicas = options.max_replicas, {}
    if isinstance(given.get("max_replicas"), Mapping):
        replicas = _counts_by_app(given["max_replicas"], "max_replicas", least=1)
    elif "max_replicas" in given:
        default_replicas = _count(given["max_replicas"], "max_replicas", least=1)
    allowed = _allowed_nodes(given.get("allowed_nodes", {}), nodes)
    floor = given.get("min_throughput", options.min_throughput)
    floor = plain.number(floor, "min_throughput", 0, 1e9)
    return Batch(nodes, containers, default_replicas, replicas, allowed, floor)


def _nodes(content: Any, slots: int | None) -> list[Node]:
    if not plain.is_list(content):
        kind = "a list of names or objects, or a whole number"
        content = range(plain.whole(content, "nodes", 1, MAX_NODES, kind))
    require(1 <= len(content) <= MAX_NODES, f"nodes must list from 1 to {MAX_NODES:,} nodes.")
    require(
        len(content) > 1 or not isinstance(content[0], Real) or content[0] in (0, 1),
        "nodes lists a single number. For that many nodes, write it without brackets.",
    )
    nodes: dict[str, Node] = {}
    for index, entry in enumerate(content):
        place, given = f"nodes[{index}]", {"name": entry}
        if isinstance(entry, Mapping):
            given = plain.fields(
                entry, place, optional=("name", "slots", "running"), example=_NODE, keep_nulls=False
            )
        name = plain.identifier(given.get("name", index), f"{place}: name")
        require(str(name) not in nodes, f"{place}: two nodes are named {name!r}. Rename one.")
        nodes[str(name)] = Node(
            name,
            _count(given["slots"], f"{place}: slots") if "slots" in given else slots,
            _counts_by_app(given.get("running", {}), f"{place}: running"),
        )
    return list(nodes.values())


def _allowed_nodes(content: Any, nodes: Sequence[Node]) -> dict[str, list[int]]:
    positions = {str(node.name): index for index, node in enumerate(nodes)}
    example = '["node-1", "node-2"]'
    allowed = {}
    for app, entries in _by_app(content, "allowed_nodes", example).items():
        place = f"allowed_nodes of '{app}'"
        entries = plain.listed(entries, place, example)
        names = [str(plain.identifier(entry, f"{place}: a name")) for entry in entries]
        for name in names:
            if name not in positions:
                known = first_few(list(positions), 5)
                raise UserError(f"{place}: there is no node '{name}'. The nodes are: {known}.")
        allowed[app] = [positions[name] for name in names]
    return allowed


def _by_app(content: Any, place: str, example: str) -> Json:
    if not isinstance(content, Mapping):
        raise plain.mismatch(content, place, f'an object by app, as in {{"redis": {example}}}')
    require(
        len({column_key(str(app)) for app in content}) == len(content),
        f"{place}: two apps differ only in case. Keep one.",
    )
    return {str(app): value for app, value in content.items()}


def _counts_by_app(content: Any, place: str, least: int = 0) -> dict[str, int]:
    by_app = _by_app(content, place, "2")
    return {app: _count(count, f"{place} of '{app}'", least) for app, count in by_app.items()}


def _count(value: Any, place: str, least: int = 0) -> int:
    return plain.whole(value, place, least, MAX_CONTAINERS)
