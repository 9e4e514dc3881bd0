"""The public test sets, each as missions with their best known times."""

import csv
import math
from collections.abc import Callable

import numpy as np

from benchmarks.data import public_data
from zoo.problems.routing.generator import depot_mission, fleet_mission
from zoo.problems.routing.instances.missions import Mission
from zoo.problems.routing.instances.options import Options
from zoo.problems.routing.readers.files import read_mission

Cases = list[tuple[Mission, float]]


def uniform(points: int, vehicles: int) -> Cases:
    """The test files of kaist-silab/equity-transformer. The depot counts among the points."""
    drawn = np.random.RandomState(3333).uniform(size=(100, points, 2))
    return [(depot_mission(each, np.ones(vehicles)), math.nan) for each in drawn]


def mixed_fleets(tasks: int, vehicles: int) -> Cases:
    """Own starts and open routes. Every second vehicle has half the speed."""
    speeds, cases = np.resize([1, 0.5], vehicles), []
    for rng in map(np.random.default_rng, range(100)):
        mission = fleet_mission(rng.random((tasks, 2)), rng.random((vehicles, 2)), speeds)
        cases.append((mission, math.nan))
    return cases


def library(table: str, pattern: str) -> Cases:
    folder = public_data() / "routing"
    with (folder / table).open() as file:
        return [
            (
                read_mission(folder / pattern.format(row["instance"]), Options(int(row["m"]))),
                float(row["best_known"]),
            )
            for row in csv.DictReader(file)
        ]


SETS: dict[str, Callable[[], Cases]] = {
    "U50": lambda: uniform(50, 5),
    "U100": lambda: uniform(100, 5),
    "F50": lambda: mixed_fleets(50, 5),
    "mTSPLib": lambda: library("mtsplib_best.csv", "tsplib/{}.tsp"),
    "set1": lambda: library("set1_best.csv", "set1/{}.txt"),
}
