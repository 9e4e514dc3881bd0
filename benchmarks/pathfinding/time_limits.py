"""How well searches keep their time limit on large instances, and how soon Ctrl-C could act.

python -m benchmarks.pathfinding.time_limits [METHOD ...]
"""

import sys

import numpy as np

import zoo
from benchmarks.data import offer_help
from benchmarks.pathfinding.stopwatch import Stopwatch
from zoo.core.methods import Budget
from zoo.problems.pathfinding import generator

# The side of a square map, the share of it that is blocked, and the number of robots.
SIZES = [(64, 0.1, 1_000), (256, 0.1, 500), (128, 0.1, 3_000), (170, 0, 10_000), (1_400, 0.1, 100)]


def main(names: list[str]) -> None:
    model = zoo.load("pathfinding")
    print("side | robots | method | limit | CPU seconds | longest deaf spell | status | cost ratio")
    for side, blocked, robots in SIZES:
        for name in names:
            for limit in (1, 5):
                rng, method = np.random.default_rng(0), model.method(name)
                free = generator.largest_area(rng.random((side, side)) >= blocked)
                scenario = generator.place_robots(free, robots, rng)
                with Stopwatch() as watch:
                    answer = method(scenario, Budget(limit))
                ratio = (answer["sum_of_costs"] or np.nan) / answer["lower_bound"]
                figures = f"{watch.seconds:.2f} | {watch.longest_deaf_spell:.2f}"
                row = side, robots, name, limit, figures, answer["status"], f"{ratio:.3f}"
                print(*row, sep=" | ", flush=True)
                del answer


if __name__ == "__main__":
    offer_help()
    main(sys.argv[1:] or ["lns", "best"])
