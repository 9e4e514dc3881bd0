"""Turns routes into an answer: checks them, times them in float64, and adds a lower bound."""

import numpy as np

from zoo.core.types import Json
from zoo.errors import ZooError
from zoo.problems.routing.distances import EUCLIDEAN, EUCLIDEAN_3D, GREAT_CIRCLE
from zoo.problems.routing.instances import Mission, Routes

TOLERANCE = 1e-9
"""Times within this relative tolerance differ only by rounding, and count as equal."""
_KEEP_THE_TRIANGLE_INEQUALITY = (EUCLIDEAN, EUCLIDEAN_3D, GREAT_CIRCLE, "CEIL_2D", "CEIL_3D", "ATT")
_MAX_DIJKSTRA_WORK = 30_000_000
"""The limit on the number of distinct starts (or ends) times the squared number of tasks."""


def describe(mission: Mission, routes: Routes, bound: float | None = None) -> Json:
    if sorted(task for route in routes for task in route) != list(range(len(mission.tasks))):
        raise ZooError("The routes do not visit each task exactly once.")
    times, bound = durations(mission, routes), lower_bound(mission) if bound is None else bound
    longest = float(times.max())
    return {
        "routes": [[mission.places.ids[mission.tasks[task]] for task in r] for r in routes],
        "longest": longest,
        "lower_bound": min(bound, longest),
        "optimal": longest <= bound * (1 + TOLERANCE),
        "times": times.tolist(),
        "metric": mission.places.metric,
        **({"ignored": list(mission.places.ignored)} if mission.places.ignored else {}),
    }


def durations(mission: Mission, routes: Routes) -> np.ndarray:
    """Returns each vehicle's time from start to end. An unused vehicle still travels to its end."""
    tasks, vehicles = mission.size
    paths = ([tasks + v, *route, tasks + vehicles + v] for v, route in enumerate(routes))
    return np.array([mission.legs[path[:-1], path[1:]].sum() for path in paths]) / mission.speeds


def lower_bound(mission: Mission) -> float:
    """Returns a lower bound on the longest route's time.

    It is the largest of three bounds: the time to visit the hardest task alone, the time for any
    vehicle to reach its end, and a minimum spanning tree's length divided by the fleet's total
    speed.
    """
    (tasks, vehicles), legs = mission.size, mission.legs
    starts, ends = slice(tasks, tasks + vehicles), slice(tasks + vehicles, None)
    there, back, direct = legs[starts, :tasks], legs[:tasks, ends].T, legs[starts, ends].diagonal()
    onward, backward = legs[:tasks, :tasks], mission.legs_back[:tasks, :tasks]
    work = _spanning_length(onward, backward, there.min(axis=0)) / mission.speeds.sum()
    if mission.places.metric not in _KEEP_THE_TRIANGLE_INEQUALITY:
        there, back = _shortest_ways(onward, there), _shortest_ways(backward, back)
        direct = np.minimum(direct, (there + back).min(axis=1, initial=np.inf))
    reach = ((there + back) / mission.speeds[:, None]).min(axis=0).max(initial=0)
    return float(max(reach, work, (direct / mission.speeds).max()))


def _spanning_length(onward: np.ndarray, backward: np.ndarray, from_starts: np.ndarray) -> float:
    """Returns the length of a minimum spanning tree (Prim), with all starts merged into one node.

    Routes without their last legs form such a spanning tree, so they cannot be shorter.
    """
    gap, joined, total = from_starts.copy(), np.zeros(len(onward)), 0.0
    for _ in range(len(onward)):
        task = (gap + joined).argmin()
        total, joined[task] = total + gap[task], np.inf
        np.minimum(gap, onward[task], out=gap)
        np.minimum(gap, backward[task], out=gap)
    return total


def _shortest_ways(between: np.ndarray, first_legs: np.ndarray) -> np.ndarray:
    """Runs Dijkstra from every row of `first_legs`, since an indirect path may be shorter.

    If that would take too long, every row gets the distances from the nearest source, which are
    still lower bounds.
    """
    distinct: dict[bytes, int] = {}
    sources = [distinct.setdefault(row.tobytes(), len(distinct)) for row in first_legs]
    ways = first_legs[np.unique(sources, return_index=True)[1]]
    if len(ways) * between.size > _MAX_DIJKSTRA_WORK:
        ways, sources = ways.min(axis=0, keepdims=True), [0] * len(sources)
    settled, rows = np.zeros(ways.shape), np.arange(len(ways))
    for _ in range(len(between)):
        task = (ways + settled).argmin(axis=1)
        settled[rows, task] = np.inf
        np.minimum(ways, ways[rows, task, None] + between[task], out=ways)
    return ways[sources]
