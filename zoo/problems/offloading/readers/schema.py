"""The JSON form of a task graph. The output of `networkx.node_link_data` fits it too."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import AliasChoices, BeforeValidator, Field

from zoo.core.options import Waivers
from zoo.errors import require
from zoo.files.plain import bare_key
from zoo.files.schema import HERE, Id, Items, ObjectOr, Schema, listed, number, pair
from zoo.problems.offloading.graphs import MAX_BYTES, MAX_EDGES, MAX_SECONDS, MAX_TASKS
from zoo.problems.offloading.readers import assembly, keys

_EDGE = '[parent, child] or {"from": parent, "to": child}'

Bytes = Annotated[float, number(0, MAX_BYTES, "a plain number of bytes")]
Seconds = Annotated[float, number(0, MAX_SECONDS, "a plain number of seconds")]
Side = Annotated[str, BeforeValidator(str)]


def _at_most(limit: int, things: str, example: str) -> object:
    message = f"the graph is over the limit of {limit:,} {things}."
    return listed(example, lambda count: require(count <= limit, message))


class Part(Schema):
    """An object whose other keys must be among its `labels`, or waived. None allows them all."""

    labels: ClassVar[set[str] | None] = None

    @classmethod
    def without_unread(cls, content: Mapping[Any, Any], context: Any) -> Mapping[Any, Any]:
        if cls.labels:
            keys.refuse_unread(content, HERE, cls.known_keys(), cls.labels, context["waivers"])
        known = set(map(bare_key, cls.known_keys()))
        return {key: value for key, value in content.items() if bare_key(key) in known}


class Task(Part):
    """A task. Its id defaults to its position, and `expect_size` also means `result_size`."""

    example = '{"id": "a", "seconds": 0.02, "output_bytes": 4000}'
    labels = keys.TASK
    named_by = ("task", "id")

    id: Id | None = None
    size: Bytes | None = None
    result_size: Bytes | None = None
    expect_size: Bytes | None = None
    seconds: Seconds | None = None
    server_seconds: Seconds | None = None
    output_bytes: Bytes | None = None
    input_bytes: Bytes | None = None
    pinned: Side | None = None


class Link(Part):
    """An edge that is written as an object."""

    example = _EDGE
    labels = keys.EDGE

    parent: Id = Field(validation_alias=AliasChoices("from", "source"))
    child: Id = Field(validation_alias=AliasChoices("to", "target"))
    bytes: Bytes | None = None


Edge = ObjectOr[Link, Annotated[tuple[Id, Id], pair(_EDGE)]]


class Graph(Part):
    """A whole graph. The last three keys are accepted because networkx writes them."""

    example = f'{{"tasks": [{Task.example}], "edges": [["a", "b"]]}}'
    labels = keys.GRAPH

    tasks: Annotated[Items[Task], _at_most(MAX_TASKS, "tasks", f"[{Task.example}]")] = Field(
        validation_alias=AliasChoices("tasks", "nodes")
    )
    edges: Annotated[Items[Edge], _at_most(MAX_EDGES, "edges", '[["a", "b"]]')] = Field(
        validation_alias=AliasChoices("edges", "links")
    )
    directed: Any = True
    multigraph: Any = None
    graph: Any = None


def read_tasks(content: Any, waivers: Waivers) -> tuple[list[assembly.Task], list[assembly.Edge]]:
    given = Graph.read(content, "the graph", waivers=waivers)
    require(
        str(given.directed).lower() not in ("false", "0"),
        "the graph is undirected. Save a DiGraph, with an edge from each task to the one that "
        "needs it.",
    )
    if isinstance(given.graph, Mapping):
        keys.refuse_unread(given.graph, "the graph", (), keys.GRAPH, waivers)
    tasks = []
    for index, task in enumerate(given.tasks):
        name = index if task.id is None else task.id
        values = {key: value for key, value in task if key != "id"}
        tasks.append(assembly.Task(name, f"task '{name}'", **values))
    return tasks, [
        assembly.Edge(str(edge[0]), str(edge[1]))
        if isinstance(edge, tuple)
        else assembly.Edge(str(edge.parent), str(edge.child), edge.bytes)
        for edge in given.edges
    ]
