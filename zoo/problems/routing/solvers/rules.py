"""Construction heuristics. Any tie that a rule leaves open goes to the lowest index."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from zoo.problems.routing.instances import Mission, Routes


def nearest(mission: Mission) -> Routes:
    """Builds routes by nearest neighbour: the vehicle with the least time takes the next task.

    If vehicles tie, as they all do at first, the one that would arrive soonest goes.
    """
    tasks, vehicles = mission.size
    routes: list[list[int]] = [[] for _ in range(vehicles)]
    at, times, taken = tasks + np.arange(vehicles), np.zeros(vehicles), np.zeros(tasks, bool)
    for _ in range(tasks):
        tied = np.flatnonzero(times == times.min())
        ways = np.where(taken, np.inf, mission.legs[at[tied], :tasks])
        soonest = np.lexsort((-mission.speeds[tied], ways.min(axis=1) / mission.speeds[tied]))[0]
        vehicle, task = tied[soonest], int(ways[soonest].argmin())
        times[vehicle] += mission.legs[at[vehicle], task] / mission.speeds[vehicle]
        routes[vehicle].append(task)
        at[vehicle], taken[task] = task, True
    return routes


def insertion(mission: Mission) -> Routes:
    """Inserts the tasks in decreasing order of their distance from the nearest start."""
    return _insert(mission, np.argsort(-_remoteness(mission), kind="stable"))


def farthest(mission: Mission) -> Routes:
    """Applies farthest insertion: each task is the farthest from all starts and earlier tasks."""
    return _insert(mission, _farthest_first(mission))


def _remoteness(mission: Mission) -> np.ndarray:
    tasks, vehicles = mission.size
    return mission.legs[tasks : tasks + vehicles, :tasks].min(axis=0)


def _farthest_first(mission: Mission) -> Iterator[int]:
    gap = _remoteness(mission)
    for _ in range(len(gap)):
        yield (task := int(gap.argmax()))
        np.minimum(gap, mission.legs[task, : len(gap)], out=gap)
        gap[task] = -1


def _insert(mission: Mission, order: Iterable[int]) -> Routes:
    """Inserts each task where the longest time grows least, breaking ties by the added time."""
    (tasks, vehicles), legs = mission.size, mission.legs
    # Each column is one leg. Routes are stored one after another, with room for the legs to come.
    links, measures = np.zeros((3, tasks + vehicles), np.intp), np.zeros((2, tasks + vehicles))
    starts = tasks + np.arange(vehicles)
    links[:, :vehicles] = starts - tasks, starts, starts + vehicles
    measures[:, :vehicles] = legs[starts, starts + vehicles], mission.speeds
    times, into = measures[0, :vehicles] / mission.speeds, np.zeros(tasks + vehicles)
    for count, task in enumerate(order, vehicles):
        (owner, origin, target), (length, speed) = links[:, :count], measures[:, :count]
        into[:tasks], into[tasks:] = mission.legs_back[task, :tasks], legs[starts, task]
        added = (into.take(origin) + legs[task].take(target) - length) / speed
        longest = times.take(owner) + added
        leg = int(np.where(longest <= max(longest.min(), times.max()), added, np.inf).argmin())
        times[owner[leg]] += added[leg]
        for row in (*links, *measures):
            row[leg + 1 : count + 1] = row[leg:count]
        measures[0, leg : leg + 2] = into[origin[leg]], legs[task, target[leg]]
        links[1, leg + 1] = links[2, leg] = task
    owner, origin, _ = links
    return [origin[owner == vehicle][1:].tolist() for vehicle in range(vehicles)]


RULES: dict[str, Callable[[Mission], Routes]] = {
    rule.__name__: rule for rule in (nearest, insertion, farthest)
}
