"""The JSON form of a task graph. The output of `networkx.node_link_data` fits it too."""

from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field, field_validator

from zoo.errors import require
from zoo.files.schema import Id, Items, ObjectOr, Schema, listed, number, pair
from zoo.problems.offloading.graphs import MAX_BYTES, MAX_EDGES, MAX_SECONDS, MAX_TASKS
from zoo.problems.offloading.options import PLATFORM_FLAGS

_TASK = '{"id": "a", "seconds": 0.02, "output_bytes": 4000}'
_EDGE = '[parent, child] or {"from": parent, "to": child}'

Bytes = Annotated[float, number(0, MAX_BYTES, "a plain number of bytes")]
Seconds = Annotated[float, number(0, MAX_SECONDS, "a plain number of seconds")]


def _at_most(limit: int, things: str, example: str) -> object:
    message = f"the graph is over the limit of {limit:,} {things}."
    return listed(example, lambda count: require(count <= limit, message))


class Task(Schema):
    """A task. Its id defaults to its position, and `expect_size` also means `result_size`."""

    example = _TASK
    warn_of = "a task"
    named_by = ("task", "id")

    id: Id | None = None
    size: Bytes | None = None
    result_size: Bytes | None = None
    expect_size: Bytes | None = None
    seconds: Seconds | None = None
    server_seconds: Seconds | None = None
    output_bytes: Bytes | None = None
    input_bytes: Bytes | None = None
    pinned: Annotated[str, BeforeValidator(str)] | None = None


class Link(Schema):
    """An edge that is written as an object."""

    example = _EDGE
    warn_of = "an edge"

    parent: Id = Field(validation_alias=AliasChoices("from", "source"))
    child: Id = Field(validation_alias=AliasChoices("to", "target"))
    bytes: Bytes | None = None


Edge = ObjectOr[Link, Annotated[tuple[Id, Id], pair(_EDGE)]]


class Graph(Schema):
    """A whole graph. The last three keys are accepted because networkx writes them."""

    example = f'{{"tasks": [{_TASK}], "edges": [["a", "b"]]}}'
    warn_of = "the graph"
    refused = {  # noqa: RUF012
        flag: f"'{flag}' is not read from the graph. Remove it, and pass --{flag}."
        for flag in PLATFORM_FLAGS
    }

    tasks: Annotated[Items[Task], _at_most(MAX_TASKS, "tasks", f"[{_TASK}]")] = Field(
        validation_alias=AliasChoices("tasks", "nodes")
    )
    edges: Annotated[Items[Edge], _at_most(MAX_EDGES, "edges", '[["a", "b"]]')] = Field(
        validation_alias=AliasChoices("edges", "links")
    )
    directed: Any = True
    multigraph: Any = None
    graph: Any = None

    @field_validator("directed")
    @classmethod
    def _refuse_undirected(cls, directed: Any) -> Any:
        require(
            directed is not False,
            "the graph is undirected. Save a DiGraph, with an edge from each task to the one that "
            "needs it.",
        )
        return directed
