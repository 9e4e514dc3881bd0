"""Random missions."""

import dataclasses
from collections.abc import Sequence

import gin
import numpy as np

from zoo.errors import require
from zoo.problems.routing.distances import EUCLIDEAN
from zoo.problems.routing.instances import NO_END, Mission, Options, Places, from_depot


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
    """

    sizes: Sequence[tuple[int, int]] = ((50, 7),)
    depot_share: float = 0.62
    fleet_share: float = 0.26
    uniform_share: float = 0.8

    def __post_init__(self) -> None:
        require(
            len(self.sizes) > 0 and all(np.shape(s) == (2,) and min(s) >= 1 for s in self.sizes),
            "MissionMix.sizes must list pairs of tasks and vehicles, as in [(50, 7)].",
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


def flagged_mission(
    mix: MissionMix, size: tuple[int, int], options: Options, rng: np.random.Generator
) -> Mission:
    """Generates a mission with the fleet that the flags describe, or else a random fleet."""
    speeds = options.fleet_speeds()
    if speeds is None:
        return mix.mission(size, rng)
    return depot_mission(mix.points(size[0] + 1, rng), speeds, not options.open_routes)
