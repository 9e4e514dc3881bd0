"""What no plan can beat: the tasks that nobody can serve, and a bound on the latest finish."""

import dataclasses

import numpy as np

from zoo.problems.routing.distances import EUCLIDEAN, EUCLIDEAN_3D, GREAT_CIRCLE
from zoo.problems.routing.instances.constraints import SLACK
from zoo.problems.routing.instances.missions import Mission

_KEEP_THE_TRIANGLE_INEQUALITY = (EUCLIDEAN, EUCLIDEAN_3D, GREAT_CIRCLE, "CEIL_2D", "CEIL_3D", "ATT")
_MAX_DIJKSTRA_WORK = 30_000_000
"""The limit on the number of distinct starts (or ends) times the squared number of tasks."""


class RoundTrips:
    """The route of each vehicle (row) that serves only one task (column).

    Args:
        mission: The mission.
        ways: The distances to the task and on to the end. By default they are the direct legs.
    """

    def __init__(self, mission: Mission, ways: tuple[np.ndarray, np.ndarray] | None = None):
        limits = mission.limits
        there, back = (way / mission.speeds[:, None] for way in ways or _direct_ways(mission))
        self.arrival = limits.available[:, None] + there
        self.finish = np.maximum(self.arrival, limits.opens) + limits.service + back
        self.checks = {
            "skills": limits.can_serve,
            "capacity": limits.demand <= SLACK * limits.capacity[:, None],
            "window": self.arrival <= SLACK * limits.closes,
            "max_time": self.finish <= SLACK * limits.deadline[:, None],
        }
        """Whether each route keeps to each kind of constraint."""
        is_feasible = np.logical_and.reduce(list(self.checks.values()))
        self.reach: np.ndarray = np.where(is_feasible, self.finish, np.inf).min(axis=0)
        """The soonest finish of a feasible route for each task, or infinity if there is none."""


@dataclasses.dataclass(frozen=True)
class Bounds:
    """Lower bounds on the latest finish, which depend on how many tasks may stay unserved."""

    trips: RoundTrips
    """The routes with one task, along the shortest paths."""
    direct: float
    """The time by which all vehicles can reach their ends, without any task."""
    work: float
    """The time that the fleet needs for a minimum spanning tree and all the service."""

    @classmethod
    def of(cls, mission: Mission) -> "Bounds":
        tasks, limits, speeds = len(mission.tasks), mission.limits, mission.speeds
        (there, back), direct = _direct_ways(mission), mission.direct
        onward, backward = mission.legs[:tasks, :tasks], mission.legs_back[:tasks, :tasks]
        if mission.places.metric not in _KEEP_THE_TRIANGLE_INEQUALITY:
            there, back = _shortest_ways(onward, there), _shortest_ways(backward, back)
            direct = np.minimum(direct, (there + back).min(axis=1, initial=np.inf))
        trips = RoundTrips(mission, (there, back))
        is_possible = np.isfinite(trips.reach)
        length = _spanning_length(onward, backward, mission.remoteness, is_possible)
        # Time that is not spent driving counts as the distance that could have been driven in it.
        length += limits.available @ speeds + limits.service[is_possible].sum() * speeds.min()
        soonest = (limits.available + direct / speeds).max()
        return cls(trips, float(soonest), float(length / speeds.sum()))

    @property
    def impossible(self) -> int:
        """The number of tasks that no plan can serve."""
        return int(np.isinf(self.trips.reach).sum())

    def longest(self, unserved: int) -> float:
        """Returns a bound for every plan that leaves at most this many tasks unserved."""
        work = self.work if unserved == self.impossible else 0.0
        reach = np.sort(self.trips.reach)[::-1][unserved:].max(initial=0)
        return float(max(reach, self.direct, work))


def _direct_ways(mission: Mission) -> tuple[np.ndarray, np.ndarray]:
    tasks, vehicles = mission.size
    return mission.legs[tasks:-vehicles, :tasks], mission.legs[:tasks, -vehicles:].T


def _spanning_length(
    onward: np.ndarray, backward: np.ndarray, from_starts: np.ndarray, is_included: np.ndarray
) -> float:
    """Returns the length of a minimum spanning tree (Prim), with all starts merged into one node.

    Routes without their last legs form such a spanning tree, so they cannot be shorter.
    """
    gap, joined, total = from_starts.copy(), np.where(is_included, 0, np.inf), 0.0
    for _ in range(is_included.sum()):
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
