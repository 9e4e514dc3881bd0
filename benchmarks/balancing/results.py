"""Mean and 99th-percentile completion times on the public test episodes and the Azure trace.

python -m benchmarks.balancing.results [rules] [shipped] [azure] [tail] [ablation] [SETTING]
"""

import time

import numpy as np

import zoo
from benchmarks.balancing.public import AZURE, times_under, traces_of, trained
from benchmarks.data import chosen, public_data
from zoo.evaluation.report import interval, print_report
from zoo.evaluation.statistics import estimate
from zoo.problems.balancing.instances import SETTINGS
from zoo.problems.balancing.solvers.rules import RULES

VARIANTS = {"tail": "BalancingData.tail_weight=0.3", "ablation": "BalancingPolicy.pools=False"}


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


def show_azure() -> None:
    """Both models are judged on the last 30% of the trace, which training leaves out."""
    file = public_data() / "balancing" / "azure_llm_conv.csv"
    own = trained("azure", "reinforce", "Stage.steps=400", input=file, **AZURE)
    (whole,) = traces_of("ten_x4", file.name)
    later = whole.part(round(0.7 * len(whole)), len(whole))
    print_report(
        zoo.evaluate([own, "balancing"], input={"arrival": later.arrival, "size": later.size})
    )


def main(names: list[str]) -> None:
    for name in names:
        started = time.monotonic()
        if name == "rules":
            for rule in (*RULES, "tuned"):
                show(rule, rule, *SETTINGS)
        elif name == "shipped":
            show(name, zoo.load("balancing"), *SETTINGS)
        elif name in SETTINGS:
            show("trained for it", trained(name, "long", setting=name, rules="published"), name)
        elif name in VARIANTS:
            flags = {"setting": "ten_uniform", "rules": "published"}
            variant = trained(name, "reinforce", "Stage.steps=300", VARIANTS[name], **flags)
            show(name, variant, "ten_uniform")
            show(
                "without", trained("short", "reinforce", "Stage.steps=300", **flags), "ten_uniform"
            )
        else:
            show_azure()
        print(f"({name} took {time.monotonic() - started:.0f} s)")


if __name__ == "__main__":
    main(chosen(["rules", "shipped", "azure", *VARIANTS, *SETTINGS]))
