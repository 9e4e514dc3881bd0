"""Construction heuristics. Any tie that a rule leaves open goes to the lowest index."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from zoo.problems.routing.instances.constraints import SLACK
from zoo.problems.routing.instances.missions import NO_ROAD, Mission, Routes
from zoo.problems.routing.solution.answers import rank
from zoo.problems.routing.solution.bounds import RoundTrips
from zoo.problems.routing.solvers import insertion as kernels
from zoo.problems.routing.solvers.insertion import QUOTE_COLUMNS, Prices
from zoo.problems.routing.solvers.plans import DEMAND, ROOM, STOPS, Plan, Tables, longest

_FIRST = 1e9
"""A price so high that other costs only break ties."""
_NO_TASKS = np.zeros(0, np.int32)


def nearest(mission: Mission) -> Routes:
    """Builds routes by nearest neighbour: the vehicle with the least time takes the next task.

    That is the task that it can begin soonest, of those that it can serve and still finish in time.
    If vehicles tie, as they all do at first, the one that would begin soonest goes.
    """
    (tasks, vehicles), limits, speeds = mission.size, mission.limits, mission.speeds
    routes: list[list[int]] = [[] for _ in range(vehicles)]
    at, times, taken = tasks + np.arange(vehicles), limits.available.copy(), np.zeros(tasks, bool)
    room, back = SLACK * limits.capacity, mission.legs[:tasks, -vehicles:].T / speeds[:, None]
    last_start = np.minimum(
        SLACK * limits.closes, SLACK * limits.deadline[:, None] - back - limits.service
    )
    can_serve = limits.can_serve & (mission.legs[:tasks, -vehicles:].T < NO_ROAD)
    while not taken.all() and np.isfinite(times.min()):
        tied = np.flatnonzero(times == times.min())
        ways = mission.legs[at[tied], :tasks]
        starts = np.maximum(times[tied, None] + ways / speeds[tied, None], limits.opens)
        fits = can_serve[tied] & (ways < NO_ROAD) & (limits.demand <= room[tied, None])
        starts[taken | ~fits | (starts > last_start[tied])] = np.inf
        soonest = np.lexsort((-speeds[tied], starts.min(axis=1)))[0]
        vehicle, task = tied[soonest], int(starts[soonest].argmin())
        times[vehicle] = starts[soonest, task] + limits.service[task]
        if np.isfinite(times[vehicle]):
            routes[vehicle].append(task)
            at[vehicle], taken[task] = task, True
            room[vehicle] -= limits.demand[task]
    return routes


def insertion(mission: Mission) -> Routes:
    """Inserts the tasks in decreasing order of their distance from the nearest start."""
    return _insert(mission, np.argsort(-mission.remoteness, kind="stable").tolist())


def farthest(mission: Mission) -> Routes:
    """Applies farthest insertion: each task is the farthest from all starts and earlier tasks."""
    return _insert(mission, list(_farthest_first(mission)))


def _farthest_first(mission: Mission) -> Iterator[int]:
    gap = mission.remoteness
    for _ in range(len(gap)):
        yield (task := int(gap.argmax()))
        np.minimum(gap, mission.legs[task, : len(gap)], out=gap)
        gap[task] = -1


def _insert(mission: Mission, order: Sequence[int]) -> Routes:
    """Inserts each task where the objective grows least, or else where it adds the least travel.

    The second way is tried for the least distance, and whenever the first leaves out a task that
    could be served, since balancing the routes wastes time and room. The better plan is kept.
    """
    tables, reach = Tables.of(mission), RoundTrips(mission).reach
    fee = float(mission.objective.vehicle_cost)
    if mission.objective.by_distance:
        plain = Prices(by_time=False, vehicle=fee)
        first = _fill(tables, order, plain._replace(room=1.0))
    else:
        # Until some route is as long as the hardest task's must be, there is nothing to balance.
        target = reach[np.isfinite(reach)].max(initial=mission.origin) - mission.origin
        plain = Prices(by_time=True, vehicle=fee)
        first = _fill(tables, order, Prices(True, target, _FIRST, vehicle=_FIRST * fee))
        if sum(map(len, first)) >= np.isfinite(reach).sum():
            return first
    return min(first, _fill(tables, order, plain), key=lambda routes: rank(mission, routes))


def _fill(tables: Tables, order: Sequence[int], prices: Prices) -> Routes:
    """If room has a price, new routes are seeded for as long as the loads need more vehicles."""
    plan, quotes = (
        Plan.of(tables, [[]] * len(tables.twin)),
        np.zeros((len(tables.twin), len(QUOTE_COLUMNS))),
    )
    loads_left, latest = np.cumsum(tables.nodes[order[::-1], DEMAND])[::-1], longest(plan)
    for task, load in zip(order, loads_left, strict=True):
        seeds = prices.room and load > plan.routes[plan.routes[:, STOPS] > 0, ROOM].sum()
        prices = prices._replace(target=max(prices.target, latest), seeds=bool(seeds))
        latest = kernels.insert(tables, plan, task, prices, _NO_TASKS, quotes)
    return plan.read(tables)


RULES: dict[str, Callable[[Mission], Routes]] = {
    rule.__name__: rule for rule in (nearest, insertion, farthest)
}
