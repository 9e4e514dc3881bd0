"""Times routes in float64 and checks every constraint, with code that no solver shares."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zoo.core.types import Json
from zoo.errors import ZooError, warn_once
from zoo.problems.routing.instances.missions import Mission, Routes
from zoo.problems.routing.solution.bounds import Bounds, RoundTrips

TOLERANCE = 1e-9
"""Times within this relative tolerance differ only by rounding, and count as equal."""
_LIMIT_TOLERANCE = 1e-10


class _Timetable(NamedTuple):
    arrivals: list[float]
    starts: list[float]
    departures: list[float]
    finish: float
    load: float


def describe(mission: Mission, routes: Routes, bounds: Bounds | None = None) -> Json:
    """Returns the answer for these routes. Raises `ZooError` if they break a constraint."""
    ids, served = mission.task_ids, list(itertools.chain(*routes))
    unserved = sorted(set(range(len(ids))).difference(served))
    if len(served) + len(unserved) != len(ids) or (unserved and mission.constraints is None):
        raise ZooError("The routes do not visit each task exactly once.")
    tables = [_drive(mission, vehicle, route) for vehicle, route in enumerate(routes)]
    for vehicle, (route, table) in enumerate(zip(routes, tables, strict=True)):
        _check(mission, vehicle, list(route), table)
    longest, bounds = max(table.finish for table in tables), bounds or Bounds.of(mission)
    bound = bounds.longest(len(unserved))
    rounding = TOLERANCE * abs(longest - mission.origin) + 4 * np.spacing(longest)
    _warn_of_idle_shift(mission, routes, longest)
    return {
        "routes": [[ids[task] for task in route] for route in routes],
        "unserved": [ids[task] for task in unserved],
        "longest": longest,
        "lower_bound": min(bound, longest),
        "optimal": len(unserved) == bounds.impossible and bool(longest - bound <= rounding),
        "times": [table.finish for table in tables],
        "loads": [table.load for table in tables],
        "arrivals": [table.arrivals for table in tables],
        "starts": [table.starts for table in tables],
        "departures": [table.departures for table in tables],
        "unservable": [
            {"id": ids[task], "reason": _reason(mission, bounds.trips, task)}
            for task in unserved
            if np.isinf(bounds.trips.reach[task])
        ],
        "metric": mission.places.metric,
        **({"ignored": list(mission.places.ignored)} if mission.places.ignored else {}),
    }


def durations(mission: Mission, routes: Routes) -> np.ndarray:
    """Returns when each vehicle finishes. An unused vehicle still travels to its end."""
    return np.array([_drive(mission, *each).finish for each in enumerate(routes)])


def rank(mission: Mission, routes: Routes) -> tuple[int, float, float]:
    """Returns what plans are compared by: unserved tasks, the latest finish and the total time."""
    times = durations(mission, routes)
    return len(mission.tasks) - sum(map(len, routes)), float(times.max()), float(times.sum())


def _drive(mission: Mission, vehicle: int, route: Sequence[int]) -> _Timetable:
    (tasks, vehicles), limits, stops = mission.size, mission.limits, list(route)
    path = [tasks + vehicle, *stops, tasks + vehicles + vehicle]
    *drives, last = (mission.legs[path[:-1], path[1:]] / mission.speeds[vehicle]).tolist()
    now, arrivals, starts, departures = float(limits.available[vehicle]), [], [], []
    for drive, opens, service in zip(
        drives, limits.opens[stops].tolist(), limits.service[stops].tolist(), strict=True
    ):
        arrivals.append(now + drive)
        starts.append(max(arrivals[-1], opens))
        departures.append(now := starts[-1] + service)
    return _Timetable(arrivals, starts, departures, now + last, float(limits.demand[stops].sum()))


def _check(mission: Mission, vehicle: int, route: list[int], table: _Timetable) -> None:
    limits, most = mission.limits, 1 + _LIMIT_TOLERANCE
    kept = {
        "a task's skills": limits.can_serve[vehicle, route].all(),
        "a task's window": (table.starts <= most * limits.closes[route]).all(),
        "its capacity": table.load <= most * limits.capacity[vehicle],
        "its max_time": table.finish <= most * limits.deadline[vehicle],
    }
    for constraint, is_kept in kept.items():
        if not is_kept:
            raise ZooError(f"The route of vehicle {vehicle} does not keep to {constraint}.")


def _warn_of_idle_shift(mission: Mission, routes: Routes, longest: float) -> None:
    last = int(mission.limits.available.argmax())
    if (
        any(map(len, routes))
        and not len(routes[last])
        and mission.limits.available[last] >= longest > 0
    ):
        warn_once(
            f"Vehicle {last} is unused, but it is not available until {longest:.12g}, so that is "
            "the latest finish. Leave it out to have the others finish as early as they can."
        )


def _reason(mission: Mission, trips: RoundTrips, task: int) -> str:
    """Names the constraint that rules out the last of the vehicles."""
    limits = mission.limits
    skilled, large, punctual, _ = np.logical_and.accumulate(
        [is_kept[:, task] for is_kept in trips.checks.values()]
    )
    if not skilled.any():
        return "No single vehicle has all of its skills."
    if not large.any():
        return (
            f"Its demand is {limits.demand[task]:.12g}, but the largest suitable vehicle has a "
            f"capacity of {limits.capacity[skilled].max():.12g}."
        )
    if not punctual.any():
        return (
            f"Its window closes at {limits.closes[task]:.12g}, but no suitable vehicle can arrive "
            f"before {trips.arrival[large, task].min():.12g}."
        )
    excess = (trips.finish[:, task] - limits.deadline)[punctual].min()
    return (
        f"Every suitable vehicle would finish at least {excess:.12g} too late for its max_time, or "
        "for the depot's window."
    )
