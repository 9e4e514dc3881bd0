"""Random missions."""

import dataclasses
from collections.abc import Sequence

import gin
import numpy as np

from zoo.core.splits import Streams
from zoo.errors import require, warn_once
from zoo.problems.routing.distances import EUCLIDEAN
from zoo.problems.routing.instances.constraints import Constraints
from zoo.problems.routing.instances.missions import NO_END, Mission, Places, from_depot
from zoo.problems.routing.instances.options import Options
from zoo.problems.routing.solution.bounds import RoundTrips

STREAMS = Streams(validation=7_030, test=7_031)


def depot_mission(points: np.ndarray, speeds: np.ndarray, returns: bool = True) -> Mission:
    """Builds a mission whose depot is the first point, and whose tasks are the other points."""
    return from_depot(Places(range(len(points)), EUCLIDEAN, points), 0, speeds, returns)


def fleet_mission(tasks: np.ndarray, starts: np.ndarray, speeds: np.ndarray) -> Mission:
    """Builds a mission in which each vehicle has its own start and does not return."""
    points = np.concatenate([tasks, starts])
    own = np.arange(len(tasks), len(points))
    places = Places(range(len(points)), EUCLIDEAN, points)
    return Mission(places, np.arange(len(tasks)), own, np.full(len(own), NO_END), speeds)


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
    """

    sizes: Sequence[tuple[int, int]] = ((50, 7),)
    depot_share: float = 0.62
    fleet_share: float = 0.26
    uniform_share: float = 0.8
    constrained_sizes: Sequence[tuple[int, int]] = ()

    def __post_init__(self) -> None:
        sizes = [*self.sizes, *self.constrained_sizes]
        require(
            len(sizes) > 0 and all(np.shape(s) == (2,) and min(s) >= 1 for s in sizes),
            "MissionMix.sizes and constrained_sizes must list pairs of tasks and vehicles, as in "
            "[(50, 7)].",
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
        return Mission(
            Places(range(len(points)), EUCLIDEAN, points),
            np.arange(tasks),
            starts,
            np.where(choice == 2, NO_END, ends[choice, np.arange(vehicles)]),
            rng.choice([1, 2, 5]) ** -rng.random(vehicles),
        )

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

    def log_uniform(low: float, high: float) -> float:
        return float(low * (high / low) ** rng.random())

    # A working day is a multiple of a rough forecast of the longest route.
    trips, between = RoundTrips(mission), mission.legs[:tasks, :tasks]
    hop = 1.4 * np.sort(between, axis=1)[:, min(1, tasks - 1)].mean() / speeds.mean()
    service = has_service * hop * log_uniform(0.2, 8) * rng.uniform(rng.random(), 1, tasks)
    work = (tasks * hop * (1 + has_windows) + service.sum()) / vehicles
    day = max(work + trips.reach.mean(), trips.reach.max() + service.max()) * rng.uniform(1.05, 1.8)
    given: dict[str, np.ndarray] = {"service": service}
    if has_windows:
        first = trips.arrival.min(axis=0)
        middle = first + rng.random(tasks) * (day - trips.reach - service)
        half = day * log_uniform(0.02, 0.3) * rng.uniform(0.5, 1.5, tasks)
        half = some(rng.choice([0.25, 0.5, 0.75, 1, 1]), half)
        given |= {"opens": (middle - half).clip(0) * (rng.random() < 0.85), "closes": middle + half}
    if has_loads:
        demand = np.ceil(10 * rng.random(tasks) ** rng.choice([0, 1, 1, 3]))
        shares = rng.uniform(rng.choice([0.3, 1, 1]), 1, vehicles)
        capacity = demand.sum() * log_uniform(1.04, 1.8) * shares / shares.sum()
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
    return dataclasses.replace(mission, constraints=Constraints.of(tasks, vehicles, **given))


def flagged_mission(
    mix: MissionMix, size: tuple[int, int], options: Options, rng: np.random.Generator
) -> Mission:
    """Generates a mission with the fleet that the flags describe, or else a random fleet."""
    if flags := options.constraint_flags():
        warn_once(f"Generated missions ignore {', '.join(flags)}. Those flags need --input.")
    speeds = options.fleet_speeds()
    if speeds is None:
        return mix.mission(size, rng)
    return depot_mission(mix.points(size[0] + 1, rng), speeds, not options.open_routes)
