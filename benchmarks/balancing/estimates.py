"""The shipped model against the best rule, as the estimates of the sizes get worse.

python -m benchmarks.balancing.estimates [SETTING ...] [azure] [surges] [bursts]
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

import zoo
from benchmarks.balancing.public import traces_of
from benchmarks.data import chosen, record
from benchmarks.tables import write_row
from zoo.core.types import Json
from zoo.evaluation.report import interval
from zoo.evaluation.statistics import estimate
from zoo.problems.balancing import solution
from zoo.problems.balancing.generator import with_noise, without_estimates
from zoo.problems.balancing.instances import SETTINGS, Trace
from zoo.problems.balancing.solvers import rules

NOISES = (0, 0.25, 0.5, 1, 2)
HEADLINE_NOISE = 0.5
# The manual's columns by the level of noise, where None means that there are no estimates.
COLUMNS = {0: "Exact sizes", 0.5: "`--noise=0.5`", 1: "`--noise=1`", None: "No estimates"}


def blend(weight: float, trace: Trace) -> np.ndarray:
    order = np.argsort(-trace.rates, kind="stable")
    return order[rules.blend(dataclasses.replace(trace, rates=trace.rates[order]), weight)]


# Every fixed c competes too, so w + c d gets the c that is best on the test episodes themselves.
RIVALS = rules.RULES | {f"blend {c:g}": functools.partial(blend, c) for c in rules.BLEND_WEIGHTS}


@functools.cache
def networks() -> dict[str, Callable[[Sequence[Trace]], Sequence[np.ndarray]]]:
    from zoo.problems.balancing.learning.decoding import Replayer

    model = zoo.load("balancing")
    return {
        "shipped": Replayer(model.network),
        "untrained": Replayer(model.untrained_network()),
    }


def show(label: str, traces: Sequence[Trace]) -> Json:
    """Returns the shipped model's change in mean completion time, in percent.

    Intervals are over the traces, or over 20 runs of jobs if there are fewer.
    """

    def times(choices: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(list(map(solution.completion_times, traces, choices)))

    by_rule = {name: times(list(map(rule, traces))) for name, rule in RIVALS.items()}
    name, best = min(by_rule.items(), key=lambda item: item[1].mean())
    clusters = np.arange(len(best)) * max(len(traces), 20) // len(best)
    cells = [label, f"{name} {best.mean():.0f} ({np.percentile(best, 99):.0f})"]
    by_network = {method: times(dispatch(traces)) for method, dispatch in networks().items()}
    changes = {}
    for method, own in by_network.items():
        changes[method] = estimate(100 * (own - best) / best.mean(), clusters)
        lead = interval(changes[method], 1, "+")
        cells.append(f"{method} {own.mean():.0f} ({np.percentile(own, 99):.0f}), {lead}%")
    print(*cells, sep=" | ", flush=True)
    return changes["shipped"]


def write_table(name: str, changes: Mapping[float | None, Json]) -> None:
    cells = {column: f"{interval(changes[noise], 1, '+')}%" for noise, column in COLUMNS.items()}
    write_row("balancing", f"`{name}`" if name in SETTINGS else name.capitalize(), cells)


def show_levels(name: str, traces: Sequence[Trace]) -> dict[float | None, Json]:
    """Returns the change at each level of noise, and writes the manual's row."""
    changes: dict[float | None, Json] = {}
    for noise in NOISES:
        rng = np.random.default_rng(0)
        noisy = [with_noise(trace, noise, rng) for trace in traces]
        changes[noise] = show(f"{name}, {noise}", noisy)
    changes[None] = show(f"{name}, none", list(map(without_estimates, traces)))
    write_table(name, changes)
    return changes


def show_azure() -> None:
    """Real arrivals and sizes, which no shipped weight has seen, on simulated workers."""
    show_levels("azure", traces_of("ten_x4", "azure_llm_conv.csv"))


def show_bursts() -> None:
    """`ten_uniform` joined into 10 traces, where 2,500 jobs at a time come ten times as fast."""
    episodes, traces = traces_of("ten_uniform"), []
    for first in range(0, 100, 10):
        joined = episodes[first : first + 10]
        size = np.concatenate([episode.size for episode in joined])
        gaps = np.concatenate([episode.gaps for episode in joined]) / 10
        gaps[2_500::2_500] += 0.9 * 2_500 * SETTINGS["ten_uniform"].mean_gap
        traces.append(
            dataclasses.replace(joined[0], arrival=gaps.cumsum(), size=size, estimate=size)
        )
    show_levels("bursts", traces)


def show_surges() -> None:
    """`ten_uniform`, where 100 jobs at 1.5 times the rate alternate with 100 at 0.75 times."""
    pace = np.resize(np.repeat([1 / 1.5, 1 / 0.75], 100), 1_000)
    traces = traces_of("ten_uniform")
    show_levels(
        "surges", [dataclasses.replace(t, arrival=(t.gaps * pace).cumsum()) for t in traces]
    )


def main(names: list[str]) -> None:
    for name in names:
        if name not in SETTINGS:
            {"azure": show_azure, "surges": show_surges, "bursts": show_bursts}[name]()
            continue
        changes = show_levels(name, traces_of(name))
        if name.startswith("ten_"):
            record("balancing", **{name: -changes[HEADLINE_NOISE]["mean"]})


if __name__ == "__main__":
    main(chosen([*SETTINGS, "azure", "surges", "bursts"]))
