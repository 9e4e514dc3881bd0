"""Mean and 99th-percentile completion times on the public test episodes.

python -m benchmarks.balancing.results [rules] [shipped] [tail]

These are the episodes of Mao et al. (ICLR 2019), with exact sizes. The paper's rules send ties to
the first server, which here is the slowest. Ours match its reference when they do the same.
"""

import numpy as np

import zoo
from benchmarks.balancing.public import times_under, traces_of, trained
from benchmarks.data import chosen
from zoo.evaluation.report import interval
from zoo.evaluation.statistics import estimate
from zoo.problems.balancing.instances import SETTINGS
from zoo.problems.balancing.solvers.rules import RULES


def show(label: str, method: str | zoo.Model, *settings: str) -> None:
    cells = []
    for setting in settings:
        times, tuned = (times_under(m, setting, traces_of(setting)) for m in (method, "tuned"))
        paired = estimate((times - tuned).mean(axis=1))
        cells.append(
            f"{setting} {interval(estimate(times.mean(axis=1)), 1)}, "
            f"99th {np.percentile(times, 99):.0f}, against tuned {interval(paired, 1, '+')}"
        )
    print(label, *cells, sep=" | ", flush=True)


def main(names: list[str]) -> None:
    if "rules" in names:
        for rule in (*RULES, "tuned"):
            show(rule, rule, *SETTINGS)
    if "shipped" in names:
        show("shipped", zoo.load("balancing"), *SETTINGS)
    if "tail" in names:
        for weight in (0.0, 0.3):
            bindings = "Stage.steps=300", f"BalancingData.tail_weight={weight}"
            flags = {"setting": "ten_uniform", "rules": "published"}
            model = trained(f"tail-{weight}", "reinforce", *bindings, **flags)
            show(f"tail_weight {weight}", model, "ten_uniform")


if __name__ == "__main__":
    main(chosen(["rules", "shipped", "tail"]))
