"""Turns a parsed DOT graph into tasks and dependencies, and warns of likely mistakes in it."""

from zoo.errors import first_few, warn_once
from zoo.files import plain
from zoo.problems.offloading.graphs import MAX_BYTES, MAX_SECONDS
from zoo.problems.offloading.options import PLATFORM_FLAGS
from zoo.problems.offloading.readers.assembly import DATAFLOW_KEYS, Edge, Task
from zoo.problems.offloading.readers.dot import COMPASS_POINTS, Attributes, Digraph

_NUMBER_KEYS = ("result_size", "expect_size", "size", *DATAFLOW_KEYS[:-1])
_TASK_KEYS = {plain.bare_key(key): key for key in (*_NUMBER_KEYS, "pinned")}
_REMARKS = set(
    """area class color colorscheme comment distortion fillcolor fixedsize fontcolor fontname
    fontsize gradientangle group height href id image imagepos imagescale label labelloc layer
    margin nojustify ordering orientation penwidth peripheries pin pos rects regular root
    samplepoints shape shapefile showboxes sides skew sortv style target tooltip url vertices width
    xlabel xlp z alpha name description note category""".split()  # noqa: SIM905
)
"""Node attributes that are ignored silently: Graphviz's drawing options and generators' labels."""


def read_tasks(graph: Digraph, source: object) -> tuple[list[Task], list[Edge]]:
    """Returns the tasks and edges. SimGrid's markers are left out, but edges to `end` are kept."""
    markers, tasks = _simgrid_markers(graph), []
    for name, attributes in graph.nodes.items():
        if name in markers:
            continue
        owner = f"task '{name}'"
        place = f"line {graph.lines[name]}: {owner}"
        numbers = {key: _number(attributes, owner, key) for key in _NUMBER_KEYS}
        pinned = given.text if (given := attributes.get("pinned")) else None
        tasks.append(Task(name, place, pinned=pinned or None, **numbers))
    edges = [
        _edge(parent, child, attributes, bool(markers))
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
    if any("seconds" in attributes for attributes in graph.nodes.values()):
        return []
    return [
        name
        for name, side in (("root", 1), ("end", 0))
        if name in graph.nodes
        and not any(key in _TASK_KEYS and given.text for key, given in graph.nodes[name].items())
        and not any(edge[side] == name for edge in graph.edges)
    ]


def _number(attributes: Attributes, owner: str, key: str) -> float | None:
    # Graphviz writes "" for a node that was made before a default was set.
    if not ((given := attributes.get(plain.bare_key(key))) and given.text):
        return None
    most, unit = (MAX_SECONDS, "seconds") if key.endswith("seconds") else (MAX_BYTES, "bytes")
    name = f"line {given.line}: {key} of {owner}"
    return plain.number(given.text, name, 0, most, f"a plain number of {unit}")


def _edge(parent: str, child: str, attributes: Attributes, is_simgrid: bool) -> Edge:
    """In SimGrid, an edge with the size -1, or with none, only orders its tasks."""
    if not attributes:
        return Edge(parent, child, 0.0 if is_simgrid else None)
    owner = f"edge {parent} -> {child}"
    only_orders = "size" in attributes and plain.to_float(attributes["size"].text) == -1
    size = 0.0 if only_orders else _number(attributes, owner, "size")
    size = 0.0 if size is None and is_simgrid else size
    return Edge(parent, child, size, _number(attributes, owner, "bytes"))


def _warn_of_merged_tasks(graph: Digraph, source: object) -> None:
    """Warns if DOT may have merged tasks, because a name is repeated or contains a colon."""
    changes = [
        f"the {_TASK_KEYS[key]} of '{name}' is {old.text} on line {old.line} and {new.text} on "
        f"line {new.line}"
        for name, key, old, new in graph.overwritten
        if key in _TASK_KEYS and old.text and _value(old.text) != _value(new.text)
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


def _value(text: str) -> float | str:
    return text if (number := plain.to_float(text)) is None else number


def _warn_of_ignored_attributes(graph: Digraph, source: object) -> None:
    keys = {key for attributes in graph.nodes.values() for key in attributes if key[:1] != "_"}
    if unknown := sorted(keys - _REMARKS - _TASK_KEYS.keys()):
        spelled = [repr(graph.spellings[key][:40]) for key in unknown]
        warn_once(f"{source}: these attributes of tasks are ignored: {', '.join(spelled)}.")
    on_edges = {key for *_, attributes in graph.edges for key in attributes}
    if misplaced := sorted(on_edges & _TASK_KEYS.keys() - {"size"}):
        spelled = [repr(graph.spellings[key]) for key in misplaced]
        warn_once(f"{source}: {', '.join(spelled)} is ignored on an edge, which takes only bytes.")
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
