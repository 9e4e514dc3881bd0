"""The JSON form of a batch: a cluster's nodes, and the containers to place on them."""

from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from zoo.errors import require
from zoo.files import plain
from zoo.files.schema import HERE, Id, Items, ObjectOr, Schema, listed, number, whole
from zoo.files.tables.cells import column_key
from zoo.problems.placement.instances import MAX_CONTAINERS, MAX_NODES

THROUGHPUT_RANGE = 0, 1e9
_NAMES = '["node-1", "node-2"]'


def _by_app(example: str) -> BeforeValidator:
    """Accepts an object whose keys are the names of apps. `example` shows one of its values."""

    def validate(content: Any) -> dict[str, Any]:
        if not isinstance(content, Mapping):
            raise plain.mismatch(content, HERE, f'an object by app, as in {{"redis": {example}}}')
        require(
            len({column_key(str(app)) for app in content}) == len(content),
            f"{HERE} has two apps that differ only in case. Keep one.",
        )
        return {str(app): value for app, value in content.items()}

    return BeforeValidator(validate)


Count = Annotated[int, whole(0, MAX_CONTAINERS)]
Limit = Annotated[int, whole(1, MAX_CONTAINERS)]
Counts = Annotated[dict[str, Count], Field(fail_fast=True), _by_app("2")]
Limits = Annotated[dict[str, Limit], Field(fail_fast=True), _by_app("2")]
Names = Annotated[Items[Id], listed(_NAMES)]
AllowedNodes = Annotated[dict[str, Names], Field(fail_fast=True), _by_app(_NAMES)]


class Node(Schema):
    """A node. Its name defaults to its position, and its slots to the batch's `slots`."""

    example = '{"name": "a", "slots": 4, "running": {"redis": 1}}'
    named_by = ("node", "name")

    name: Id | None = None
    slots: Count | None = None
    running: Counts | None = None


class Batch(Schema):
    """A whole batch. `nodes` is a list of nodes or their names, or else the number of nodes."""

    example = '{"nodes": 81, "containers": {"redis": 27, "mms": 32}}'

    nodes: Items[ObjectOr[Node, Id]]
    containers: Counts
    slots: Count | None = None
    max_replicas: ObjectOr[Limits, Limit] | None = None
    allowed_nodes: AllowedNodes | None = None
    min_throughput: Annotated[float, number(*THROUGHPUT_RANGE)] | None = None

    @field_validator("nodes", mode="before")
    @classmethod
    def _list_nodes(cls, nodes: Any) -> list[Any]:
        if not plain.is_list(nodes):
            kind = "a list of names or objects, or a whole number"
            nodes = range(plain.whole(nodes, HERE, 1, MAX_NODES, kind))
        require(1 <= len(nodes) <= MAX_NODES, f"nodes must list from 1 to {MAX_NODES:,} nodes.")
        require(
            len(nodes) > 1 or not isinstance(nodes[0], Real) or nodes[0] in (0, 1),
            "nodes lists a single number. For that many nodes, write it without brackets.",
        )
        return list(nodes)
