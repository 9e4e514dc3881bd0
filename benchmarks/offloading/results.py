"""Each method's gap to the best known plan, over every row of the public reference table.

python -m benchmarks.offloading.results [--model=offloading] [--methods=policy,...] [--every=1]

The 2,900 graphs give 3,200 cases, because the set n20 is run at four link rates. After adaptation,
MRLCO's paper is quoted at 722.63 ms on topo08, 601.93 ms on topo12 and 743.42 ms on n20.
"""

import argparse
import time
from collections.abc import Sequence

import numpy as np

import zoo
from benchmarks.offloading.reference import Case, read_reference
from zoo.core.methods import Budget, Method
from zoo.evaluation import report
from zoo.evaluation.statistics import estimate
from zoo.problems.offloading.options import RULE_SETS

METHODS = "greedy,heft,eft,policy,untrained_export,export,exact,best"
# The MRLCO paper's mean latencies after adaptation, at 7 Mbps.
PAPER = {"topo08": 722.63, "topo12": 601.93, "n20": 743.42, "n30": 1098.43, "n40": 1397.63}


def interval(values: np.ndarray, decimals: int = 2) -> str:
    return report.interval(estimate(values), decimals)


def gaps(cases: Sequence[Case], latencies: np.ndarray, rules: str) -> np.ndarray:
    return 100 * (latencies / [float(case.column("best", rules)) for case in cases] - 1)


def in_set(cases: Sequence[Case], name: str) -> np.ndarray:
    return np.array([(case.row["set"], case.row["mbps"]) == (name, "7") for case in cases])


def table_row(name: str, method: Method, cases: Sequence[Case]) -> str:
    started = time.perf_counter()
    latencies = {
        rules: np.array([method(case.instance(rules), Budget())["latency"] for case in cases])
        for rules in RULE_SETS
    }
    milliseconds = 1000 * (time.perf_counter() - started) / (len(RULE_SETS) * len(cases))
    cells = [interval(gaps(cases, latencies[rules], rules), 3) for rules in RULE_SETS]
    means = [f"{latencies['published'][in_set(cases, each)].mean():.2f}" for each in PAPER]
    return " | ".join([name, *cells, f"{milliseconds:.1f}", *means])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="offloading")
    parser.add_argument("--methods", default=METHODS)
    parser.add_argument("--every", type=int, default=1, help="Take only every so many rows.")
    flags = parser.parse_args()
    model, cases = zoo.load(flags.model), read_reference()[:: flags.every]

    print(" | ".join(["method", *(f"gap %, {rules}" for rules in RULE_SETS), "ms", *PAPER]))
    print(" | ".join(["MRLCO paper", "", "", "", *map(str, PAPER.values())]))
    for name in flags.methods.split(","):
        if name == "untrained_export":
            method = model.problem.load_task().methods(model.untrained_network(seed=0))["export"]()
        else:
            method = model.method(name)
        print(table_row(name, method, cases), flush=True)


if __name__ == "__main__":
    main()
