"""What no plan can beat: the tasks that nobody can serve, and a bound on the objective."""

import numpy as np

from zoo.problems.routing.distances import EUCLIDEAN, EUCLIDEAN_3D, GREAT_CIRCLE
from zoo.problems.routing.instances.constraints import SLACK
from zoo.problems.routing.instances.missions import NO_ROAD, Mission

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
        limits, ways = mission.limits, ways or _direct_ways(mission)
        there, back = (way / mission.speeds[:, None] for way in ways)
        self.arrival = limits.available[:, None] + there
        self.finish = np.maximum(self.arrival, limits.opens) + limits.service + back
        self.checks = {
            "road": np.maximum(*ways) < NO_ROAD,
            "skills": limits.can_serve,
            "capacity": limits.demand <= SLACK * limits.capacity[:, None],
            "window": self.arrival <= SLACK * limits.closes,
            "max_time": self.finish <= SLACK * limits.deadline[:, None],
        }
        """Whether each route keeps to each kind of constraint."""
        is_feasible = np.logical_and.reduce(list(self.checks.values()))
        self.reach: np.ndarray = np.where(is_feasible, self.finish, np.inf).min(axis=0)
        """The soonest finish of a feasible route for each task, or infinity if there is none."""
        self.length: np.ndarray = np.where(is_feasible, np.add(*ways), np.inf).min(axis=0)
        """Likewise, the length of the shortest such route."""


class Bounds:
    """Lower bounds on the objective, which depend on how many tasks may stay unserved."""

    def __init__(self, mission: Mission):
        tasks, limits, speeds = len(mission.tasks), mission.limits, mission.speeds
        (there, back), direct = _direct_ways(mission), mission.direct
        onward, backward = mission.legs[:tasks, :tasks], mission.legs_back[:tasks, :tasks]
        if mission.places.metric not in _KEEP_THE_TRIANGLE_INEQUALITY:
            there, back = _shortest_ways(onward, there), _shortest_ways(backward, back)
            direct = np.minimum(direct, (there + back).min(axis=1, initial=np.inf))
        self.trips = RoundTrips(mission, (there, back))
        """The routes with one task, along the shortest paths."""
        is_possible = np.isfinite(self.trips.reach)
        self.impossible = tasks - int(is_possible.sum())
        """The number of tasks that no plan can serve."""
        demand, largest_first = limits.demand[is_possible], -np.sort(-SLACK * limits.capacity)
        self.vehicles = int(np.cumsum(largest_first).searchsorted(demand.sum()) + is_possible.any())
        """The fewest vehicles that can carry the loads of all other tasks."""
        self._fee = mission.objective.vehicle_cost
        tree = _spanning_length(onward, backward, mission.remoteness, is_possible)
        if mission.objective.by_distance:
            # A route is at least as long as its tasks' round trips, weighted by their loads.
            hauls = self.trips.length[is_possible] @ demand / (largest_first[0] or 1)
            self._singles, self._idle, self._work = (
                self.trips.length,
                direct.sum(),
                max(tree, hauls),
            )
            return
        # Time that is not spent driving counts as the distance that could have been driven in it.
        work, order = (
            tree + limits.service[is_possible].sum() * speeds.min(),
            limits.available.argsort(),
        )
        shared = (work + np.cumsum((limits.available * speeds)[order])) / np.cumsum(speeds[order])
        self._singles, self._work = self.trips.reach, shared.min()
        self._idle = (limits.available + direct / speeds)[direct > 0].max(initial=0)

    def cost(self, unserved: int) -> float:
        """Returns a bound for every plan that leaves at most this many tasks unserved."""
        bound = max(self._idle, np.sort(self._singles)[::-1][unserved:].max(initial=0))
        if unserved > self.impossible:
            return float(bound + self._fee * (unserved < len(self._singles)))
        return float(max(bound, self._work) + self._fee * self.vehicles)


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
