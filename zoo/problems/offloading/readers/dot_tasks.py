"""Turns a parsed DOT graph into tasks and edges, by the conventions of daggen and SimGrid too."""

from collections.abc import Collection

from zoo.core.options import Waivers
from zoo.errors import first_few, require
from zoo.files import plain
from zoo.problems.offloading.graphs import MAX_BYTES, MAX_SECONDS
from zoo.problems.offloading.readers import keys
from zoo.problems.offloading.readers.assembly import DATAFLOW_KEYS, Edge, Task
from zoo.problems.offloading.readers.dot import COMPASS_POINTS, Attributes, Digraph

_NUMBER_KEYS = ("result_size", "expect_size", "size", *DATAFLOW_KEYS)
_TASK_KEYS = (*_NUMBER_KEYS, "pinned")
_READ = {plain.bare_key(key) for key in (*_TASK_KEYS, "bytes")}


def read_tasks(graph: Digraph, waivers: Waivers) -> tuple[list[Task], list[Edge]]:
    def check(given: Attributes, owner: str, read: Collection[str], labels: set[str]) -> None:
        if given.keys() - read:
            values, line = (
                {x.name: x.text for x in given.values()},
                max(x.line for x in given.values()),
            )
            keys.refuse_unread(values, f"line {line}: {owner}", read, labels, waivers)

    for key, value in graph.attributes:
        check({key: value}, "the graph", (), keys.GRAPH)
    is_timed = any("seconds" in attributes for attributes in graph.nodes.values())
    markers = [] if is_timed else _simgrid_markers(graph)
    tasks, edges = [], []
    for name, attributes in graph.nodes.items():
        check(attributes, owner := f"task '{name}'", _TASK_KEYS, keys.TASK)
        if name not in markers:
            numbers = {key: _number(attributes, owner, key) for key in _NUMBER_KEYS}
            pinned = given.text if (given := attributes.get("pinned")) else None
            tasks.append(Task(name, f"line {graph.lines[name]}: {owner}", pinned=pinned, **numbers))
    _refuse_merged_tasks(graph, waivers)
    sent: dict[str, float] = {}
    for parent, child, attributes in graph.edges:
        owner = f"the edge {parent} -> {child}"
        check(attributes, owner, ("bytes", "size"), keys.EDGE)
        if (given := attributes.get("size")) and plain.to_float(given.text) == -1:
            sent.setdefault(parent, 0.0)  # SimGrid's mark of an edge that only orders its tasks.
        elif given and (size := _number(attributes, owner, "size")) is not None:
            require(not is_timed, f"{owner} has a size, but the tasks give seconds. Call it bytes.")
            sent[parent] = max(size, sent.get(parent, 0.0))
        if parent not in markers and child not in markers:
            edges.append(Edge(parent, child, _number(attributes, owner, "bytes")))
    return tasks if is_timed else _with_results(tasks, sent, waivers), edges


def _with_results(tasks: list[Task], sent: dict[str, float], waivers: Waivers) -> list[Task]:
    """Fills in each missing result size from `sent`, the size of each task's largest edge."""
    default = None if any(task.result is not None for task in tasks) else 0.0
    completed = []
    for task in tasks:
        largest = sent.get(str(task.id), default)
        if task.result is not None and (largest or 0) > task.result:
            doubt = f"{task.place} has an edge whose size is more than its result_size. Mend one."
            waivers.require("size", doubt, "result_size is right")
        completed.append(task._replace(result_size=largest) if task.result is None else task)
    return completed


def _simgrid_markers(graph: Digraph) -> list[str]:
    """Finds SimGrid's markers: a sizeless `root` without parents or `end` without children."""
    return [
        name
        for name, side in (("root", 1), ("end", 0))
        if name in graph.nodes
        and not any(key in _READ and given.text for key, given in graph.nodes[name].items())
        and not any(edge[side] == name for edge in graph.edges)
    ]


def _number(attributes: Attributes, owner: str, key: str) -> float | None:
    # Graphviz writes "" for a node that was made before a default was set.
    if not ((given := attributes.get(plain.bare_key(key))) and given.text):
        return None
    most, unit = (MAX_SECONDS, "seconds") if key.endswith("seconds") else (MAX_BYTES, "bytes")
    name = f"line {given.line}: {key} of {owner}"
    return plain.number(given.text, name, 0, most, f"a plain number of {unit}")


def _refuse_merged_tasks(graph: Digraph, waivers: Waivers) -> None:
    """DOT merges two tasks if they have the same name, or names that differ only after a colon."""
    for name, ports in graph.ports.items():
        # A record or an HTML table declares its real ports in its label.
        label = given.text if (given := graph.nodes[name].get("label")) else ""
        stray = [p for p in ports if not any(f in label for f in (f"<{p}>", f'"{p}"', f"'{p}'"))]
        if len(stray := [f"{name}:{port}" for port in stray if port not in COMPASS_POINTS]) > 1:
            doubt = f"DOT reads {first_few(stray, 5)} as one task. Put each name in double quotes."
            waivers.require("ports", doubt, f"they are ports of '{name}'")
    for owner, old, new in graph.overwritten:
        if plain.bare_key(new.name) in _READ and old.text and _value(old.text) != _value(new.text):
            doubt = (
                f"the {new.name} of {owner} is {old.text} on line {old.line} and {new.text} on "
                f"line {new.line}. Keep one, or give each task its own name."
            )
            waivers.require("duplicates", doubt, "the last value is right")


def _value(text: str) -> float | str:
    return text.lower() if (number := plain.to_float(text)) is None else number
