"""From routes to an answer: checked, timed in float64, and set beside a lower bound."""

import numpy as np

from zoo.core.types import Json
from zoo.errors import ZooError
from zoo.problems.routing.distances import EUCLIDEAN, EUCLIDEAN_3D, GREAT_CIRCLE
from zoo.problems.routing.instances import Mission, Routes

TOLERANCE = 1e-9
"""Times this close, relatively, differ by rounding alone."""
_KEEP_THE_TRIANGLE_INEQUALITY = (EUCLIDEAN, EUCLIDEAN_3D, GREAT_CIRCLE, "CEIL_2D", "CEIL_3D", "ATT")
_MAX_DIJKSTRA_WORK = 30_000_000
"""Of distinct starts, or ends, times the square of the tasks."""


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
    """Each vehicle's time from its start to its end, which an unused one must reach too."""
    tasks, vehicles = mission.size
    paths = ([tasks + v, *route, tasks + vehicles + v] for v, route in enumerate(routes))
    return np.array([mission.legs[path[:-1], path[1:]].sum() for path in paths]) / mission.speeds


def lower_bound(mission: Mission) -> float:
    """The most that one task, one vehicle's way to its end, or all the work together must take."""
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
    """Prim's tree, with the starts as one node. Routes less their last legs are such a tree."""
    gap, joined, total = from_starts.copy(), np.zeros(len(onward)), 0.0
    for _ in range(len(onward)):
        task = (gap + joined).argmin()
        total, joined[task] = total + gap[task], np.inf
        np.minimum(gap, onward[task], out=gap)
        np.minimum(gap, backward[task], out=gap)
    return total


def _shortest_ways(between: np.ndarray, first_legs: np.ndarray) -> np.ndarray:
    """Dijkstra from each row of `first_legs` at once, since a way through others may be shorter.

    Where that would take too long, all rows get the way from the nearest, which is no longer.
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
