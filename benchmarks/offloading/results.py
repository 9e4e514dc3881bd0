"""Each method's gap to the best known plan, over every row of the public reference table.

python -m benchmarks.offloading.results [--model=offloading] [--methods=policy,...] [--every=N]

The 2,900 graphs give 3,200 cases, because the set n20 is run at four link rates. After adaptation,
MRLCO's paper is quoted at 722.63 ms on topo08, 601.93 ms on topo12 and 743.42 ms on n20.
By default, the exports and the searches take only every seventh case, as in the manual.
"""

import argparse
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

import zoo
from benchmarks.tables import write_row
from zoo.core.methods import Budget, Method
from zoo.evaluation import report
from zoo.evaluation.statistics import estimate
from zoo.problems.offloading.options import RULE_SETS

if TYPE_CHECKING:
    from benchmarks.offloading.reference import Case

METHODS = "greedy,heft,eft,policy,untrained_export,export,exact,best"
# The MRLCO paper's mean latencies after adaptation, at 7 Mbps.
PAPER = {"topo08": 722.63, "topo12": 601.93, "n20": 743.42, "n30": 1098.43, "n40": 1397.63}
ROWS = {
    "greedy": "`greedy`",
    "heft": "`heft`",
    "eft": "`eft`, the untrained policy",
    "quick": "`policy` of `quick.gin` (`benchmarks.offloading.training quick`)",
    "policy": "`policy`",
    "untrained_export": "`export`, untrained",
    "export": "`export`",
    "best": "`exact`, `best`",
}
# The slow methods take only every so many cases.
EVERY = dict.fromkeys(("untrained_export", "export", "exact", "best"), 7)


def interval(values: np.ndarray, decimals: int = 2) -> str:
    return report.interval(estimate(values), decimals)


def gaps(cases: Sequence["Case"], latencies: np.ndarray, rules: str) -> np.ndarray:
    return 100 * (latencies / [float(case.column("best", rules)) for case in cases] - 1)


def in_set(cases: Sequence["Case"], name: str) -> np.ndarray:
    return np.array([(case.row["set"], case.row["mbps"]) == (name, "7") for case in cases])


def write_table(name: str, cases: Sequence["Case"], latencies: Mapping[str, np.ndarray]) -> None:
    """`latencies` has the milliseconds of every case, under each set of rules."""
    cells = {f"Gap, `{x}`": f"{gaps(cases, latencies[x], x).mean():.2f}" for x in RULE_SETS}
    if name not in EVERY:
        cells["n20 (ms)"] = f"{latencies['published'][in_set(cases, 'n20')].mean():.2f}"
    write_row("offloading-papers", ROWS[name], cells)


def measure(name: str, method: Method, cases: Sequence["Case"]) -> dict[str, np.ndarray]:
    """Prints a method's figures, and returns its latencies under each set of rules."""
    started = time.perf_counter()
    latencies = {
        rules: np.array([method(case.instance(rules), Budget())["latency"] for case in cases])
        for rules in RULE_SETS
    }
    milliseconds = 1000 * (time.perf_counter() - started) / (len(RULE_SETS) * len(cases))
    cells = [interval(gaps(cases, latencies[rules], rules), 3) for rules in RULE_SETS]
    means = [f"{latencies['published'][in_set(cases, each)].mean():.2f}" for each in PAPER]
    print(name, *cells, f"{milliseconds:.1f}", *means, sep=" | ", flush=True)
    return latencies


def main() -> None:
    from benchmarks.offloading.reference import read_reference

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="offloading")
    parser.add_argument("--methods", default=METHODS)
    parser.add_argument("--every", type=int, help="Take only every so many rows.")
    flags = parser.parse_args()
    model, reference = zoo.load(flags.model), read_reference()

    print(" | ".join(["method", *(f"gap %, {rules}" for rules in RULE_SETS), "ms", *PAPER]))
    print(" | ".join(["MRLCO paper", "", "", "", *map(str, PAPER.values())]))
    for name in flags.methods.split(","):
        if name == "untrained_export":
            method = model.problem.load_task().methods(model.untrained_network(seed=0))["export"]()
        else:
            method = model.method(name)
        usual = EVERY.get(name, 1)
        every = flags.every or usual
        latencies = measure(name, method, cases := reference[::every])
        if (flags.model, every) == ("offloading", usual) and name in ROWS:
            write_table(name, cases, latencies)


if __name__ == "__main__":
    main()
