"""Plots an answer: all the paths of a plan, the traffic of a stream, or a film of either."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from zoo.core.types import Json
from zoo.files import figures
from zoo.problems.pathfinding.instances import MOVES, Scenario, Stream

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FILMED_STEPS = 80
_MOST_FRAMES, _MOST_ARROWS = 240, 10_000


class Footage(NamedTuple):
    """A robot that is absent has NaN for its position, and one without a goal for its goal."""

    paths: np.ndarray
    """Each robot's x and y at each step; `[A, T, 2]`, like `goals`."""
    goals: np.ndarray
    headings: np.ndarray | None
    first_step: int = 0


def summarize(answer: Json) -> str:
    if "throughput" in answer:
        result = f"{answer['throughput']:.2f} tasks a step, longest wait {answer['longest_wait']:,}"
    elif answer["solved"]:
        result = f"sum of costs {answer['sum_of_costs']:,}, lower bound {answer['lower_bound']:,}"
    else:
        result = f"not solved ({answer['status'].replace('_', ' ')})"
    return f"{len(answer['paths']):,} robots, {result}"


def draw_paths(scenario: Scenario, answer: Json, figure: "Figure") -> None:
    from matplotlib.collections import LineCollection

    paths = np.array(answer["paths"], float)
    axes, colours, size = _draw_map(scenario.free, len(paths), figure)
    _draw_goals(axes, scenario.points(scenario.goals), colours, size)
    figures.set_title(figure, answer, summarize(answer))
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


def animate(fleet: Scenario | Stream, answer: Json, figure: "Figure") -> Iterator[None]:
    """The film of a stream shows its last steps, by when traffic has settled."""
    paths = np.array(answer["paths"], float)
    if isinstance(fleet, Stream):
        first, goals = max(fleet.steps - FILMED_STEPS, 0), _goals_at_each_step(answer)
    else:
        first, goals = 0, np.broadcast_to(fleet.points(fleet.goals)[:, None], paths.shape)
    headings = np.array(answer["headings"])[:, first:] if fleet.turning else None
    figures.set_title(figure, answer, summarize(answer))
    return film(fleet.free, Footage(paths[:, first:], goals[:, first:], headings, first), figure)


def film(free: np.ndarray, footage: Footage, figure: "Figure") -> Iterator[None]:
    """Draws each frame and then yields. A short film gets frames between its steps."""
    paths, goals, headings, first = footage
    (axes, colours, size), last = _draw_map(free, len(paths), figure), paths.shape[1] - 1
    origins = np.zeros((len(paths), 2))
    squares = _draw_goals(axes, origins, colours, size)
    robots = axes.scatter(origins[:, 0], origins[:, 1], (0.65 * size) ** 2, colours, lw=0, zorder=3)
    noses = axes.scatter([], [], (0.25 * size) ** 2, "black", lw=0, zorder=4)
    legend = "a square is a goal" + ("" if headings is None else ", and a dot a robot's front")
    for time in np.linspace(0, last, min(3 * last + 1, _MOST_FRAMES)):
        step, share = int(time), time % 1
        both, shares = [step, min(step + 1, last)], np.array([1 - share, share])
        centres = shares @ paths[:, both]
        centres = np.where(np.isnan(centres), paths[:, step], centres)  # It is about to leave.
        robots.set_offsets(centres)
        squares.set_offsets(goals[:, step])
        if headings is not None:
            ahead = shares @ MOVES[headings[:, both] + 1, ::-1]
            lengths = np.maximum(np.linalg.norm(ahead, axis=1, keepdims=True), 0.1)
            noses.set_offsets(centres + 0.25 * ahead / lengths)
        axes.set_xlabel(f"step {first + step} of {first + last}; {legend}")
        yield


def _goals_at_each_step(answer: Json) -> np.ndarray:
    errands: dict[int, list[Any]] = {task["task"]: task["errands"] for task in answer["tasks"]} | {
        -1: []
    }
    changes = [
        (step, 1, robot, task, 0)
        for robot, schedule in enumerate(answer["schedule"])
        for step, task in schedule
    ]
    changes += [(step, 0, robot, task, done) for step, robot, task, done in answer["events"]]
    goals = np.empty(np.shape(answer["paths"]))
    for step, _, robot, task, done in sorted(changes):
        goals[robot, step:] = errands[task][done] if done < len(errands[task]) else np.nan
    return goals


def _draw_map(free: np.ndarray, robots: int, figure: "Figure") -> tuple["Axes", list[Any], float]:
    """Returns the axes, the robots' colours and the rough size of a cell in points."""
    height, width = free.shape
    cell_inches = min(8.2 / width, 6 / height, 0.8)
    figure.set_size_inches(max(width * cell_inches + 0.8, 6), height * cell_inches + 1)
    axes = figure.subplots()
    axes.imshow(np.where(free, 1, 0.3), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    _label(axes)
    return axes, figures.colours(robots), 72 * cell_inches


def _draw_goals(axes: "Axes", goals: np.ndarray, colours: list[Any], size: float) -> Any:
    style: Json = {"marker": "s", "facecolors": "none", "linewidths": size / 14, "zorder": 2}
    return axes.scatter(goals[:, 0], goals[:, 1], (0.75 * size) ** 2, edgecolors=colours, **style)


def _label(axes: "Axes") -> None:
    figures.use_whole_ticks(axes.xaxis, axes.yaxis)
    axes.spines[:].set_visible(True)
    axes.set(xlabel="x", ylabel="y")
