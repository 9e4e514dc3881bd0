"""Plots of a routed trace, and of each method's latency against the load."""

from typing import TYPE_CHECKING

import numpy as np

from zoo.core.types import Json
from zoo.files import figures
from zoo.problems.inference.instances import Trace

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 5_000


def summarize(trace: Trace, answer: Json) -> str:
    return (
        f"{len(trace):,} requests on {len(trace.engines)} replicas, mean latency "
        f"{answer['mean_latency']:.3g} s, mean TTFT {answer['mean_ttft']:.3g} s (simulated)"
    )


def draw_routing(trace: Trace, answer: Json, figure: "Figure") -> None:
    rng = np.random.default_rng(0)
    shown = rng.permutation(len(trace))[:_MOST_POINTS]
    rows = shown if trace.rows is None else trace.rows[shown]
    replicas, sent, latency = (np.array(answer[x])[rows] for x in ("replicas", "sent", "latency"))
    style = {"c": np.array(figures.colours(len(trace.engines)))[replicas], "s": 6, "linewidths": 0}
    where, when = figure.subplots(1, 2, width_ratios=[2, 3])
    where.scatter(replicas + rng.uniform(-0.3, 0.3, len(shown)), trace.prompt[shown], **style)
    where.set(xlabel="replica", ylabel="prompt tokens", xlim=(-0.6, len(trace.engines) - 0.4))
    figures.use_whole_ticks(where.xaxis)
    figures.use_log_scale(where)
    when.scatter(sent, latency, **style)
    for key, name, line in (
        ("mean_latency", "mean", "-"),
        ("p99_latency", "99th percentile", "--"),
    ):
        when.axhline(
            answer[key], color="black", linestyle=line, label=f"{name}: {answer[key]:.3g} s"
        )
    when.set(xlabel="arrival (s)", ylabel="latency (s)")
    when.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    figures.set_title(figure, answer, summarize(trace, answer))


def draw_loads(report: Json, figure: "Figure") -> None:
    rows = [row for row in report["rows"] if row["details"].get("by_load")]
    panels = dict(zip(("mean_latency", "p99_ttft"), figure.subplots(1, 2), strict=True))
    for row, colour in zip(rows, figures.colours(len(rows)), strict=True):
        points, width = row["details"]["by_load"], 2.5 if row["model"] else 1.1
        several = row["model"] and "first_against_second" in report
        label = row["model"] if several else row["method"]
        for key, axes in panels.items():
            values = [point[key] for point in points]
            axes.plot([x["rate"] for x in points], values, color=colour, lw=width, label=label)
    latency, ttft = panels.values()
    target = report["target_latency"]
    latency.axhline(target, color="black", linestyle=":", label="target")
    latency.set(xlabel="requests a second", ylabel="mean latency (s)", ylim=(0, 2 * target))
    ttft.set(xlabel="requests a second", ylabel="99th percentile of TTFT (s)")
    figures.use_log_scale(ttft)
    figure.legend(*latency.get_legend_handles_labels(), loc="outside right center")
    figure.suptitle("Latency against load on the first trace (simulated)")
