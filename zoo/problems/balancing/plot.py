"""Plotting a dispatched trace: job sizes by server, and completion times."""

from typing import TYPE_CHECKING

import numpy as np

from zoo.core.types import Json
from zoo.files import figures
from zoo.problems.balancing import solution
from zoo.problems.balancing.instances import Trace

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 5_000


def summarize(trace: Trace, answer: Json) -> str:
    return (
        f"{len(trace):,} jobs on {len(trace.rates)} servers, mean completion time "
        f"{answer['mean_jct']:.5g}, 99th percentile {answer['p99_jct']:.5g}"
    )


def draw_dispatch(trace: Trace, answer: Json, figure: "Figure") -> None:
    servers = solution.in_arrival_order(trace, answer)
    times, rng = solution.completion_times(trace, servers), np.random.default_rng(0)
    shown = rng.permutation(len(trace))[:_MOST_POINTS]
    style = {"c": servers[shown], "cmap": "viridis", "s": 7, "vmin": 0, "linewidths": 0}
    where, when = figure.subplots(1, 2, width_ratios=[2, 3])
    where.scatter(servers[shown] + rng.uniform(-0.3, 0.3, len(shown)), trace.size[shown], **style)
    where.set(xlabel="server", ylabel="size", xlim=(-0.6, len(trace.rates) - 0.4))
    figures.use_whole_ticks(where.xaxis)
    if trace.size.min() > 0 and trace.size.max() > 30 * trace.size.min():
        figures.use_log_scale(where)
    when.scatter(trace.arrival[shown], times[shown], **style)
    for key, label, line in (("mean_jct", "mean", "-"), ("p99_jct", "99th percentile", "--")):
        when.axhline(
            answer[key], color="black", linestyle=line, label=f"{label}: {answer[key]:.5g}"
        )
    when.set(xlabel="arrival, from the first job", ylabel="completion time")
    when.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    figures.set_title(figure, answer, summarize(trace, answer))
