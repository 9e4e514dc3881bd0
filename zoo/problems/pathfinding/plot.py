"""Plots a plan: all the paths at once, or an animation of the robots."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.core.types import Json
from zoo.files import figures
from zoo.problems.pathfinding.instances import Scenario

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_FRAMES = 240


def draw_paths(scenario: Scenario, answer: Json, figure: "Figure") -> None:
    from matplotlib.collections import LineCollection

    axes, colours, size = _draw_map(scenario, answer, figure)
    paths = np.array(answer["paths"], float)
    # Offset each path slightly, so that all the robots that share a corridor stay visible.
    lanes = paths + np.random.default_rng(0).uniform(-0.25, 0.25, (len(paths), 1, 2))
    axes.add_collection(
        LineCollection(list(lanes), colors=colours, linewidths=size / 12, alpha=0.7)
    )
    axes.scatter(
        lanes[:, 0, 0], lanes[:, 0, 1], s=(0.5 * size) ** 2, c=colours, linewidths=0, zorder=3
    )
    axes.set_xlabel("x; a dot is a start, and a square a goal")


def animate(scenario: Scenario, answer: Json, figure: "Figure") -> Iterator[None]:
    """Draws each frame and then yields. A short plan gets interpolated frames between steps."""
    axes, colours, size = _draw_map(scenario, answer, figure)
    paths = np.array(answer["paths"], float)
    last = paths.shape[1] - 1
    robots = axes.scatter(
        paths[:, 0, 0], paths[:, 0, 1], s=(0.65 * size) ** 2, c=colours, linewidths=0, zorder=3
    )
    for time in np.linspace(0, last, min(3 * last + 1, _MOST_FRAMES)):
        step, share = int(time), time % 1
        robots.set_offsets((1 - share) * paths[:, step] + share * paths[:, min(step + 1, last)])
        axes.set_xlabel(f"step {step} of {last}")
        yield


def _draw_map(
    scenario: Scenario, answer: Json, figure: "Figure"
) -> tuple["Axes", list[Any], float]:
    """Draws the map and goals. Returns the axes, robot colours and rough cell size in points."""
    (height, width), robots = scenario.free.shape, len(scenario.starts)
    cell_inches = min(8.2 / width, 6 / height, 0.8)
    figure.set_size_inches(max(width * cell_inches + 0.8, 6), height * cell_inches + 1)
    axes, colours, size = figure.subplots(), figures.colours(robots), 72 * cell_inches
    axes.imshow(
        np.where(scenario.free, 1, 0.3), cmap="gray", vmin=0, vmax=1, interpolation="nearest"
    )
    x, y = scenario.points(scenario.goals).T
    style: Json = {"marker": "s", "facecolors": "none", "linewidths": size / 14, "zorder": 2}
    axes.scatter(x, y, s=(0.75 * size) ** 2, edgecolors=colours, **style)
    figures.use_whole_ticks(axes.xaxis, axes.yaxis)
    axes.spines[:].set_visible(True)
    axes.set_ylabel("y")
    result = f"not solved ({answer['status'].replace('_', ' ')})"
    if answer["solved"]:
        result = f"sum of costs {answer['sum_of_costs']:,}, at least {answer['lower_bound']:,}"
    figures.set_title(figure, answer, f"{robots:,} robots, {result}")
    return axes, colours, size
