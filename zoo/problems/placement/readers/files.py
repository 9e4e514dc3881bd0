"""Reads a batch of containers, and the nodes to place them on, from JSON."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo.core.options import Waivers
from zoo.errors import UserError, first_few, require
from zoo.files import plain, text
from zoo.problems.placement.instances import MAX_CONTAINERS, Batch, Node, Options
from zoo.problems.placement.readers import schema

MAX_FILE_BYTES = 32 << 20
EXAMPLE = schema.Batch.example


def read_batch(path: Path, options: Options) -> Batch:
    content = text.parse_json(text.read_text(path, MAX_FILE_BYTES, options.encoding))
    return dataclasses.replace(parse_batch(content, options), source=str(path))


def parse_batch(content: Any, options: Options) -> Batch:
    """Reads the JSON form, as plain Python objects."""
    given = schema.Batch.read(content, "the batch")
    require(
        sum(given.containers.values()) <= MAX_CONTAINERS,
        f"the batch is over the limit of {MAX_CONTAINERS:,} containers.",
    )
    nodes, replicas = _nodes(given), given.max_replicas
    own_limit = replicas if isinstance(replicas, int) else MAX_CONTAINERS
    floor = plain.number(options.min_throughput, "min_throughput", *schema.THROUGHPUT_RANGE)
    return Batch(
        nodes,
        given.containers,
        min(own_limit, options.max_replicas or MAX_CONTAINERS),
        replicas if isinstance(replicas, dict) else {},
        _allowed_nodes(given.allowed_nodes or {}, nodes),
        max(floor, given.min_throughput or 0.0),
        partial=options.partial,
        waivers=Waivers(options.ignore),
    )


def _nodes(given: schema.Batch) -> list[Node]:
    nodes: dict[str, Node] = {}
    for index, entry in enumerate(given.nodes):
        if isinstance(entry, schema.Node):
            name = index if entry.name is None else entry.name
            slots = given.slots if entry.slots is None else entry.slots
            node = Node(name, slots, entry.running or {})
        else:
            node = Node(entry, given.slots, {})
        if nodes.setdefault(str(node.name), node) is not node:
            raise UserError(f"nodes[{index}]: two nodes are named {node.name!r}. Rename one.")
    return list(nodes.values())


def _allowed_nodes(
    allowed: Mapping[str, Sequence[str | int]], nodes: Sequence[Node]
) -> dict[str, list[int]]:
    """Replaces the names of the nodes that each app may use by their positions."""
    positions = {str(node.name): index for index, node in enumerate(nodes)}
    for app, names in allowed.items():
        for name in names:
            if str(name) not in positions:
                raise UserError(
                    f"allowed_nodes of '{app}': there is no node '{name}'. The nodes are: "
                    f"{first_few(list(positions), 5)}."
                )
    return {app: [positions[str(name)] for name in names] for app, names in allowed.items()}
