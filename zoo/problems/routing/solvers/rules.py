"""Construction heuristics. Any tie that a rule leaves open goes to the lowest index."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from zoo.problems.routing.instances.constraints import SLACK
from zoo.problems.routing.instances.missions import Mission, Routes
from zoo.problems.routing.solution.answers import rank
from zoo.problems.routing.solution.bounds import RoundTrips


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
    while not taken.all() and np.isfinite(times.min()):
        tied = np.flatnonzero(times == times.min())
        ways = mission.legs[at[tied], :tasks] / speeds[tied, None]
        starts = np.maximum(times[tied, None] + ways, limits.opens)
        fits = limits.can_serve[tied] & (limits.demand <= room[tied, None])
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
    return _insert(mission, np.argsort(-mission.remoteness, kind="stable"))


def farthest(mission: Mission) -> Routes:
    """Applies farthest insertion: each task is the farthest from all starts and earlier tasks."""
    return _insert(mission, list(_farthest_first(mission)))


def _farthest_first(mission: Mission) -> Iterator[int]:
    gap = mission.remoteness
    for _ in range(len(gap)):
        yield (task := int(gap.argmax()))
        np.minimum(gap, mission.legs[task, : len(gap)], out=gap)
        gap[task] = -1


def _insert(mission: Mission, order: Iterable[int]) -> Routes:
    """Inserts each task where the latest finish grows least, breaking ties by the added travel.

    Balancing the routes wastes time and room. So if it leaves out a task that could be served, the
    rule starts again with the added travel alone, and keeps the better plan.
    """
    if mission.constraints is None:
        return _Draft(mission).fill(order, 0.0)
    reach = RoundTrips(mission).reach
    # Until some route is as long as the hardest task's must be, there is nothing to balance.
    balanced = _Draft(mission).fill(order, reach[np.isfinite(reach)].max(initial=0))
    if sum(map(len, balanced)) >= np.isfinite(reach).sum():
        return balanced
    return min(balanced, _Draft(mission).fill(order, np.inf), key=lambda x: rank(mission, x))


class _Draft:
    """Routes under construction. Each column is one leg, and each route's legs stand together."""

    def __init__(self, mission: Mission):
        self._mission, (tasks, vehicles) = mission, mission.size
        self._count, self._starts = vehicles, tasks + np.arange(vehicles)
        self._links = np.zeros((3, tasks + vehicles), np.intp)
        """Each leg's vehicle, origin and target."""
        self._links[:, :vehicles] = self._starts - tasks, self._starts, self._starts + vehicles
        self._measures = np.zeros((2 if mission.constraints is None else 5, tasks + vehicles))
        """Each leg's length and speed. Under constraints, also the departure from its origin, the
        latest arrival at its target, and the travel and service that remain after that arrival."""
        self._measures[:2, :vehicles] = mission.direct, mission.speeds
        self._times, self._room = mission.direct / mission.speeds, SLACK * mission.limits.capacity
        for vehicle in range(vehicles if mission.constraints else 0):
            self._schedule(vehicle)

    def fill(self, order: Iterable[int], allowed: float) -> Routes:
        """Inserts the tasks that fit. A route may grow to the time `allowed` at no cost."""
        mission, (tasks, vehicles) = self._mission, self._mission.size
        to_task = np.zeros(tasks + vehicles)
        for task in order:
            owner, origin, target = self._links[:, : self._count]
            length, speed = self._measures[:2, : self._count]
            to_task[:tasks] = mission.legs_back[task, :tasks]
            to_task[tasks:] = mission.legs[self._starts, task]
            into, onward = to_task.take(origin), mission.legs[task].take(target)
            added = (into + onward - length) / speed
            if mission.constraints is None:
                finish = self._times.take(owner) + added
            else:
                finish = self._finish(task, into / speed, onward / speed)
            if np.isfinite(soonest := finish.min()):
                is_cheap = finish <= min(max(soonest, self._times.max(), allowed), 1e300)
                leg = int(np.where(is_cheap, added, np.inf).argmin())
                self._times[owner[leg]] = finish[leg]
                self._split(leg, task, into[leg], onward[leg])
        owner, origin, _ = self._links[:, : self._count]
        return [origin[owner == vehicle][1:].tolist() for vehicle in range(vehicles)]

    def _finish(self, task: int, into: np.ndarray, onward: np.ndarray) -> np.ndarray:
        """Returns when each leg's vehicle would finish with the task in it, or else infinity."""
        limits, owner = self._mission.limits, self._links[0, : self._count]
        departure, latest, rest = self._measures[2:, : self._count]
        start = np.maximum(departure + into, limits.opens[task])
        arrival = start + limits.service[task] + onward
        has_room = limits.can_serve[:, task] & (limits.demand[task] <= self._room)
        fits = (start <= SLACK * limits.closes[task]) & (arrival <= latest)
        finish = np.maximum(np.where(has_room, self._times, np.inf).take(owner), arrival + rest)
        return np.where(fits, finish, np.inf)

    def _split(self, leg: int, task: int, into: float, onward: float) -> None:
        for row in (*self._links, *self._measures):
            row[leg + 1 : self._count + 1] = row[leg : self._count]
        self._count += 1
        self._measures[0, leg : leg + 2] = into, onward
        self._links[1, leg + 1] = self._links[2, leg] = task
        if self._mission.constraints:
            self._room[self._links[0, leg]] -= self._mission.limits.demand[task]
            self._schedule(self._links[0, leg])

    def _schedule(self, vehicle: int) -> None:
        limits = self._mission.limits
        legs = slice(*self._links[0, : self._count].searchsorted([vehicle, vehicle + 1]))
        stops, drives = self._links[1, legs][1:], np.divide(*self._measures[:2, legs])
        service = np.append(0, limits.service[stops])
        # These times count from the start and leave out waiting, which only shifts what follows.
        arrival = np.cumsum(service + drives)
        before = np.append(0, arrival[:-1])
        opens = np.append(limits.available[vehicle], limits.opens[stops])
        closes = SLACK * np.append(limits.closes[stops], limits.deadline[vehicle])
        departure = before + service + np.maximum.accumulate(opens - before)
        latest = arrival + np.minimum.accumulate((closes - arrival)[::-1])[::-1]
        self._measures[2:, legs] = departure, latest, arrival[-1] - arrival
        self._times[vehicle] = departure[-1] + drives[-1]


RULES: dict[str, Callable[[Mission], Routes]] = {
    rule.__name__: rule for rule in (nearest, insertion, farthest)
}
