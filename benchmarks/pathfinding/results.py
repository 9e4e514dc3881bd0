"""Every method on the 54 public cases, with 1 s for searches. Each plan is checked as it is made.

python -m benchmarks.pathfinding.results [--model=M] [METHOD ...]
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np

import zoo
from benchmarks.data import record
from benchmarks.pathfinding.public import cases
from benchmarks.tables import write_row
from zoo.core.methods import Budget
from zoo.evaluation.report import interval
from zoo.evaluation.statistics import estimate

METHODS = ["untrained", "policy", "pibt", "lacam", "prioritized", "lns", "best"]
ROWS = {
    "pibt": "`pibt`",
    "lacam": "`lacam`",
    "prioritized": "`prioritized`",
    "untrained": "The untrained policy, behind the same shield",
    "imitation": "The policy after imitation alone",
    "policy": "`policy`, after PPO too",
    "best": "`best`",
    "lns": "`lns`, with no network",
    "reference": "For each case, the best of the reference solvers, which include LaCAM3",
}
# `benchmarks.variants` trains this model, and then runs this script on it.
IMITATION_RUN = Path("runs", "benchmarks", "variant-imitation")


def write_table(name: str, ratios: np.ndarray) -> None:
    """`ratios` has each case's sum of costs over its lower bound, or NaN if it is not solved."""
    solved = ratios[np.isfinite(ratios)]
    gap = estimate(100 * (solved - 1))
    text = f"{gap['mean']:.1f}" if name == "imitation" else interval(gap, 1)
    cells = {"Solved, of 54": str(len(solved)), "Gap to the lower bound, over those": f"{text}%"}
    write_row("pathfinding", ROWS[name], cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=METHODS)
    parser.add_argument("--model", default="pathfinding")
    given = parser.parse_args()
    model, every = zoo.load(given.model), cases()
    results = {"reference": np.array([case.best_reference for case in every])}
    show("reference", results["reference"])
    write_table("reference", results["reference"])
    for name in given.methods:
        if name == "untrained":
            method = model.problem.load_task().methods(model.untrained_network(0))["policy"]()
        else:
            method = model.method(name)
        ratios, seconds, starts = [], [], Counter()
        for case in every:
            scenario, started = case.scenario(), time.perf_counter()
            answer = method(scenario, Budget(1))
            seconds.append(time.perf_counter() - started)
            assert answer["lower_bound"] == case.lower_bound
            ratios.append((answer["sum_of_costs"] or np.nan) / case.lower_bound)
            starts[answer.get("start")] += 1
        results[name] = np.array(ratios)
        show(name, results[name])
        if given.model == "pathfinding":
            record("pathfinding", **{name: 100 * (np.nanmean(results[name]) - 1)})
            if name in METHODS:
                write_table(name, results[name])
        elif (Path(given.model), name) == (IMITATION_RUN, "policy"):
            write_table("imitation", results[name])
        print(
            f"  {np.mean(seconds):.2f} s, at most {max(seconds):.2f}; started from {dict(starts)}"
        )
    for name, other in [("policy", "untrained"), ("best", "reference"), ("best", "lns")]:
        if name in results and other in results:
            both = ~np.isnan(results[name] + results[other])
            ours, theirs = results[name][both], results[other][both]
            paired = estimate(ours - theirs)
            print(
                f"{name} against {other}, on the {both.sum()} that both solve: "
                f"{paired['mean']:+.4f} ± {paired['margin']:.4f}, "
                f"{1 - (ours - 1).sum() / (theirs - 1).sum():.1%} of the excess removed"
            )


def show(name: str, ratios: np.ndarray) -> None:
    solved = ratios[np.isfinite(ratios)]
    print(f"{name}: solves {len(solved)}, mean ratio {interval(estimate(solved), 4)}")
    groups: dict[str, dict[int, list[float]]] = {}
    for case, ratio in zip(cases(), ratios, strict=True):
        groups.setdefault(case.map, {}).setdefault(case.agents, []).append(ratio)
    for map_name, by_robots in groups.items():
        print(" ", map_name, *(f"{np.mean(found):.3f}" for found in by_robots.values()), flush=True)


if __name__ == "__main__":
    main()
