"""The 54 public cases, each with the best cost ratio of the reference solvers."""

import csv
from typing import NamedTuple

from benchmarks.data import public_data
from zoo.problems.pathfinding.instances import Options, Scenario
from zoo.problems.pathfinding.readers.files import read_scenario


class Case(NamedTuple):
    map: str
    number: int
    agents: int
    lower_bound: int
    best_reference: float

    def scenario(self) -> Scenario:
        return read(self.map, self.number, self.agents)


def read(map_name: str, number: int, agents: int) -> Scenario:
    scen = public_data() / "pathfinding" / "scen" / f"{map_name}-random-{number}.scen"
    return read_scenario(scen, Options(agents=agents))


def cases() -> list[Case]:
    ratios: dict[tuple[str, int, int, int], list[float]] = {}
    with (public_data() / "pathfinding" / "reference.csv").open() as file:
        for row in csv.DictReader(file):
            key = row["map"], int(row["scenario"]), int(row["agents"]), int(row["lower_bound"])
            ratios.setdefault(key, []).extend([float(row["ratio"])] if row["ratio"] else [])
    return [Case(*key, min(found)) for key, found in ratios.items()]
