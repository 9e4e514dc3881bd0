"""Every method on the public sets: the mean longest time, or the mean gap to the best known.

python -m benchmarks.routing.results [--model=M] [--sets=U50,set1] [METHOD ...]

`ortools` needs `pip install ortools`. Searches get 1 s a case, and 10 s on set1.

The published networks, without search, compare as follows. DAN is 21.7% above the best known on
mTSPLib, and has mean times of 2.29 and 2.72 on its authors' own draws of U50 and U100. DPN has
2.269 on U100, or 2.231 as the best of 128 runs.
"""

import argparse
import time

import numpy as np

import zoo
from benchmarks.data import record
from benchmarks.routing.public import SETS
from benchmarks.tables import write_row
from zoo.core.dispatch import prepared
from zoo.core.methods import Budget, Method
from zoo.evaluation.statistics import estimate

METHODS = [
    "nearest",
    "insertion",
    "farthest",
    "untrained",
    "policy",
    "untrained_export",
    "export",
    "search",
    "best",
    "ortools",
]
# Any other method's row has its own name.
ROWS = {
    "untrained": "`policy`, untrained",
    "untrained_export": "`export`, untrained",
    "ortools": "OR-Tools, from `farthest`",
    "pyvrp": "PyVRP 0.14",
}
COLUMNS = {"mTSPLib": "Finish, mTSPLib", "set1": "Finish, set1", "files": "Distance"}


def write_table(name: str, set_name: str, gap: float) -> None:
    """Writes a method's mean gap in percent, if the manual shows it for this set."""
    if set_name in COLUMNS and (name, set_name) != ("search", "set1"):
        decimals = 1 if abs(gap) >= 1 else 2 if abs(gap) >= 0.01 else 3
        row = ROWS.get(name, f"`{name}`")
        write_row("routing", row, {COLUMNS[set_name]: f"{gap:.{decimals}f}%"})


def find_method(model: zoo.Model, name: str) -> Method:
    if name == "ortools":
        from benchmarks.routing.ortools_peer import warm_ortools

        return warm_ortools
    if name == "pyvrp":
        from benchmarks.routing import pyvrp_peer

        return pyvrp_peer.solve
    if name.startswith("untrained"):
        methods = model.problem.load_task().methods(model.untrained_network(0))
        return prepared(methods["export" if name.endswith("export") else "policy"](), None)
    return model.method(name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=METHODS)
    parser.add_argument("--model", default="routing")
    parser.add_argument("--sets", default=",".join(SETS))
    given = parser.parse_args()
    model, sets = zoo.load(given.model), {name: SETS[name]() for name in given.sets.split(",")}
    for name in given.methods:
        method = find_method(model, name)
        for set_name, cases in sets.items():
            budget, times, seconds = Budget(10 if set_name == "set1" else 1), [], []
            for mission, _ in cases:
                started = time.perf_counter()
                times.append(method(mission, budget)["longest"])
                seconds.append(time.perf_counter() - started)
            gaps = 100 * (np.divide(times, [best for _, best in cases]) - 1)
            found = estimate(np.array(times) if np.isnan(gaps).any() else gaps)
            print(
                f"{name} | {set_name} | {found['mean']:.4f} ± {found['margin']:.4f} | "
                f"{np.mean(seconds):.3f} s, at most {max(seconds):.2f}",
                flush=True,
            )
            if (given.model, set_name) == ("routing", "mTSPLib"):
                record("routing", **{name: found["mean"]})
            if given.model == "routing" and name in METHODS:
                write_table(name, set_name, found["mean"])


if __name__ == "__main__":
    main()
