"""Small fleets in tight spaces: the cost after 1 s, beside the best of a much longer search.

python -m benchmarks.pathfinding.tight_spaces [--long=SECONDS]
"""

import argparse

import numpy as np

import zoo
from zoo.core.methods import Budget
from zoo.problems.pathfinding import generator
from zoo.problems.pathfinding.instances import Scenario
from zoo.problems.pathfinding.solution import is_solved
from zoo.problems.pathfinding.solvers import lacam

# Robots, and the least and the most free cells.
SIZES = [(4, 6, 9), (6, 9, 13), (8, 12, 18), (12, 18, 26)]
COUNT = 6


def solvable(robots: int, least: int, most: int, rng: np.random.Generator) -> Scenario:
    side = int(np.ceil((most / 0.7) ** 0.5))
    while True:
        free = generator.largest_area(rng.random((side, side)) < 0.68)
        if least <= free.sum() <= most:
            scenario = generator.place_robots(free, robots, rng)
            if is_solved(scenario, lacam.run_lacam(scenario, range(10), 0)):
                return scenario


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", type=float, default=10)
    limits, method = (1, parser.parse_args().long), zoo.load("pathfinding").method("lns")
    print("robots | limit | proved optimal | sums of costs")
    for size in SIZES:
        rng = np.random.default_rng(0)
        scenarios = [solvable(*size, rng) for _ in range(COUNT)]
        for limit in filter(None, limits):
            found = [method(scenario, Budget(limit)) for scenario in scenarios]
            costs = [answer["sum_of_costs"] for answer in found]
            print(size[0], limit, sum(x["optimal"] for x in found), costs, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
