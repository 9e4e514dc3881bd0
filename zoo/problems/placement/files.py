"""Batches from JSON."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo.core.types import Json
from zoo.errors import UserError, require, suggest
from zoo.files import text
from zoo.files.cells import column_key
from zoo.problems.placement.instances import (
    MAX_CONTAINERS,
    MAX_NODES,
    Batch,
    Node,
    NodeId,
    Options,
)

MAX_FILE_BYTES = 32 << 20
_BATCH_KEYS = ("nodes", "containers", "slots", "max_replicas", "allowed_nodes", "min_throughput")
_NODE_KEYS = ("name", "slots", "running")
EXAMPLE = '{"nodes": 81, "containers": {"redis": 27, "mms": 32}}'


def read_batch(path: Path, options: Options) -> Batch:
    content = text.parse_json(text.read_text(path, MAX_FILE_BYTES))
    return dataclasses.replace(parse_batch(content, options), source=str(path))


def parse_batch(content: Any, options: Options) -> Batch:
    """Reads the JSON form, as plain Python objects."""
    require(isinstance(content, Mapping), f"expected an object such as {EXAMPLE}.")
    fields = _fields(content, _BATCH_KEYS, "the batch")
    for key in ("nodes", "containers"):
        require(key in fields, f"the batch has no '{key}'. Write it as in {EXAMPLE}.")
    slots = _count(fields["slots"], "slots") if "slots" in fields else None
    nodes = _nodes(fields["nodes"], slots)
    containers = _counts_by_app(fields["containers"], "containers")
    require(
        sum(containers.values()) <= MAX_CONTAINERS,
        f"the batch is over the limit of {MAX_CONTAINERS:,} containers.",
    )
    default_replicas, replicas = options.max_replicas, {}
    if isinstance(fields.get("max_replicas"), Mapping):
        replicas = _counts_by_app(fields["max_replicas"], "max_replicas", least=1)
    elif "max_replicas" in fields:
        default_replicas = _count(fields["max_replicas"], "max_replicas", least=1)
    floor = fields.get("min_throughput", options.min_throughput)
    require(
        _is_number(floor) and 0 <= floor < 1e9,
        f"min_throughput must be a number, 0 or more, not {_shown(floor)}.",
    )
    allowed = _allowed_nodes(fields.get("allowed_nodes", {}), nodes)
    return Batch(nodes, containers, default_replicas, replicas, allowed, float(floor))


def _nodes(content: Any, slots: int | None) -> list[Node]:
    if not text.is_list(content):
        require(
            _is_number(content),
            f"nodes must be a number or a list of names or objects, not {_shown(content)}.",
        )
        content = range(_count(content, "nodes", least=1, most=MAX_NODES))
    require(1 <= len(content) <= MAX_NODES, f"nodes must list from 1 to {MAX_NODES:,} nodes.")
    require(
        len(content) > 1 or not _is_number(content[0]) or content[0] in (0, 1),
        "nodes lists a single number. For that many nodes, write it without brackets.",
    )
    nodes: dict[str, Node] = {}
    for index, entry in enumerate(content):
        place = f"nodes[{index}]"
        fields = (
            _fields(entry, _NODE_KEYS, place) if isinstance(entry, Mapping) else {"name": entry}
        )
        name = _node_id(fields.get("name", index), place)
        require(str(name) not in nodes, f"{place}: two nodes are named {name!r}. Rename one.")
        nodes[str(name)] = Node(
            name,
            _count(fields["slots"], f"{place}: slots") if "slots" in fields else slots,
            _counts_by_app(fields.get("running", {}), f"{place}: running"),
        )
    return list(nodes.values())


def _allowed_nodes(content: Any, nodes: Sequence[Node]) -> dict[str, list[int]]:
    positions = {str(node.name): index for index, node in enumerate(nodes)}
    allowed = {}
    for app, listed in _by_app(content, "allowed_nodes", '["node-1", "node-2"]').items():
        place = f"allowed_nodes of '{app}'"
        require(text.is_list(listed), f"{place} must be a list of nodes, not {_shown(listed)}.")
        names = [str(_node_id(name, place)) for name in listed]
        for name in names:
            if name not in positions:
                known = ", ".join(list(positions)[:5]) + ", ..." * (len(positions) > 5)
                raise UserError(f"{place}: there is no node '{name}'. The nodes are: {known}.")
        allowed[app] = [positions[name] for name in names]
    return allowed


def _fields(content: Mapping[Any, Any], known: Sequence[str], place: str) -> Json:
    """Refuses unknown keys, since a misspelt constraint would otherwise go unkept."""
    fields = {column_key(str(key)): value for key, value in content.items()}
    require(len(fields) == len(content), f"{place}: two keys differ only in case. Keep one.")
    for key in fields:
        if key not in known:
            raise UserError(f"{place} has an unknown key '{key}'. {suggest(key, known)}")
    return {key: value for key, value in fields.items() if value is not None}


def _by_app(content: Any, place: str, example: str) -> Json:
    require(
        isinstance(content, Mapping),
        f'{place} must be an object by app, as in {{"redis": {example}}}, not {_shown(content)}.',
    )
    require(
        len({column_key(str(app)) for app in content}) == len(content),
        f"{place}: two apps differ only in case. Keep one.",
    )
    return {str(app): value for app, value in content.items()}


def _counts_by_app(content: Any, place: str, least: int = 0) -> dict[str, int]:
    by_app = _by_app(content, place, "2")
    return {app: _count(count, f"{place} of '{app}'", least) for app, count in by_app.items()}


def _count(value: Any, place: str, least: int = 0, most: int = MAX_CONTAINERS) -> int:
    if not (_is_number(value) and least <= value <= most and value == math.floor(value)):
        raise UserError(
            f"{place} must be a whole number from {least} to {most:,}, not {_shown(value)}."
        )
    return int(value)


def _node_id(value: Any, place: str) -> NodeId:
    if isinstance(value, str):
        return value
    require(
        _is_number(value) and value % 1 == 0,
        f"{place}: a node's name must be text or a whole number, not {_shown(value)}.",
    )
    return int(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _shown(value: Any) -> str:
    return repr(value)[:40]
