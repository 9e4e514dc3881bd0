"""Plots an answer: the routes on a map, and each vehicle's time."""

from typing import TYPE_CHECKING

import numpy as np

from zoo.core.types import Json
from zoo.files import figures
from zoo.problems.routing.distances import GREAT_CIRCLE
from zoo.problems.routing.instances import Mission

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_LABELS = 30


def draw_routes(mission: Mission, answer: Json, figure: "Figure") -> None:
    where, how_long = figure.subplots(1, 2, width_ratios=[3, 1])
    (tasks, vehicles), points = mission.size, _lay_out(mission, where)
    ids = [mission.places.ids[place] for place in mission.tasks]
    task_of, colours = {name: task for task, name in enumerate(ids)}, figures.colours(vehicles)
    for vehicle, route in enumerate(answer["routes"]):
        end = [tasks + vehicles + vehicle] if mission.has_end[vehicle] else []
        path = points[[tasks + vehicle, *(task_of[name] for name in route), *end]]
        style = {"markersize": 4 if tasks < 200 else 2, "linewidth": 1.2}
        where.plot(*path.T, marker="o", color=colours[vehicle], **style)
    ends = points[tasks + vehicles :][mission.has_end]
    where.scatter(*points[tasks:][:vehicles].T, 50, "black", marker="s", zorder=3, label="start")
    if len(ends):
        where.scatter(*ends.T, 60, "white", marker="X", edgecolors="black", zorder=3, label="end")
    for name, point in zip(ids if tasks <= _MOST_LABELS else [], points, strict=False):
        where.annotate(str(name)[:20], point, (4, 4), textcoords="offset points", fontsize=8)
    where.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)

    how_long.barh(range(vehicles), answer["times"], color=colours)
    how_long.axvline(answer["lower_bound"], color="black", linestyle="--", label="lower bound")
    how_long.set(xlabel="time", ylabel="vehicle", ylim=(vehicles - 0.5, -0.5))
    figures.use_whole_ticks(how_long.yaxis)
    how_long.legend(loc="lower left", bbox_to_anchor=(0, 1))
    figures.set_title(figure, answer, f"{tasks:,} tasks, longest time {answer['longest']:.6g}")


def _lay_out(mission: Mission, axes: "Axes") -> np.ndarray:
    """Returns a 2D point for each node, and sets the axes' labels and aspect ratio to match."""
    places = mission.places
    if places.points is None:
        axes.set(xlabel="a sketch from the matrix", xticks=[], yticks=[], aspect="equal")
        return _sketch(places.distances(mission.nodes))
    points = places.points[mission.nodes, :2]
    if places.metric not in (GREAT_CIRCLE, "GEO"):
        axes.set(xlabel="x", ylabel="y")
        axes.set_aspect("equal", "datalim")
        return points
    # Unwrap longitudes, so that a map that crosses the date line stays in one piece.
    points[:, 0] = (points[:, 0] - points[0, 0] + 180) % 360 - 180 + points[0, 0]
    axes.set(xlabel="longitude", ylabel="latitude")
    axes.set_aspect(1 / max(np.cos(np.radians(points[:, 1].mean())), 0.1), "datalim")
    return points


def _sketch(distances: np.ndarray) -> np.ndarray:
    """Returns 2D points with roughly these distances, by classical multidimensional scaling."""
    from scipy.linalg import eigh

    squares = np.square(np.nan_to_num(np.fmin(distances, distances.T), posinf=0))
    squares -= squares.mean(axis=0)
    centred = squares - squares.mean(axis=1, keepdims=True)
    sizes, directions = eigh(-centred / 2, subset_by_index=[len(centred) - 2, len(centred) - 1])
    return (directions * np.sqrt(sizes.clip(0)))[:, ::-1]
