"""The Gantt chart of a plan, and the chart of latency against the uplink rate."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.core.types import Json
from zoo.files import figures
from zoo.problems.offloading.instances import RESOURCES, Instance, Sweep
from zoo.problems.offloading.solution import Plan, describe, read_plan
from zoo.problems.offloading.solvers import rules

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# About how many characters of a label fit across the chart.
_CHARACTERS = 140
_SYMBOLS = {"seconds": "s", "milliseconds": "ms"}
_CURVE_POINTS = 40
_TITLE_WIDTH = 96


def summarize(answer: Json) -> str:
    """Describes the plan, or for several uplink rates, each plan on a line of its own."""
    if "plans" not in answer:
        return _summarize_plan(answer)
    plans = (
        f"at {plan['uplink_mbps']:g} Mbps, {_summarize_plan(plan)}" for plan in answer["plans"]
    )
    rates = ", ".join(f"{each['from_mbps']:.5g}" for each in answer["ranges"][1:])
    changes = (
        f"the best plan changes at {rates} Mbps" if rates else "one plan is the best throughout"
    )
    return "\n  ".join([changes, *plans])


def _summarize_plan(plan: Json) -> str:
    unit, per_second = _unit(plan["latency"])
    frames = f", {plan['frame_rate']:.4g} frames a second" if plan["frame_rate"] else ""
    return (
        f"{len(plan['offloaded'])} of {len(plan['order'])} tasks offloaded, latency "
        f"{plan['latency'] * per_second:.5g} {_SYMBOLS[unit]}, energy {plan['energy']:.5g} J"
        f"{frames} ({plan['rules']} rules)"
    )


def draw_schedule(answer: Json, figure: "Figure") -> None:
    """Draws one row per resource. A transfer has the colour of the task whose data it is."""
    from matplotlib import colormaps

    axes = figure.subplots()
    colours = colormaps["Set3"]
    unit, per_second = _unit(answer["latency"])
    character = (answer["latency"] or 1.0) * per_second / _CHARACTERS
    for row, resource in enumerate(RESOURCES):
        used = _bars(answer, resource)
        spans = [(start * per_second, end * per_second) for *_, (start, end) in used]
        lanes = _lanes(spans)
        height = 0.8 / (max(lanes, default=0) + 1)
        centres = [row - 0.4 + (lane + 0.5) * height for lane in lanes]
        axes.barh(
            centres,
            [end - start for start, end in spans],
            height,
            [start for start, _ in spans],
            color=[colours(n % colours.N) for n, *_ in used],
            edgecolor="0.3",
            linewidth=0.5 if len(answer["schedule"]) <= 100 else 0,
        )
        for (_, label, _), (start, end), centre in zip(used, spans, centres, strict=True):
            room = (end - start) / character
            across = len(label) <= room and height >= 0.07
            if across or (room >= 1.7 and len(label) <= 16 * height):
                style: Json = {"ha": "center", "va": "center", "rotation": 0 if across else 90}
                axes.text((start + end) / 2, centre, label, fontsize=7, **style)
    axes.axvline(answer["latency"] * per_second, color="black", linestyle="--", linewidth=1)
    axes.set_yticks(range(len(RESOURCES)), RESOURCES)
    axes.set(ylim=(len(RESOURCES) - 0.5, -0.5), xlim=(0, None), xlabel=unit)
    figures.set_title(figure, answer, textwrap.fill(_summarize_plan(answer), _TITLE_WIDTH))


def draw_sweep(sweep: Sweep, answer: Json, figure: "Figure") -> None:
    """Draws the latency of the best plan, and of the two plain ones, against the uplink rate."""
    first, plans, ranges = sweep.instances[0], answer["plans"], answer["ranges"]
    given = np.array([plan["uplink_mbps"] for plan in plans], float)
    unit, per_second = _unit(plans[0]["latency"])
    axes = figure.subplots()

    def draw(plan: Plan, low: float, high: float, **style: Any) -> None:
        share = np.log(high / low) / np.log(given[-1] / given[0]) if high > low else 0
        rates = np.geomspace(low, high, 2 + int(_CURVE_POINTS * share))
        latencies = [
            describe(first.on(uplink_mbps=rate), plan)["latency"] for rate in rates.tolist()
        ]
        axes.plot(rates, per_second * np.array(latencies), **style)

    for rule, style in ((rules.all_local, "--"), (rules.all_remote, ":")):
        label = rule.__name__.replace("_", " ")
        draw(rule(first), given[0], given[-1], linestyle=style, color="0.3", label=label)
    for each, colour in zip(ranges, figures.colours(len(ranges)), strict=True):
        low, high = each["from_mbps"], each["to_mbps"]
        label = f"from {low:.4g} Mbps: {_cut(first, each)}"
        draw(read_plan(first, each), low, high, color=colour, linewidth=2.5, label=label)
        axes.axvspan(low, high, color=colour, alpha=0.1, linewidth=0)
    axes.plot(given, [per_second * plan["latency"] for plan in plans], "o", color="black")

    axes.set(xscale="log", xlabel="uplink rate, Mbps", ylabel=f"latency, {unit}")
    ticks = given[:: 1 + len(given) // 12]
    axes.set_xticks(ticks, [f"{rate:.4g}" for rate in ticks])
    axes.set_xticks([], minor=True)
    figures.use_log_scale(axes)
    axes.margins(x=0.01)
    axes.legend(fontsize=8, frameon=True, ncols=1 + len(ranges) // 12)
    changes = {1: "does not change", 2: "changes once"}.get(
        len(ranges), f"changes {len(ranges) - 1} times"
    )
    figures.set_title(figure, answer, f"the plan {changes} from {given[0]:g} to {given[-1]:g} Mbps")


def _cut(instance: Instance, plan: Json) -> str:
    if not plan["offloaded"]:
        return "nothing offloaded"
    first = str(plan["offloaded"][0])[:30]
    return f"{len(plan['offloaded'])} of {len(instance.graph)} offloaded, starting with {first}"


def _unit(latency: float) -> tuple[str, int]:
    return ("milliseconds", 1000) if 0 < latency < 1 else ("seconds", 1)


def _bars(answer: Json, resource: str) -> list[tuple[int, str, Sequence[float]]]:
    """Returns the task's position, a label and the span of each bar in one row of the chart."""
    schedule = answer["schedule"]
    bars = [(n, str(x["task"]), x[resource]) for n, x in enumerate(schedule) if resource in x]
    position = {name: n for n, name in enumerate(answer["order"])}
    for transfer in answer.get("transfers", []):
        if transfer["link"] == resource and transfer["bytes"]:
            is_input = transfer["from"] is None
            task = transfer["to" if is_input else "from"]
            label = f"input of {task}" if is_input else str(task)
            bars.append((position[task], label, (transfer["start"], transfer["end"])))
    return bars


def _lanes(spans: Sequence[Sequence[float]]) -> list[int]:
    """Assigns lanes so that overlapping transfers (published rules only) are drawn side by side."""
    lanes = [0] * len(spans)
    free_at: list[float] = []
    for index in sorted(range(len(spans)), key=lambda index: spans[index][0]):
        start, end = spans[index]
        lanes[index] = next((n for n, time in enumerate(free_at) if time <= start), len(free_at))
        free_at[lanes[index] : lanes[index] + 1] = [end]
    return lanes
