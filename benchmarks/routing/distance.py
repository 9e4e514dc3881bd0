"""The least distance, on the public files and on generated days, beside PyVRP.

python -m benchmarks.routing.distance [--model=M] [--sets=files,large,days,vans] [METHOD ...]

`pyvrp` needs `pip install pyvrp`. Searches get 5 s, and exports 2 s; both get 20 s on `large`.
"""

import argparse
import dataclasses
import time
from collections.abc import Iterator

import numpy as np

import zoo
from benchmarks.data import public_data, record
from benchmarks.routing.results import find_method, write_table
from zoo.core.methods import Budget
from zoo.evaluation.statistics import estimate
from zoo.problems.routing.generator import MissionMix, flagged_mission
from zoo.problems.routing.instances.missions import Mission
from zoo.problems.routing.instances.objectives import DISTANCE, Objective
from zoo.problems.routing.instances.options import Options
from zoo.problems.routing.readers.files import read_mission
from zoo.problems.routing.solution.answers import Timetable

METHODS = [
    "farthest",
    "untrained",
    "policy",
    "untrained_export",
    "export",
    "best",
    "search",
    "pyvrp",
]
_FILES = ("X-n101-k25", "X-n106-k14", "X-n125-k30", "X-n157-k13", "X-n200-k36", "C1_2_1")
_STREAM = 7_033


def public(name: str) -> tuple[Mission, float]:
    """Returns a file's mission, measured as for its best known plan, and that plan's length."""
    best_known = public_data() / "routing" / "constrained" / f"{name}.sol"
    (path,) = set(best_known.parent.glob(f"{name}.*")) - {best_known}
    mission = read_mission(path, Options(objective=DISTANCE, rounded=True))
    if "closes" in mission.limits.stated:
        places = dataclasses.replace(mission.places, metric="FLOOR_2D", scale=10)
        mission = dataclasses.replace(mission, places=places)
    lines = [line for line in best_known.read_text().splitlines() if line.startswith("Route")]
    routes = [[int(task) - 1 for task in line.split(":")[1].split()] for line in lines]
    return mission, sum(Timetable.of(mission, 0, route).legs.sum() for route in routes)


def days(count: int, vehicle_cost: float = 0.0, stream: int = _STREAM) -> Iterator[Mission]:
    """Draws 200 tasks with loads, often with windows, and a fleet that has vans to spare."""
    rng, mix = np.random.default_rng(stream), MissionMix(uniform_share=0.4)
    for _ in range(count):
        mission = flagged_mission(mix, (200, 30), Options(30, objective=DISTANCE), rng)
        yield dataclasses.replace(mission, objective=Objective(DISTANCE, vehicle_cost))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=METHODS)
    parser.add_argument("--model", default="routing")
    parser.add_argument("--sets", default="files,large,days,vans")
    parser.add_argument("--days", type=int, default=12, help="How many days to generate.")
    given = parser.parse_args()
    model = zoo.load(given.model)
    methods = {name: find_method(model, name) for name in given.methods}
    for kind in given.sets.split(","):
        if kind in ("days", "vans"):
            missions, best = list(days(given.days, 100.0 * (kind == "vans"))), None
        else:
            missions, best = zip(
                *map(public, _FILES if kind == "files" else ["R1_10_1"]), strict=True
            )
        costs = {}
        for name, method in methods.items():
            budget = Budget(20 if kind == "large" else 2 if name.endswith("export") else 5)
            answers, seconds = [], []
            for mission in missions:
                started = time.perf_counter()
                answers.append(method(mission, budget))
                seconds.append(time.perf_counter() - started)
            costs[name] = np.array([np.nan if x["unserved"] else x["distance"] for x in answers])
            unserved = sum(len(answer["unserved"]) for answer in answers)
            used = sum(answer["vehicles_used"] for answer in answers)
            row = f"{unserved} unserved | {used} vans | at most {max(seconds):.2f} s"
            print(f"{kind} | {name} | {row}", flush=True)
        reference = np.array(best or costs[given.methods[-1]])
        print(f"% more distance than {'the best known' if best else given.methods[-1]}:")
        for name, cost in costs.items():
            gaps = 100 * (cost / reference - 1)
            print(f"{kind} | {name} | {np.nanmean(gaps):.2f} | each: {gaps.round(2).tolist()}")
            if (given.model, kind) == ("routing", "files"):
                record("routing", **{f"distance_{name}": gaps.mean()})
                if name in METHODS:
                    write_table(name, kind, gaps.mean())
        if {"export", "untrained_export"} <= costs.keys() and len(missions) > 1:
            leads = 100 * (1 - costs["export"] / costs["untrained_export"])
            lead = estimate(leads[np.isfinite(leads)])
            print(f"{kind} | trained lead | {lead['mean']:.2f} ± {lead['margin']:.2f}%")


if __name__ == "__main__":
    main()
