"""Random missions."""

import dataclasses
from collections.abc import Sequence

import gin
import numpy as np

from zoo.core.splits import Streams
from zoo.errors import require
from zoo.problems.routing.distances import EUCLIDEAN
from zoo.problems.routing.instances.constraints import Constraints
from zoo.problems.routing.instances.missions import NO_END, Mission
from zoo.problems.routing.instances.objectives import DISTANCE, FINISH, Objective
from zoo.problems.routing.instances.options import Options
from zoo.problems.routing.instances.places import Places
from zoo.problems.routing.solution.bounds import RoundTrips

STREAMS = Streams(validation=7_030, test=7_031)


def depot_mission(points: np.ndarray, speeds: np.ndarray, returns: bool = True) -> Mission:
    """Builds a mission whose depot is the first point, and whose tasks are the other points."""
    starts = np.zeros(len(speeds), int)
    ends = starts if returns else np.full(len(speeds), NO_END)
    return _free_mission(points, np.arange(1, len(points)), starts, ends, speeds)


def fleet_mission(tasks: np.ndarray, starts: np.ndarray, speeds: np.ndarray) -> Mission:
    """Builds a mission in which each vehicle has its own start and does not return."""
    points = np.concatenate([tasks, starts])
    own = np.arange(len(tasks), len(points))
    return _free_mission(points, np.arange(len(tasks)), own, np.full(len(own), NO_END), speeds)


def _free_mission(
    points: np.ndarray, tasks: np.ndarray, starts: np.ndarray, ends: np.ndarray, speeds: np.ndarray
) -> Mission:
    places = Places(range(len(points)), EUCLIDEAN, points)
    return Mission(places, tasks, starts, ends, speeds, Constraints.of(len(tasks), len(speeds)))


