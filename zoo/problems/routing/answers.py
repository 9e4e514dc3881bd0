"""From routes to an answer: checked, timed in float64, and set beside a lower bound."""

import numpy as np

from zoo.core.types import Json
from zoo.errors import ZooError
from zoo.problems.routing.distances import EUCLIDEAN, GREAT_CIRCLE
from zoo.problems.routing.instances import Mission, Routes

TOLERANCE = 1e-9
"""Times this close, relatively, differ by rounding alone."""
_KEEP_THE_TRIANGLE_INEQUALITY = (EUCLIDEAN, GREAT_CIRCLE, "CEIL_2D", "ATT")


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
    work = _spanning_length(legs[:tasks, :tasks], there.min(axis=0)) / mission.speeds.sum()
    if mission.places.metric not in _KEEP_THE_TRIANGLE_INEQUALITY:
        there = _shortest_ways(legs[:tasks, :tasks], there)
        back = _shortest_ways(legs[:tasks, :tasks].T, back)
        direct = np.minimum(direct, (there + back).min(axis=1, initial=np.inf))
    reach = ((there + back) / mission.speeds[:, None]).min(axis=0).max(initial=0)
    return float(max(reach, work, (direct / mission.speeds).max()))


def _spanning_length(between: np.ndarray, from_starts: np.ndarray) -> float:
    """Prim's tree, with the starts as one node. Routes less their last legs are such a tree."""
    gap, joined, total = from_starts.copy(), np.zeros(len(between), bool), 0.0
    for _ in range(len(between)):
        task = gap.argmin()
        total, joined[task] = total + gap[task], True
        gap = np.where(joined, np.inf, np.minimum(gap, np.minimum(between[task], between[:, task])))
    return total


def _shortest_ways(between: np.ndarray, first_legs: np.ndarray) -> np.ndarray:
    """Dijkstra from each row of `first_legs` at once, since a way through others may be shorter."""
    ways, sources = np.unique(first_legs, axis=0, return_inverse=True)
    settled, rows = np.zeros(ways.shape, bool), np.arange(len(ways))
    for _ in range(len(between)):
        task = np.where(settled, np.inf, ways).argmin(axis=1)
        settled[rows, task] = True
        np.minimum(ways, ways[rows, task, None] + between[task], out=ways)
    return ways[sources]
