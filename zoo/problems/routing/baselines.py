"""The construction rules. Ties go to the lowest index."""

from collections.abc import Callable

import numpy as np

from zoo.problems.routing.instances import Mission, Routes


def nearest(mission: Mission) -> Routes:
    """The vehicle that has travelled for the least time takes its nearest free task."""
    tasks, vehicles = mission.size
    routes: list[list[int]] = [[] for _ in range(vehicles)]
    at, times, taken = tasks + np.arange(vehicles), np.zeros(vehicles), np.zeros(tasks, bool)
    for _ in range(tasks):
        vehicle = times.argmin()
        task = int(np.where(taken, np.inf, mission.legs[at[vehicle], :tasks]).argmin())
        times[vehicle] += mission.legs[at[vehicle], task] / mission.speeds[vehicle]
        routes[vehicle].append(task)
        at[vehicle], taken[task] = task, True
    return routes


def insertion(mission: Mission) -> Routes:
    """Farthest first, each task goes where the longest time, then the added time, is least."""
    (tasks, vehicles), legs = mission.size, mission.legs
    # The legs flown so far, route after route.
    owner = np.arange(vehicles)
    origin, target = tasks + owner, tasks + vehicles + owner
    length = legs[origin, target]
    times = length / mission.speeds
    for task in np.argsort(-legs[origin, :tasks].min(axis=0), kind="stable"):
        added = (legs[origin, task] + legs[task, target] - length) / mission.speeds[owner]
        longest = np.maximum(times[owner] + added, times.max())
        leg = int(np.where(longest == longest.min(), added, np.inf).argmin())
        times[owner[leg]] += added[leg]
        length[leg] = legs[task, target[leg]]
        length = _with(length, leg, legs[origin[leg], task])
        owner = _with(owner, leg, owner[leg])
        origin, target = _with(origin, leg + 1, task), _with(target, leg, task)
    return [origin[owner == vehicle][1:].tolist() for vehicle in range(vehicles)]


def _with(values: np.ndarray, index: int, value: float) -> np.ndarray:
    """As `np.insert`, at a tenth of its cost."""
    return np.concatenate([values[:index], [value], values[index:]])


RULES: dict[str, Callable[[Mission], Routes]] = {"nearest": nearest, "insertion": insertion}
