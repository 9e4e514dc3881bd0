"""Trains on the public table, and scores the public batches by it.

python -m benchmarks.placement.results [default] [metis] [one_phase] [shipped]

No model was trained or selected on these batches. The shipped model learned from the measured
profile, and the table is a random forest's estimate from the same measurements. So the gap of the
shipped `best`, which is optimal by its own throughput model, shows how much the two disagree.
"""

import time
from collections import defaultdict
from collections.abc import Callable

import numpy as np

import zoo
from benchmarks.data import chosen
from benchmarks.placement.public import Case, read_cases, trained
from zoo.evaluation.statistics import estimate
from zoo.problems.placement import solution

TABLE = "throughput_table.csv"
RUNS = {
    "default": ("default", TABLE),
    "metis": ("metis", TABLE),
    "one_phase": ("default", TABLE, "PlacementPolicy.phases=1"),
}
RULES = {"round_robin": "round_robin", "greedy": "greedy", "exact": "optimum"}


def main(names: list[str]) -> None:
    cases, started = read_cases(), time.monotonic()
    truth = trained("default", *RUNS["default"])
    print(f"default.gin took {time.monotonic() - started:.0f} s.")
    print("% of the optimum |", " | ".join(dict.fromkeys(case.group for case in cases)))
    rates = truth.network.throughput.on_host()

    def show(label: str, score: Callable[[Case], float]) -> None:
        shares = defaultdict(list)
        for case in cases:
            shares[case.group].append(100 * score(case) / float(case.reference["optimum"]))
        found = (estimate(np.array(group)) for group in shares.values())
        print(
            label,
            "|",
            " | ".join(f"{x['mean']:.2f} ± {x['margin']:.2f}" for x in found),
            flush=True,
        )

    def by(model: zoo.Model, method: str) -> Callable[[Case], float]:
        def score(case: Case) -> float:
            cluster = truth.read(case.batch, truth.options({}))
            counts = solution.counts_of(cluster, model.solve(case.batch, method=method))
            assert solution.is_valid(cluster, counts, rates)
            return solution.mean_throughput(cluster, counts, rates)

        return score

    for name in names:
        model = zoo.load("placement") if name == "shipped" else trained(name, *RUNS[name])
        show(f"policy, {name}", by(model, "policy"))
        if name == "shipped":
            show("best, shipped", by(model, "best"))
        if name == "default":
            show("Metis, as released", lambda case: float(case.reference["metis"]))
            for method in ("round_robin", "greedy", "greedy_search", "best"):
                show(method, by(truth, method))
            for method, column in RULES.items():
                errors = [abs(by(truth, method)(c) - float(c.reference[column])) for c in cases]
                print(f"{method}: largest difference from the reference {max(errors):.1e}")


if __name__ == "__main__":
    main(chosen([*RUNS, "shipped"]))
