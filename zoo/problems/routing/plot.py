"""Plots an answer: the routes on a map, and each vehicle's time or, with constraints, its day."""

from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.core.types import Json
from zoo.files import figures
from zoo.problems.routing.distances import GREAT_CIRCLE
from zoo.problems.routing.instances.missions import Mission, Routes
from zoo.problems.routing.instances.objectives import Objective

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_LABELS, _MOST_WINDOWS, _WINDOW_LANES = 30, 300, 4
_ABOVE: Json = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 3, "columnspacing": 1}


def summarize(mission: Mission, answer: Json) -> str:
    (tasks, vehicles), unserved = mission.size, len(answer["unserved"])
    left_out = f", {unserved:,} unserved" if unserved else ""
    unit = " km" if mission.places.metric == GREAT_CIRCLE else ""
    finish = (
        f"done by {mission.show(answer['longest'])}"
        if mission.in_minutes
        else f"longest time {answer['longest']:.6g}"
    )
    return (
        f"{tasks:,} tasks{left_out}, {answer['vehicles_used']} of {vehicles} vehicles used, "
        f"distance {answer['distance']:.6g}{unit}, {finish}"
    )


def draw_routes(mission: Mission, answer: Json, figure: "Figure") -> None:
    from matplotlib.ticker import MultipleLocator

    vehicles, is_timed = (
        mission.size[1],
        bool(mission.limits.stated - {"demand", "capacity", "can_serve"}),
    )
    where, when = figure.subplots(1, 2, width_ratios=[1, 1] if is_timed else [3, 1])
    task_of = {name: task for task, name in enumerate(mission.task_ids)}
    routes = [[task_of[name] for name in route] for route in answer["routes"]]
    unserved = [task_of[name] for name in answer["unserved"]]
    _draw_map(mission, routes, unserved, where)
    shown = "distances" if mission.objective.by_distance and not is_timed else "times"
    if is_timed:
        _draw_timeline(mission, routes, answer, when)
    else:
        when.barh(range(vehicles), answer[shown], color=figures.colours(vehicles))
    if mission.objective == Objective():
        when.axvline(answer["lower_bound"], color="black", linestyle="--", label="lower bound")
    if mission.in_minutes and shown == "times":
        when.xaxis.set_major_locator(MultipleLocator(60 * np.ceil(np.ptp(when.get_xlim()) / 360)))
        when.xaxis.set_major_formatter(lambda time, _: mission.show(time))
    when.set(xlabel=shown[:-1], ylabel="vehicle", ylim=(vehicles - 0.5, -0.5))
    figures.use_whole_ticks(when.yaxis)
    if when.get_legend_handles_labels()[0]:
        when.legend(**_ABOVE)
    figures.set_title(figure, answer, summarize(mission, answer))


def _draw_map(mission: Mission, routes: Routes, unserved: list[int], axes: "Axes") -> None:
    (tasks, vehicles), points = mission.size, _lay_out(mission, axes)
    style: Json = {"marker": "o", "markersize": 4 if tasks < 200 else 2, "linewidth": 1.2}
    for vehicle, (route, colour) in enumerate(zip(routes, figures.colours(vehicles), strict=True)):
        end = [tasks + vehicles + vehicle] if mission.has_end[vehicle] else []
        axes.plot(*points[[tasks + vehicle, *route, *end]].T, color=colour, **style)
    for label, chosen, marker, fill, edge in (
        ("start", points[tasks:][:vehicles], "s", "black", "black"),
        ("end", points[tasks + vehicles :][mission.has_end], "X", "white", "black"),
        ("unserved", points[unserved], "o", "none", "red"),
    ):
        if len(chosen):
            x, y = chosen.T
            axes.scatter(
                x, y, 50, facecolors=fill, edgecolors=edge, marker=marker, zorder=3, label=label
            )
    for name, point in zip(mission.task_ids if tasks <= _MOST_LABELS else [], points, strict=False):
        axes.annotate(str(name)[:20], point, (4, 4), textcoords="offset points", fontsize=8)
    axes.legend(**_ABOVE)


def _draw_timeline(mission: Mission, routes: Routes, answer: Json, axes: "Axes") -> None:
    """Draws a row for each vehicle. Above it, a dot on each window shows when service begins."""
    limits, colours = mission.limits, np.array(figures.colours(len(routes)))
    stops = np.array([task for route in routes for task in route], int)
    row = np.repeat(range(len(routes)), [len(route) for route in routes])
    arrival, start, departure = (
        np.concatenate(answer[key]) for key in ("arrivals", "starts", "departures")
    )

    def blocks(first: np.ndarray, last: np.ndarray, **style: Any) -> None:
        if (shown := last > first).any():
            style.setdefault("color", colours[row[shown]])
            axes.barh(row[shown] + 0.2, (last - first)[shown], 0.36, first[shown], **style)

    days = np.arange(len(routes)) + 0.2, answer["leaves"], answer["times"]
    axes.hlines(*days, colours.tolist(), linewidth=1.2, label="travel", zorder=0.5)
    blocks(arrival, start, color="lightgrey", label="wait")
    blocks(start, departure, label="service")
    opens, closes = limits.opens[stops], limits.closes[stops]
    has_window = (opens > 0) | np.isfinite(closes)
    if 0 < has_window.sum() <= _MOST_WINDOWS:
        lane = row[has_window] - 0.42 + 0.11 * (np.arange(has_window.sum()) % _WINDOW_LANES)
        ends = (
            opens[has_window].clip(min(answer["leaves"])),
            closes[has_window].clip(max=1.05 * answer["longest"]),
        )
        axes.hlines(lane, *ends, "dimgrey", linewidth=0.7, label="window")
        axes.scatter(start[has_window], lane, 4, "black", linewidths=0)
    axes.use_sticky_edges = False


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
