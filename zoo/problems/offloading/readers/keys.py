"""Passes over the keys that cannot affect a plan, and refuses any other that is not read."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from zoo.core.options import Waivers
from zoo.errors import suggest
from zoo.files.plain import REMARK, bare_key
from zoo.problems.offloading.options import PLATFORM_FLAGS

# Common labels, Graphviz's drawing attributes, daggen's alpha, and WfFormat's record of a past run.
_ANYWHERE = """author category class color colorscheme fillcolor fontcolor fontname fontsize href id
    kind label layer lp nojustify owner penwidth pos showboxes style tags target title tooltip type
    url version xlabel xlp """
_ON_TASKS = """alpha area distortion fixedsize gradientangle group height image imagepos imagescale
    labelloc margin ordering orientation peripheries pin rects regular root samplepoints shape
    shapefile sides skew sortv vertices width x y z"""
_ON_EDGES = """arrowhead arrowsize arrowtail constraint decorate dir edgetooltip headclip headlabel
    headlp headport key labelangle labeldistance labelfloat labelfontcolor labelfontname
    labelfontsize len lhead ltail minlen samehead sametail tailclip taillabel taillp tailport
    weight"""
_ON_GRAPHS = """bb bgcolor center charset cluster clusterrank compound concentrate dpi esep
    fontnames forcelabels gradientangle imagepath k labeljust labelloc landscape layers layout
    lheight lwidth margin mclimit mindist newrank nodesep ordering orientation outputorder overlap
    pack packmode pad page pagedir pencolor peripheries rank rankdir ranksep ratio remincross root
    rotate sep size splines stylesheet xdotversion"""
_IN_WFFORMAT = """arguments avgcpu avgpower avgpowerinw bytesread byteswritten command corecount
    cores createdat energy energyinkwh executedat launchdir machine machines makespan
    makespaninseconds memory memoryinbytes metrics priority readbytes repo runname runtimesystem
    schemaversion startedat wms writtenbytes"""
TASK, EDGE, GRAPH = (set((_ANYWHERE + own).split()) for own in (_ON_TASKS, _ON_EDGES, _ON_GRAPHS))
WORKFLOW = TASK | set(_IN_WFFORMAT.split())

_MAY_PIN = {"category", "class", "group", "kind", "layer", "pin", "target", "type"}
_SIDE = re.compile("device|server|local|remote|cloud|edge|client|phone|mobile")
_FLAGS = {bare_key(flag): flag for flag in PLATFORM_FLAGS}


def refuse_unread(
    given: Mapping[Any, Any], place: str, read: Collection[str], labels: set[str], waivers: Waivers
) -> None:
    """Checks the keys of a task, an edge or a graph. `labels` are the harmless ones there."""
    unread = set(map(bare_key, given)).difference(map(bare_key, read))
    for name, value in given.items():
        is_empty = value is None or (isinstance(value, str | list | dict) and not value)
        if (key := bare_key(name)) not in unread or is_empty or REMARK.fullmatch(key):
            continue
        if key in _FLAGS:
            doubt = f"'{name}', which is not read there. Remove it, and pass --{_FLAGS[key]}."
        elif key not in labels:
            doubt = f"the unknown key '{name}'. {suggest(str(name), read) if read else ''}".strip()
        elif remedy := _remedy(key, str(value).strip().lower(), labels, given):
            doubt = f"{name}={str(value)[:40]}, which does not affect the plan. {remedy}"
        else:
            continue
        waivers.require(str(name).strip(), f"{place} has {doubt}", "that does not matter")


def _remedy(key: str, value: str, labels: set[str], given: Mapping[Any, Any]) -> str | None:
    """Says what to write instead of a label that looks as if it were meant for the planner."""
    beside = set(map(bare_key, given))
    if labels is not EDGE:
        pins = (key in _MAY_PIN and _SIDE.fullmatch(value)) or (
            key == "pin" and "pos" not in beside
        )
        return "Set a task's side with pinned." if pins and "pinned" not in beside else None
    if key == "weight" and not beside & {"bytes", "size"}:
        return "Give the data that the edge carries as bytes."
    if key == "dir" and value == "back":
        return "Remove it, and write the edge from the task that runs first."
    if key == "style" and "invis" in value:
        return "Every edge is a dependency, so remove one that only shapes the drawing."
    return None
