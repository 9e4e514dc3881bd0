"""Mean and 99th-percentile completion times on the public test episodes and the Azure trace.

python -m benchmarks.balancing.results [rules] [shipped] [noise] [azure] [tail] [ablation] [SETTING]
"""

import time

import numpy as np

import zoo
from benchmarks.balancing.public import AZURE, times_under, traces_of, trained
from benchmarks.data import chosen, public_data
from zoo.evaluation.report import interval, print_report
from zoo.evaluation.statistics import estimate
from zoo.problems.balancing.generator import with_noise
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


def show_noise() -> None:
    for setting in ("ten_uniform", "ten_pareto"):
        for noise in (0, 0.25, 0.5, 1):
            rng = np.random.default_rng(0)
            traces = [with_noise(trace, noise, rng) for trace in traces_of(setting)]
            methods = {
                "policy": zoo.load("balancing"),
                **{r: r for r in ("lwl", "ect", "jsq", "sed")},
            }
            means = {n: round(times_under(m, setting, traces).mean()) for n, m in methods.items()}
            print(setting, f"noise {noise}", means, flush=True)


def show_azure() -> None:
    """Both models are judged on the last 30% of the trace, which training leaves out."""
    file = public_data() / "balancing" / "azure_llm_conv.csv"
    own = trained("azure", "default", "Stage.steps=400", input=file, **AZURE)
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
            variant = trained(name, "default", "Stage.steps=300", VARIANTS[name], **flags)
            show(name, variant, "ten_uniform")
            show("without", trained("short", "default", "Stage.steps=300", **flags), "ten_uniform")
        else:
            {"noise": show_noise, "azure": show_azure}[name]()
        print(f"({name} took {time.monotonic() - started:.0f} s)")


if __name__ == "__main__":
    main(chosen(["rules", "shipped", "noise", "azure", *VARIANTS, *SETTINGS]))
