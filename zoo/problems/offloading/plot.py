"""The Gantt chart of a plan."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from zoo.core.types import Json
from zoo.files import figures
from zoo.problems.offloading.solution import RESOURCES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# About how many characters of a label fit across the chart.
_CHARACTERS = 140


def draw_schedule(answer: Json, figure: "Figure") -> None:
    """Draws one row per resource. A task keeps its colour from upload to download."""
    from matplotlib import colormaps

    axes = figure.subplots()
    colours = colormaps["Set3"]
    character = (answer["latency"] or 1.0) / _CHARACTERS
    for row, resource in enumerate(RESOURCES):
        used = [(n, entry) for n, entry in enumerate(answer["schedule"]) if resource in entry]
        spans = [entry[resource] for _, entry in used]
        lanes = _lanes(spans)
        height = 0.8 / (max(lanes, default=0) + 1)
        centres = [row - 0.4 + (lane + 0.5) * height for lane in lanes]
        axes.barh(
            centres,
            [end - start for start, end in spans],
            height,
            [start for start, _ in spans],
            color=[colours(n % colours.N) for n, _ in used],
            edgecolor="0.3",
            linewidth=0.5 if len(answer["schedule"]) <= 100 else 0,
        )
        for (_, entry), (start, end), centre in zip(used, spans, centres, strict=True):
            label, room = str(entry["task"]), (end - start) / character
            across = len(label) <= room and height >= 0.07
            if across or (room >= 1.7 and len(label) <= 16 * height):
                style: Json = {"ha": "center", "va": "center", "rotation": 0 if across else 90}
                axes.text((start + end) / 2, centre, label, fontsize=7, **style)
    axes.axvline(answer["latency"], color="black", linestyle="--", linewidth=1)
    axes.set_yticks(range(len(RESOURCES)), RESOURCES)
    axes.set(ylim=(len(RESOURCES) - 0.5, -0.5), xlim=(0, None), xlabel="seconds")
    figures.set_title(
        figure,
        answer,
        f"{len(answer['offloaded'])} of {len(answer['order'])} tasks offloaded, latency "
        f"{answer['latency']:.5g} s, energy {answer['energy']:.5g} J ({answer['rules']} rules)",
    )


def _lanes(spans: Sequence[Sequence[float]]) -> list[int]:
    """Assigns lanes so that overlapping transfers (published rules only) are drawn side by side."""
    lanes = [0] * len(spans)
    free_at: list[float] = []
    for index in sorted(range(len(spans)), key=lambda index: spans[index][0]):
        start, end = spans[index]
        lanes[index] = next((n for n, time in enumerate(free_at) if time <= start), len(free_at))
        free_at[lanes[index] : lanes[index] + 1] = [end]
    return lanes
