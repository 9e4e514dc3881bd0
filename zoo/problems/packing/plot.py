"""Plots how much of each node's resources is used, stranded and still usable at the end."""

from typing import TYPE_CHECKING

import numpy as np

from zoo.core.types import Json
from zoo.files import figures
from zoo.problems.packing import solution, workload
from zoo.problems.packing.instances import PENDING, WHOLE_GPU, Instance, Nodes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PARTS = {"used": "#1f77b4", "stranded": "#d62728", "usable": "0.85"}
_UNITS = {"GPUs": WHOLE_GPU, "CPUs": 1000, "GiB of memory": 1024}
_CPU = list(_UNITS).index("CPUs")
_MOST_NAMES, _MOST_SHAPES = 40, 500


def summarize(instance: Instance, answer: Json) -> str:
    pods, nodes = len(instance.arrivals), len(instance.node_names)
    placed = f"{pods - len(answer['pending']):,} of {pods:,} pods placed on {nodes:,} nodes"
    for resource in ("gpu", "cpu"):
        if resource in answer["allocated"]:
            share = answer["allocated"][resource]
            return f"{placed}, {share:.1%} of the {resource.upper()}s allocated"
    return placed


def draw_cluster(instance: Instance, answer: Json, figure: "Figure") -> None:
    """Draws a bar per node. A large cluster is sorted by size, and then by what is used."""
    free, _ = solution.replay(instance, solution.assignment_of(instance, answer))
    whole, left, usable = _amounts(instance.capacity), _amounts(free), _usable(instance, free)
    count, shown = whole.shape[1], np.flatnonzero(whole.any(axis=1)).tolist() or [_CPU]
    is_named = count <= _MOST_NAMES
    order = np.arange(count) if is_named else np.lexsort([*left[::-1], *-whole[::-1]])
    edges = np.arange(count + 1) - 0.5
    rows = figure.subplots(len(shown), sharex=True, squeeze=False)
    for axes, resource in zip(rows[:, 0], shown, strict=True):
        label, unit = list(_UNITS.items())[resource]
        tops = np.array([0 * whole, whole - left, whole - usable, whole])[:, resource, order] / unit
        for (name, colour), low, high in zip(_PARTS.items(), tops, tops[1:], strict=False):
            share = f"{name} {(high - low).sum() / (tops[-1].sum() or 1):.1%}"
            axes.stairs(
                high, edges, baseline=low, fill=True, color=colour, label=share, linewidth=0
            )
        if is_named:
            axes.vlines(edges, 0, tops.max(), "white", linewidth=2)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        axes.set(ylabel=label, xlim=(edges[0], edges[-1]))
    if is_named:
        axes.set_xticks(order, [name[:20] for name in instance.node_names], rotation=90, fontsize=8)
    axes.set_xlabel("node" if is_named else "nodes, sorted by size and use")
    figures.set_title(figure, answer, summarize(instance, answer))


def _amounts(nodes: Nodes) -> np.ndarray:
    return np.array([nodes.gpus.sum(axis=1), nodes.cpu, nodes.memory]).clip(0)


def _usable(instance: Instance, free: Nodes) -> np.ndarray:
    """Weighs each free resource by the share of the demand for it that could still use it there.

    On each node, only the pods that could run there if it were empty count. So an empty node has
    nothing stranded, even if most pods want a GPU and it has none.
    """
    counts, shapes = workload.of_all_pods(instance), instance.shapes
    common = np.argsort(-counts)[:_MOST_SHAPES]
    demand = np.array([shapes.gpu, shapes.cpu, shapes.memory])[:, common] * counts[common]
    usable, amounts = np.zeros((3, len(free.cpu))), _amounts(free)
    totals, empty = np.zeros_like(usable), _with_daemons_alone(instance)
    for shape, weights in zip(common, demand.T, strict=True):
        amounts[0] = (free.gpus * (free.gpus >= min(shapes.gpu[shape], WHOLE_GPU))).sum(axis=1)
        usable += weights[:, None] * amounts * _fits(instance, free, shape)
        totals += weights[:, None] * _fits(instance, empty, shape)
    return np.divide(usable, totals, out=_amounts(free), where=totals > 0)


def _fits(instance: Instance, free: Nodes, shape: int) -> np.ndarray:
    short, is_allowed = solution.shortages(instance, free, shape)
    return np.asarray(is_allowed & ~short.any(axis=0))


def _with_daemons_alone(instance: Instance) -> Nodes:
    empty, running = instance.capacity.copy(), instance.running
    pods = [pod for pod in instance.daemons if running.node[pod] != PENDING]
    for left, requests in zip(empty[:2], instance.shapes.take(instance.shape[pods]), strict=False):
        np.subtract.at(left, running.node[pods], requests)
    return empty
