"""Routing with constraints: the public files, and generated missions against OR-Tools.

python -m benchmarks.routing.constrained [files] [one_pass] [searches]

`searches` needs `pip install ortools`. Searches get 1 s up to 200 tasks, and 10 s above.

A method wins a mission if it leaves fewer tasks unserved, or equally many and finishes earlier.
Finishing times are compared only where both methods serve equally many tasks.
"""

import math
import time
from collections.abc import Sequence

import numpy as np

import zoo
from benchmarks.data import chosen, public_data
from benchmarks.routing.results import find_method
from zoo.core.methods import Budget
from zoo.evaluation.statistics import estimate
from zoo.problems.routing.generator import MissionMix, with_constraints
from zoo.problems.routing.instances.missions import Mission
from zoo.problems.routing.instances.options import Options
from zoo.problems.routing.readers.files import read_mission

_STREAM = 7_032
# The most vehicles for each number of tasks, and how many missions a pass and a search get.
_SIZES = {50: (7, 300, 40), 200: (15, 100, 20), 1000: (40, 60, 6)}


def missions(tasks: int, count: int) -> list[Mission]:
    rng, size = np.random.default_rng([_STREAM, tasks]), (2 * tasks, _SIZES[tasks][0])
    drawn = (MissionMix().mission(size, rng).with_tasks(np.arange(tasks)) for _ in range(count))
    return [with_constraints(mission, rng) for mission in drawn]


def budget(mission: Mission) -> Budget:
    return Budget(1 if len(mission.tasks) <= 200 else 10)


def files(model: zoo.Model) -> None:
    """Gives each file 10% more vehicles than its best known plan uses."""
    print("file | vehicles | method | unserved | longest | lower bound | seconds")
    for best_known in sorted((public_data() / "routing" / "constrained").glob("*.sol")):
        (path,) = set(best_known.parent.glob(f"{best_known.stem}.*")) - {best_known}
        vehicles = math.ceil(best_known.read_text().count("Route") * 11 / 10)
        mission = read_mission(path, Options(vehicles))
        for name in ("farthest", "policy", "export", "best"):
            method, started = model.method(name), time.perf_counter()
            answer = method(mission, budget(mission))
            print(
                f"{path.name} | {vehicles} | {name} | {len(answer['unserved'])} | "
                f"{answer['longest']:.1f} | {answer['lower_bound']:.1f} | "
                f"{time.perf_counter() - started:.2f}",
                flush=True,
            )


def compare(model: zoo.Model, names: Sequence[str], is_search: bool) -> None:
    """Pairs each method with the first. Times are compared only where both serve as many tasks."""
    methods = {name: find_method(model, name) for name in names}
    print(f"tasks | method | unserved | more than {names[0]} | % longer | wins, losses | seconds")
    for tasks, (_, *counts) in _SIZES.items():
        cases, reference = missions(tasks, counts[is_search]), None
        for name, method in methods.items():
            started = time.perf_counter()
            answers = [method(mission, budget(mission)) for mission in cases]
            seconds = (time.perf_counter() - started) / len(cases)
            unserved, longest = np.array([(len(x["unserved"]), x["longest"]) for x in answers]).T
            reference = reference or (unserved, longest)
            more, longer = unserved - reference[0], 100 * (longest / reference[1] - 1)
            worse = np.where(more == 0, longer.round(6), more)
            print(
                f"{tasks} | {name} | {unserved.mean():.2f} | {_interval(more)} | "
                f"{_interval(longer[more == 0])} | {(worse < 0).sum()}, {(worse > 0).sum()} of "
                f"{len(cases)} | {seconds:.2f}",
                flush=True,
            )


def _interval(values: np.ndarray) -> str:
    if len(values) < 2:
        return "too few"
    found = estimate(values)
    return f"{found['mean']:+.2f} ± {found['margin']:.2f}"


def main() -> None:
    parts, model = chosen(["files", "one_pass", "searches"]), zoo.load("routing")
    if "files" in parts:
        files(model)
    if "one_pass" in parts:
        compare(model, ["insertion", "farthest", "nearest", "untrained", "policy"], is_search=False)
    if "searches" in parts:
        compare(model, ["ortools", "export", "best"], is_search=True)


if __name__ == "__main__":
    main()
