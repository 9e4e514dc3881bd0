"""Plots a placement: what each node runs, and each app's throughput."""

from typing import TYPE_CHECKING

import numpy as np

from zoo.core.types import Json
from zoo.errors import first_few
from zoo.files import figures
from zoo.problems.placement.instances import Cluster
from zoo.problems.placement.solution import counts_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_NAMES = 40


def summarize(answer: Json) -> str:
    containers = sum(sum(node.values()) for node in answer["nodes"])
    unplaced = sum((answer.get("unplaced") or {}).values())
    left_out = f", {unplaced:,} unplaced" if unplaced else ""
    ignored = answer.get("ignored")
    caveat = f" (ignoring {first_few(ignored, 3)}: not in the profile)" if ignored else ""
    return (
        f"{containers:,} containers on {len(answer['nodes']):,} nodes{left_out}, mean throughput "
        f"{answer['throughput']:.4f}, worst {answer['worst_throughput']:.3f}{caveat}"
    )


def draw_placement(cluster: Cluster, answer: Json, figure: "Figure") -> None:
    """Draws a bar per node, sorted by mix if too many to label. Running containers are paler."""
    apps = list(answer["app_throughput"])
    columns = [list(cluster.apps).index(app) for app in apps]
    counts = counts_of(cluster, answer)[:, columns]
    named = len(counts) <= _MOST_NAMES
    order = np.arange(len(counts)) if named or not apps else np.lexsort(-counts.T[::-1])
    palette = figures.colours(len(cluster.apps))
    colours = [palette[column] for column in columns]

    nodes, rates = figure.subplots(1, 2, width_ratios=[3, 1])
    edges, top = np.arange(len(counts) + 1) - 0.5, np.zeros(len(counts))
    nodes.stairs(cluster.slots[order], edges, fill=True, color="0.94")
    running = cluster.running[:, columns]
    for part, alpha in ((running, 0.45), (counts - running, 1.0)):
        for heights, colour in zip(part[order].T, colours, strict=True):
            style = {"color": colour, "alpha": alpha, "linewidth": 0}
            nodes.stairs(top + heights, edges, baseline=top, fill=True, **style)
            top = top + heights
    nodes.hlines(range(1, cluster.slots.max()), edges[0], edges[-1], "white", linewidth=0.6)
    if named:
        nodes.vlines(edges, 0, cluster.slots.max(), "white", linewidth=2)
        labels = [str(name)[:20] for name in cluster.names]
        rotation = 90 if sum(map(len, labels)) > 60 else 0
        nodes.set_xticks(range(len(labels)), labels, rotation=rotation, fontsize=8)
    figures.use_whole_ticks(nodes.yaxis)
    nodes.set(
        xlim=(edges[0], edges[-1]),
        xlabel="node" if named else "nodes, sorted by mix",
        ylabel="containers (pale: already running)" if running.any() else "containers",
    )

    rates.barh(range(len(apps)), list(answer["app_throughput"].values()), color=colours)
    rates.set_yticks(
        range(len(apps)), [app[:20] for app in apps], fontsize=9 if len(apps) < 25 else 6
    )
    rates.axvline(1, color="black", linestyle="--", linewidth=1)
    rates.invert_yaxis()
    rates.set_xlabel("throughput (alone: 1)")
    figures.set_title(figure, answer, summarize(answer))