@gin.register(module="zoo.routing")
@dataclasses.dataclass(frozen=True)
class MissionMix:
    """The distribution of generated missions.

    Attributes:
        sizes: (tasks, vehicles) pairs, each giving the largest mission of a batch. Each pair is
            compiled once.
        depot_share: The share of missions with one depot, equal speeds and closed routes.
        fleet_share: The share of missions with a start per vehicle, open routes and speeds of 1 or
            0.5. Missions in neither share mix depots, ends and speeds freely.
        uniform_share: The share of missions whose points are uniform on a square. The others are
            clustered or stretched.
        constrained_sizes: Like `sizes`, for batches whose missions have random constraints.
        delivery_sizes: Like `sizes`, for batches of deliveries. Most of those ask for the least
            distance, and some have a cost for each vehicle.
    """

    sizes: Sequence[tuple[int, int]] = ((50, 7),)
    depot_share: float = 0.62
    fleet_share: float = 0.26
    uniform_share: float = 0.8
    constrained_sizes: Sequence[tuple[int, int]] = ()
    delivery_sizes: Sequence[tuple[int, int]] = ()

    def __post_init__(self) -> None:
        sizes = [*self.sizes, *self.constrained_sizes, *self.delivery_sizes]
        require(
            len(sizes) > 0 and all(np.shape(s) == (2,) and min(s) >= 1 for s in sizes),
            "MissionMix's sizes must list pairs of tasks and vehicles, as in [(50, 7)].",
        )

    def mission(self, size: tuple[int, int], rng: np.random.Generator) -> Mission:
        tasks = int(rng.integers(-(-size[0] * 3 // 4), size[0] + 1))
        vehicles = int(np.ceil(size[1] * np.sqrt(1 - rng.random())))
        points, kind = self.points(tasks + 2 * vehicles, rng), rng.random()
        if kind < self.depot_share:
            # With a central depot, the total work limits the longest route, not the farthest task.
            if rng.random() < 0.2:
                points[0] = points.mean(axis=0)
            return depot_mission(points[: tasks + 1], np.ones(vehicles))
        if kind < self.depot_share + self.fleet_share:
            speeds = np.where(rng.random(vehicles) < rng.random(), 0.5, 1.0)
            return fleet_mission(points[:tasks], points[tasks:][:vehicles], speeds)
        starts = tasks + rng.integers(rng.choice([1, 2, vehicles]), size=vehicles)
        ends = np.stack([starts, starts + vehicles, np.full(vehicles, NO_END)]) % len(points)
        choice = rng.choice(3, vehicles, p=rng.dirichlet([0.4, 0.2, 0.3]))
        return _free_mission(
            points,
            np.arange(tasks),
            starts,
            np.where(choice == 2, NO_END, ends[choice, np.arange(vehicles)]),
            rng.choice([1, 2, 5]) ** -rng.random(vehicles),
        )

    def delivery(self, size: tuple[int, int], rng: np.random.Generator) -> Mission:
        """Draws a mission for the least distance, or one in which vehicles have a cost."""
        if rng.random() < 0.3:
            mission = with_constraints(self.mission(size, rng), rng)
        else:
            tasks = int(rng.integers(-(-size[0] * 3 // 4), size[0] + 1))
            points = dataclasses.replace(self, uniform_share=0.3).points(tasks + 1, rng)
            points[0] = [points.mean(axis=0), (0, 0), points[0]][rng.integers(3)]
            mission = _with_loads(depot_mission(points, np.ones(size[1]), rng.random() < 0.9), rng)
        name = FINISH if rng.random() < 0.12 else DISTANCE
        has_cost = name == FINISH or rng.random() < 0.3
        cost = has_cost * _log_uniform(rng, 0.03, 1 if name == FINISH else 30)
        return dataclasses.replace(mission, objective=Objective(name, cost))

    def points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        points = rng.random((count, 2))
        if rng.random() < self.uniform_share:
            return points
        centres = rng.random((rng.integers(2, 9), 2))
        clustered = rng.normal(rng.choice(centres, count), rng.uniform(0.02, 0.12))
        points = np.where(rng.random((count, 1)) < rng.choice([0, 0.6, 1]), clustered, points)
        return points * [1, rng.uniform(0.3, 1)]


def with_constraints(mission: Mission, rng: np.random.Generator) -> Mission:
    """Adds a random selection of constraints, from loose to so tight that some tasks do not fit."""
    (tasks, vehicles), speeds = mission.size, mission.speeds
    is_drawn = rng.random(6) < (0.7, 0.55, 0.5, 0.3, 0.3, 0.4)
    is_drawn[rng.integers(6)] |= not is_drawn.any()
    has_service, has_windows, has_loads, has_skills, has_late_starts, has_shifts = is_drawn

    def some(share: float, values: np.ndarray) -> np.ndarray:
        return np.where(rng.random(len(values)) < share, values, np.nan)

    # A working day is a multiple of a rough forecast of the longest route.
    trips, between = RoundTrips(mission), mission.legs[:tasks, :tasks]
    hop = 1.4 * np.sort(between, axis=1)[:, min(1, tasks - 1)].mean() / speeds.mean()
    service = has_service * hop * _log_uniform(rng, 0.2, 8) * rng.uniform(rng.random(), 1, tasks)
    work = (tasks * hop * (1 + has_windows) + service.sum()) / vehicles
    day = max(work + trips.reach.mean(), trips.reach.max() + service.max()) * rng.uniform(1.05, 1.8)
    given: dict[str, np.ndarray] = {"service": service}
    if has_windows:
        first = trips.arrival.min(axis=0)
        middle = first + rng.random(tasks) * (day - trips.reach - service)
        half = day * _log_uniform(rng, 0.02, 0.3) * rng.uniform(0.5, 1.5, tasks)
        half = some(rng.choice([0.25, 0.5, 0.75, 1, 1]), half)
        given |= {"opens": (middle - half).clip(0) * (rng.random() < 0.85), "closes": middle + half}
    if has_loads:
        demand = np.ceil(10 * rng.random(tasks) ** rng.choice([0, 1, 1, 3]))
        shares = rng.uniform(rng.choice([0.3, 1, 1]), 1, vehicles)
        capacity = demand.sum() * _log_uniform(rng, 1.04, 1.8) * shares / shares.sum()
        given |= {"demand": demand, "capacity": np.ceil(capacity).clip(demand.max())}
    if has_skills:
        has = rng.random((vehicles, rng.integers(1, 4))) < rng.uniform(0.4, 0.8)
        has[rng.integers(vehicles)] = True
        needs = rng.random((tasks, has.shape[1])) < rng.uniform(0.05, 0.3)
        given["can_serve"] = np.asarray((has[:, None] | ~needs).all(axis=2))
    if has_late_starts:
        given["available"] = some(0.5, rng.uniform(0, 0.3 * day, vehicles))
    if has_shifts:
        direct = mission.direct / speeds
        given["max_time"] = np.maximum(direct, day * rng.uniform(rng.choice([0.6, 1]), 1, vehicles))
    return dataclasses.replace(mission, limits=Constraints.of(tasks, vehicles, **given))


def _with_loads(mission: Mission, rng: np.random.Generator) -> Mission:
    """Adds demands that fill some of the vehicles, and sometimes a working day with windows."""
    (tasks, vehicles), way = mission.size, mission.remoteness
    least = rng.choice([0, 0, 0.5, 1])
    demand = np.ceil(100 * (least + (1 - least) * rng.random(tasks) ** rng.choice([1, 1, 4])))
    needed = vehicles * rng.uniform(0.25, 0.85)
    given = {"demand": demand, "capacity": max(np.ceil(demand.sum() / needed), demand.max())}
    if rng.random() < 0.45:
        service = _log_uniform(rng, 0.02, 0.7)
        day = (2 * way.max() + (service + 0.1) * (1 + tasks / needed)) * rng.uniform(1, 1.6)
        middle = way + rng.random(tasks) * (day - 2 * way - service)
        half = day * _log_uniform(rng, 0.025, 0.25) * rng.uniform(0.5, 1.5, tasks)
        half[rng.random(tasks) > rng.choice([0.5, 0.75, 1, 1])] = np.nan
        given |= {"opens": (middle - half).clip(0), "closes": middle + half}
        given |= {"service": service, "max_time": day}
    return dataclasses.replace(mission, limits=Constraints.of(tasks, vehicles, **given))


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def flagged_mission(
    mix: MissionMix, size: tuple[int, int], options: Options, rng: np.random.Generator
) -> Mission:
    """Generates a mission with the flags' objective, and with their fleet if they describe one."""
    speeds = options.fleet_speeds()
    if speeds is not None:
        mission = depot_mission(mix.points(size[0] + 1, rng), speeds, not options.open_routes)
    else:
        mission = mix.mission(size, rng)
    if options.goal().by_distance:  # Without loads, one vehicle would serve every task.
        mission = _with_loads(mission, rng)
    return dataclasses.replace(mission, objective=options.goal())


def warm_up_mission() -> Mission:
    """Returns a tiny mission, on which a method compiles before its clock starts."""
    return depot_mission(np.eye(2), np.ones(1))
