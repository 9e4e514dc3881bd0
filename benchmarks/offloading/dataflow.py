"""Every method under the dataflow rules, on public layer graphs, workflows and random graphs.

python -m benchmarks.offloading.dataflow [--model=offloading] [--methods=policy,export,...]
"""

import argparse
import csv
import gc
import json
import tarfile
import time
from collections.abc import Sequence

import numpy as np

import zoo
from benchmarks import data
from benchmarks.tables import write_row
from zoo.core.methods import Budget, Method
from zoo.evaluation.report import interval
from zoo.evaluation.statistics import estimate
from zoo.problems.offloading import PROBLEM, generate_app
from zoo.problems.offloading.instances import Instance
from zoo.problems.offloading.options import Platform
from zoo.problems.offloading.solution import describe, read_plan

GROUPS = ("layers", "workflow", "random")
METHODS = (
    "all_local,all_remote,eft,min_cut,untrained_policy,untrained_export,policy,export,exact,best"
)


def write_table(label: str, excess: float, seconds: float) -> None:
    """Takes the mean excess latency in percent, and the longest time for 50 tasks."""
    name = label.removeprefix("untrained_")
    decimals = 0 if excess >= 100 else 1 if excess >= 2 else 2
    cells = {"Slower by": f"{excess:.{decimals}f}%", "Milliseconds": f"{1000 * seconds:,.0f}"}
    write_row("offloading", f"`{name}`" if name == label else f"`{name}`, untrained", cells)


def read_cases() -> tuple[list[dict[str, str]], list[Instance]]:
    """Returns the rows of the reference table, and the instance that each describes."""
    folder = data.public_data() / "dataflow"
    with (folder / "reference.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    with tarfile.open(folder / "apps.tar.gz") as archive:
        files = {x.name.rpartition("/")[2]: archive.extractfile(x) for x in archive if x.isfile()}
        apps = {name: json.load(file) for name, file in files.items()}
    links = "uplink_mbps", "downlink_mbps", "rtt_ms"
    platforms = [Platform(**{name: float(row[name]) for name in links}) for row in rows]
    return rows, [PROBLEM.parse(apps[x["app"]], p) for x, p in zip(rows, platforms, strict=True)]


def worst_mismatch(rows: Sequence[dict[str, str]], cases: Sequence[Instance]) -> float:
    """Replays the reference plans, and returns the largest relative error of a latency."""
    lines = (
        (data.public_data() / "dataflow" / "plans.jsonl").read_text(encoding="utf-8").splitlines()
    )
    plans = {(plan["app"], plan["uplink_mbps"]): plan for plan in map(json.loads, lines)}
    errors = []
    for row, case in zip(rows, cases, strict=True):
        plan = plans[row["app"], float(row["uplink_mbps"])]
        errors.append(abs(describe(case, read_plan(case, plan))["latency"] / plan["latency"] - 1))
    return max(errors)


def timed(method: Method, case: Instance) -> tuple[dict, float]:
    started = time.perf_counter()
    return method(case, Budget()), time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="offloading")
    parser.add_argument("--methods", default=METHODS)
    flags = parser.parse_args()
    rows, cases = read_cases()
    print(f"The reference plans are reproduced to {worst_mismatch(rows, cases):.1e}.")
    model, task = zoo.load(flags.model), PROBLEM.load_task()
    untrained = task.methods(task.untrained(model, seed=0))
    best = np.array([float(row["best"]) for row in rows])
    groups = np.array([row["app"].partition("_")[0] for row in rows])
    is_50 = np.array([len(case.graph) == 50 for case in cases])
    print(f"method | excess in %: {' | '.join(GROUPS)} | all | proved | mean ms | for 50 tasks")
    found, methods = {}, {}
    for label in flags.methods.split(","):
        name = label.removeprefix("untrained_")
        method = model.method(name, cases[0]) if name == label else untrained[name]()
        method(cases[0], Budget(iterations=0))
        gc.collect()  # Otherwise one answer pays for clearing up after the compilation.
        answers, seconds = zip(*(timed(method, case) for case in cases), strict=True)
        excess = 100 * (np.array([answer["latency"] for answer in answers]) / best - 1)
        found[label], methods[label] = excess, method
        means = [excess[groups == group].mean() for group in GROUPS] + [excess.mean()]
        proved = sum(answer["optimal"] for answer in answers)
        longest_for_50 = np.array(seconds)[is_50].max()
        times = (f"{1e3 * x:.0f}" for x in (np.mean(seconds), longest_for_50))
        print(label, *(f"{mean:.2f}" for mean in means), proved, *times, sep=" | ", flush=True)
        if flags.model == "offloading":
            data.record("offloading", **{label: means[-1]})
            if label in METHODS.split(","):
                write_table(label, means[-1], longest_for_50)
    if {"export", "untrained_export"} <= found.keys():
        graphs = np.unique([row["app"] for row in rows], return_inverse=True)[1]
        for unit, clusters in (("cases", None), ("graphs", graphs)):
            gain = estimate(found["untrained_export"] - found["export"], clusters)
            print(f"Training gains the export {interval(gain, 3)} points, over {unit}.")
        apps = PROBLEM.generate(300, 1, Platform(20, 80, rtt_ms=30))
        before, after = (
            np.array([method(app, Budget())["latency"] for app in apps])
            for method in (methods["untrained_export"], methods["export"])
        )
        gain = interval(estimate(100 * (before / after - 1)), 2)
        print(f"On {len(apps)} generated apps, the untrained export is {gain}% slower.")

    ratios, times = [], []
    for seed in range(5):
        case = PROBLEM.parse(generate_app(1000, shape="layers", seed=seed), Platform(rtt_ms=20))
        answer, seconds = timed(model.method("best", case), case)
        ratios.append(answer["latency"] / model.method("min_cut")(case, Budget())["latency"])
        times.append(seconds)
    print(f"1,000 layers: at most {max(times):.2f} s, and {max(ratios):.4f} of the minimum cut.")


if __name__ == "__main__":
    main()
