"""Times routes in float64 and checks every constraint, with code that no solver shares."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zoo.core.types import Json
from zoo.errors import ZooError
from zoo.problems.routing.instances.missions import NO_ROAD, Mission, Routes
from zoo.problems.routing.solution.bounds import Bounds, RoundTrips

TOLERANCE = 1e-9
"""Costs within this relative tolerance differ only by rounding, and count as equal."""
_LIMIT_TOLERANCE = 1e-10


class Timetable(NamedTuple):
    leaves: float
    arrivals: list[float]
    starts: list[float]
    departures: list[float]
    finish: float
    load: float
    legs: np.ndarray
    """The lengths of the legs to each task, and then to the end."""

    @classmethod
    def of(cls, mission: Mission, vehicle: int, route: Sequence[int]) -> "Timetable":
        """The vehicle leaves as late as it can without delaying a task whose window closes."""
        (tasks, vehicles), limits, stops = mission.size, mission.limits, list(route)
        path = [tasks + vehicle, *stops, tasks + vehicles + vehicle]
        legs = mission.legs[path[:-1], path[1:]]
        *drives, last = (legs / mission.speeds[vehicle]).tolist()
        opens, services = limits.opens[stops].tolist(), limits.service[stops].tolist()

        def leaving_at(leaves: float) -> "Timetable":
            now, arrivals, starts, departures = leaves, [], [], []
            for drive, earliest, service in zip(drives, opens, services, strict=True):
                arrivals.append(now + drive)
                starts.append(max(arrivals[-1], earliest))
                departures.append(now := starts[-1] + service)
            load = float(limits.demand[stops].sum())
            return cls(leaves, arrivals, starts, departures, now + last, load, legs)

        early = leaving_at(float(limits.available[vehicle]))
        count = 1 + np.append(np.isfinite(limits.closes[stops]), True).argmax()
        wait = float(np.subtract(early.starts, early.arrivals)[:count].sum())
        return leaving_at(early.leaves + wait) if wait else early


def describe(mission: Mission, routes: Routes, bounds: Bounds | None = None) -> Json:
    """Returns the answer for these routes. Raises `ZooError` if they break a constraint."""
    ids, served = mission.task_ids, list(itertools.chain(*routes))
    unserved = sorted(set(range(len(ids))).difference(served))
    if len(served) + len(unserved) != len(ids):
        raise ZooError("The routes visit a task more than once.")
    tables = [Timetable.of(mission, *each) for each in enumerate(routes)]
    for vehicle, (route, table) in enumerate(zip(routes, tables, strict=True)):
        _check(mission, vehicle, list(route), table)
    longest, distance, used = _totals(tables)
    cost, bounds = mission.objective.cost(longest, distance, used), bounds or Bounds(mission)
    bound, offset = (
        bounds.cost(len(unserved)),
        0 if mission.objective.by_distance else mission.origin,
    )
    rounding = TOLERANCE * abs(cost - offset) + 4 * np.spacing(cost)
    is_optimal = len(unserved) == bounds.impossible and bool(cost - bound <= rounding)
    return {
        "routes": [[ids[task] for task in route] for route in routes],
        "unserved": [ids[task] for task in unserved],
        "longest": longest,
        "distance": distance,
        "vehicles_used": used,
        "objective": mission.objective.name,
        "cost": cost,
        "lower_bound": min(bound, cost),
        "optimal": is_optimal,
        **({"proved": _proof(mission)} if is_optimal else {}),
        "leaves": [table.leaves for table in tables],
        "times": [table.finish for table in tables],
        "loads": [table.load for table in tables],
        "distances": [float(table.legs.sum()) for table in tables],
        "arrivals": [table.arrivals for table in tables],
        "starts": [table.starts for table in tables],
        "departures": [table.departures for table in tables],
        "unservable": [
            {"id": ids[task], "reason": _reason(mission, bounds.trips, task)}
            for task in unserved
            if np.isinf(bounds.trips.reach[task])
        ],
        "metric": mission.places.metric,
        **({"time_unit": "minutes since midnight"} if mission.in_minutes else {}),
        **({"ignored": list(mission.ignored)} if mission.ignored else {}),
    }


def rank(mission: Mission, routes: Routes) -> tuple[int, float, float]:
    """Returns what plans are compared by: unserved tasks, the objective's cost and the distance."""
    longest, distance, used = _totals([Timetable.of(mission, *each) for each in enumerate(routes)])
    unserved = len(mission.tasks) - sum(map(len, routes))
    return unserved, mission.objective.cost(longest, distance, used), distance


def _totals(tables: Sequence[Timetable]) -> tuple[float, float, int]:
    """Returns the latest finish of a vehicle that moves, the distance and the vehicles used."""
    finishes = [table.finish for table in tables if table.starts or table.legs.any()]
    distance = float(sum(table.legs.sum() for table in tables))
    return max(finishes, default=0.0), distance, sum(bool(table.starts) for table in tables)


def _check(mission: Mission, vehicle: int, route: list[int], table: Timetable) -> None:
    limits, most = mission.limits, 1 + _LIMIT_TOLERANCE
    kept = {
        "the roads": table.legs.max() < NO_ROAD,
        "a task's skills": limits.can_serve[vehicle, route].all(),
        "a task's window": (table.starts <= most * limits.closes[route]).all(),
        "its capacity": table.load <= most * limits.capacity[vehicle],
        "its max_time": table.finish <= most * limits.deadline[vehicle],
    }
    for constraint, is_kept in kept.items():
        if not is_kept:
            raise ZooError(f"The route of vehicle {vehicle} does not keep to {constraint}.")


def _proof(mission: Mission) -> str:
    objective, claim = mission.objective, "No plan serves more tasks, or as many"
    if objective.vehicle_cost:
        return f"{claim} at a lower cost of {objective.name} and vehicles."
    if objective.by_distance:
        return f"{claim} with less distance. One may finish earlier."
    return f"{claim} with an earlier finish. One may have less distance."


def _reason(mission: Mission, trips: RoundTrips, task: int) -> str:
    """Names the constraint that rules out the last of the vehicles."""
    limits = mission.limits
    linked, skilled, large, punctual, _ = np.logical_and.accumulate(
        [is_kept[:, task] for is_kept in trips.checks.values()]
    )
    if not linked.any():
        return "No roads lead there from a vehicle's start, and on to its end."
    if not skilled.any():
        return "No single vehicle has all of its skills."
    if not large.any():
        return (
            f"Its demand is {limits.demand[task]:.12g}, but the largest suitable vehicle has a "
            f"capacity of {limits.capacity[skilled].max():.12g}."
        )
    if not punctual.any():
        return (
            f"Its window closes at {mission.show(limits.closes[task])}, but no suitable vehicle "
            f"can arrive before {mission.show(trips.arrival[large, task].min())}."
        )
    excess = (trips.finish[:, task] - limits.deadline)[punctual].min()
    late = f"{np.ceil(excess):g} min" if mission.in_minutes else f"at least {excess:.6g}"
    return (
        f"Every suitable vehicle would finish {late} too late for its max_time, or for the depot's "
        "window."
    )
