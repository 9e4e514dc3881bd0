"""Plots an answer: all the paths of a plan, the traffic of a stream, or a film of either."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.core.types import Json
from zoo.files import figures
from zoo.problems.pathfinding.instances import Scenario, Stream

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_FRAMES, _FILMED_STEPS, _MOST_ARROWS = 240, 80, 10_000


def summarize(answer: Json) -> str:
    if "throughput" in answer:
        result = f"{answer['throughput']:.2f} goals a step, longest wait {answer['longest_wait']:,}"
    elif answer["solved"]:
        result = f"sum of costs {answer['sum_of_costs']:,}, lower bound {answer['lower_bound']:,}"
    else:
        result = f"not solved ({answer['status'].replace('_', ' ')})"
    return f"{len(answer['paths']):,} robots, {result}"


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


def draw_traffic(stream: Stream, answer: Json, figure: "Figure") -> None:
    """Draws how often robots drive through each cell and which way, and how often they wait."""
    from matplotlib import colormaps

    (height, width), paths = stream.free.shape, np.array(answer["paths"])
    cells = np.ravel(paths[:, :-1] @ [1, width])
    right, down = np.diff(paths, axis=1).reshape(-1, 2).T

    def per_step(amounts: np.ndarray) -> np.ndarray:
        totals = np.bincount(cells, amounts, stream.free.size).reshape(height, width)
        return np.ma.masked_array(totals / stream.steps, ~stream.free)

    is_wide = width > 1.4 * height
    inches = min(8 / width, 4.5 / height) if is_wide else min(5 / width, 6 / height)
    rows, columns = (2, 1) if is_wide else (1, 2)
    figure.set_size_inches(
        max(columns * (width * inches + 1.4), 7), rows * (height * inches + 0.8) + 0.4
    )
    driving, waiting = figure.subplots(rows, columns)
    is_wait = (right == 0) & (down == 0)
    panels = (driving, ~is_wait, "Blues", "Driving"), (waiting, is_wait, "Reds", "Waiting")
    for axes, counted, colours, title in panels:
        shares, palette = per_step(counted), colormaps[colours].with_extremes(bad="0.3")
        image = axes.imshow(
            shares, palette, vmin=0, vmax=max(shares.max(), 0.1), interpolation="nearest"
        )
        figure.colorbar(image, label="share of the steps", shrink=0.8)
        _label(axes)
        axes.set_title(title, fontsize=10)
    if stream.free.size <= _MOST_ARROWS:
        flow = per_step(right), per_step(down)
        scale = 1.1 * max(np.hypot(*flow).max(), 1e-9)
        style: Json = {"units": "xy", "width": 0.1, "pivot": "middle", "minlength": 0}
        driving.quiver(
            *flow, angles="xy", scale_units="xy", scale=scale, color="darkorange", **style
        )
    figures.set_title(figure, answer, summarize(answer))


def animate(scenario: Scenario | Stream, answer: Json, figure: "Figure") -> Iterator[None]:
    """Draws each frame and then yields. A short plan gets interpolated frames between steps.

    The film of a stream shows its last steps, by when traffic has settled.
    """
    axes, colours, size = _draw_map(scenario, answer, figure)
    paths = np.array(answer["paths"], float)
    last = paths.shape[1] - 1
    first = max(last - _FILMED_STEPS, 0) if isinstance(scenario, Stream) else 0
    robots = axes.scatter(
        paths[:, 0, 0], paths[:, 0, 1], s=(0.65 * size) ** 2, c=colours, linewidths=0, zorder=3
    )
    for time in np.linspace(first, last, min(3 * (last - first) + 1, _MOST_FRAMES)):
        step, share = int(time), time % 1
        robots.set_offsets((1 - share) * paths[:, step] + share * paths[:, min(step + 1, last)])
        axes.set_xlabel(f"step {step} of {last}")
        yield


def _draw_map(
    scenario: Scenario | Stream, answer: Json, figure: "Figure"
) -> tuple["Axes", list[Any], float]:
    """Draws the map and goals. Returns the axes, robot colours and rough cell size in points."""
    (height, width), robots = scenario.free.shape, len(scenario.starts)
    cell_inches = min(8.2 / width, 6 / height, 0.8)
    figure.set_size_inches(max(width * cell_inches + 0.8, 6), height * cell_inches + 1)
    axes, colours, size = figure.subplots(), figures.colours(robots), 72 * cell_inches
    axes.imshow(
        np.where(scenario.free, 1, 0.3), cmap="gray", vmin=0, vmax=1, interpolation="nearest"
    )
    if isinstance(scenario, Scenario):
        x, y = scenario.points(scenario.goals).T
        style: Json = {"marker": "s", "facecolors": "none", "linewidths": size / 14, "zorder": 2}
        axes.scatter(x, y, s=(0.75 * size) ** 2, edgecolors=colours, **style)
    _label(axes)
    figures.set_title(figure, answer, summarize(answer))
    return axes, colours, size


def _label(axes: "Axes") -> None:
    figures.use_whole_ticks(axes.xaxis, axes.yaxis)
    axes.spines[:].set_visible(True)
    axes.set(xlabel="x", ylabel="y")
