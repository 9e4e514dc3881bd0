"""Turns a parsed DOT graph into tasks and dependencies, and warns of likely mistakes in it."""

from typing import NamedTuple

from zoo.errors import UserError, first_few, warn_once
from zoo.files import plain
from zoo.problems.offloading.instances import MAX_BYTES, PLATFORM_FLAGS, TaskId
from zoo.problems.offloading.readers.dot import COMPASS_POINTS, Attributes, Digraph

RESULT_KEYS = ("result_size", "expect_size")
_SIZE_KEYS = {plain.bare_key(key): key for key in ("size", *RESULT_KEYS)}
_REMARKS = set(
    """area class color colorscheme comment distortion fillcolor fixedsize fontcolor fontname
    fontsize gradientangle group height href id image imagepos imagescale label labelloc layer
    margin nojustify ordering orientation penwidth peripheries pin pos rects regular root
    samplepoints shape shapefile showboxes sides skew sortv style target tooltip url vertices width
    xlabel xlp z alpha name description note category""".split()  # noqa: SIM905
)
"""Node attributes that are ignored silently: Graphviz's drawing options and generators' labels."""


class Task(NamedTuple):
    id: TaskId
    size: float
    result_size: float | None
    place: str
    """How messages name the task."""


class Edge(NamedTuple):
    parent: str
    child: str
    size: float | None = None


def read_size(value: object, name: str) -> float:
    return plain.number(value, name, 0, MAX_BYTES, "a plain number of bytes")


def only_result(sizes: list[float], place: str, source: object) -> float | None:
    """Returns the first of the sizes given under `RESULT_KEYS`, and warns if they differ."""
    if len(set(sizes)) > 1:
        warn_once(
            f"{source}: {place} has a result_size of {sizes[0]:.15g} and an expect_size of "
            f"{sizes[1]:.15g}. Both name its result, and result_size is used."
        )
    return sizes[0] if sizes else None


def read_tasks(graph: Digraph, source: object) -> tuple[list[Task], list[Edge]]:
    """Returns the tasks and edges. SimGrid's markers are left out, but edges to `end` are kept."""
    markers, tasks = _simgrid_markers(graph), []
    for name, attributes in graph.nodes.items():
        if name in markers:
            continue
        owner = f"task '{name}'"
        place = f"line {graph.lines[name]}: {owner}"
        if not (size := _sizes(attributes, owner, "size")):
            raise UserError(f'{place} has no size. Give it [size="BYTES", result_size="BYTES"].')
        result = only_result(_sizes(attributes, owner, *RESULT_KEYS), place, source)
        tasks.append(Task(name, size[0], result, place))
    edges = [
        Edge(parent, child, _edge_size(attributes, f"edge {parent} -> {child}", bool(markers)))
        for parent, child, attributes in graph.edges
        if parent not in markers
    ]
    if markers:
        warn_once(
            f"{source}: as in SimGrid's files, a node without a size that is named "
            f"{' or '.join(map(repr, markers))} is no task. It only marks an end of the graph."
        )
    _warn_of_merged_tasks(graph, source)
    _warn_of_ignored_attributes(graph, source)
    return tasks, edges


def _simgrid_markers(graph: Digraph) -> list[str]:
    """Finds SimGrid's markers: a sizeless `root` without parents or `end` without children."""
    return [
        name
        for name, side in (("root", 1), ("end", 0))
        if name in graph.nodes
        and not any(key in _SIZE_KEYS and given.text for key, given in graph.nodes[name].items())
        and not any(edge[side] == name for edge in graph.edges)
    ]


def _sizes(attributes: Attributes, owner: str, *keys: str) -> list[float]:
    found = {key: attributes.get(plain.bare_key(key)) for key in keys}
    # Graphviz writes "" for a node that was made before a default was set.
    return [
        read_size(given.text, f"line {given.line}: {key} of {owner}")
        for key, given in found.items()
        if given and given.text
    ]


def _edge_size(attributes: Attributes, owner: str, is_simgrid: bool) -> float | None:
    """In SimGrid, an edge with the size -1, or with none, only orders its tasks."""
    if not ((given := attributes.get("size")) and given.text):
        return 0.0 if is_simgrid else None
    if plain.to_float(given.text) == -1:
        return 0.0
    return read_size(given.text, f"line {given.line}: size of {owner}")


def _warn_of_merged_tasks(graph: Digraph, source: object) -> None:
    """Warns if DOT may have merged tasks, because a name is repeated or contains a colon."""
    changes = [
        f"the {_SIZE_KEYS[key]} of '{name}' is {old.text} on line {old.line} and {new.text} on "
        f"line {new.line}"
        for name, key, old, new in graph.overwritten
        if key in _SIZE_KEYS and old.text and plain.to_float(old.text) != plain.to_float(new.text)
    ]
    if changes:
        warn_once(
            f"{source}: {first_few(changes, 5)}. The last value is used. If these are different "
            "tasks, give each its own name, in double quotes."
        )
    merged = []
    for name, ports in graph.ports.items():
        # A record or an HTML table declares its real ports in its label.
        label = given.text if (given := graph.nodes[name].get("label")) else ""
        stray = [p for p in ports if not any(f in label for f in (f"<{p}>", f'"{p}"', f"'{p}'"))]
        if len(stray := [port for port in stray if port not in COMPASS_POINTS]) > 1:
            merged.append(f"'{name}' ({first_few(stray, 5)})")
    if merged:
        warn_once(
            f"{source}: a colon starts a port, so several names are read as the one task "
            f"{first_few(merged, 5)}. If they are different tasks, put double quotes around each "
            "whole name."
        )


def _warn_of_ignored_attributes(graph: Digraph, source: object) -> None:
    keys = {key for attributes in graph.nodes.values() for key in attributes if key[:1] != "_"}
    if unknown := sorted(keys - _REMARKS - _SIZE_KEYS.keys()):
        spelled = [repr(graph.spellings[key][:40]) for key in unknown]
        warn_once(f"{source}: these attributes of tasks are ignored: {', '.join(spelled)}.")
    for flag in PLATFORM_FLAGS:
        if plain.bare_key(flag) in graph.spellings:
            warn_once(f"{source}: '{flag}' is not read from the graph. Pass --{flag} instead.")
    misleading = [
        f"{parent} -> {child}"
        for parent, child, attributes in graph.edges
        if attributes
        and any(
            key in attributes and word in attributes[key].text
            for key, word in (("style", "invis"), ("dir", "back"))
        )
    ]
    if misleading:
        warn_once(
            f"{source}: edges that are drawn invisible or reversed still count as dependencies, "
            f"in the direction that they are written: {first_few(misleading, 5)}."
        )
