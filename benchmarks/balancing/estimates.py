"""The shipped model against the best rule, as the estimates of the sizes get worse.

python -m benchmarks.balancing.estimates [SETTING ...] [azure] [surges]
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

import zoo
from benchmarks.balancing.public import AZURE, traces_of
from benchmarks.data import chosen, public_data, record
from zoo.evaluation.report import interval
from zoo.evaluation.statistics import estimate
from zoo.problems.balancing import PROBLEM, solution
from zoo.problems.balancing.generator import with_noise, without_estimates
from zoo.problems.balancing.instances import SETTINGS, Options, Trace
from zoo.problems.balancing.learning.decoding import Replayer
from zoo.problems.balancing.solvers import rules

NOISES = (0, 0.25, 0.5, 1, 2)


def blend(weight: float, trace: Trace) -> np.ndarray:
    order = np.argsort(-trace.rates, kind="stable")
    return order[rules.blend(dataclasses.replace(trace, rates=trace.rates[order]), weight)]


# Every fixed c competes too, so w + c d gets the c that is best on the test episodes themselves.
RIVALS = rules.RULES | {f"blend {c:g}": functools.partial(blend, c) for c in rules.BLEND_WEIGHTS}


@functools.cache
def networks() -> dict[str, Replayer]:
    model = zoo.load("balancing")
    return {
        "shipped": Replayer(model.network),
        "untrained": Replayer(model.untrained_network()),
    }


def show(label: str, traces: Sequence[Trace]) -> float:
    """Returns the shipped model's lead in percent.

    Intervals are over the traces, or over 20 runs of jobs if there is only one.
    """

    def times(choices: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(list(map(solution.completion_times, traces, choices)))

    by_rule = {name: times(list(map(rule, traces))) for name, rule in RIVALS.items()}
    name, best = min(by_rule.items(), key=lambda item: item[1].mean())
    clusters = np.arange(len(best)) * max(len(traces), 20) // len(best)
    cells = [label, f"{name} {best.mean():.0f} ({np.percentile(best, 99):.0f})"]
    by_network = {method: times(dispatch(traces)) for method, dispatch in networks().items()}
    for method, own in by_network.items():
        lead = interval(estimate(100 * (own - best) / best.mean(), clusters), 1, "+")
        cells.append(f"{method} {own.mean():.0f} ({np.percentile(own, 99):.0f}), {lead}%")
    print(*cells, sep=" | ", flush=True)
    return 100 * (1 - by_network["shipped"].mean() / best.mean())


def show_levels(name: str, traces: Sequence[Trace]) -> float:
    """Returns the lead without estimates."""
    for noise in NOISES:
        rng = np.random.default_rng(0)
        show(f"{name}, {noise}", [with_noise(trace, noise, rng) for trace in traces])
    return show(f"{name}, none", list(map(without_estimates, traces)))


def show_azure() -> None:
    """The whole trace, which no shipped weight has seen."""
    file = public_data() / "balancing" / "azure_llm_conv.csv"
    (whole,) = traces_of("ten_x4", file.name)
    prompted = PROBLEM.read(file, Options(**AZURE, estimate="context_tokens"))
    show("azure, the prompt alone", [prompted])
    # Rules need estimates of the right scale, so this adds the mean size of the replies.
    reply = (prompted.size - prompted.estimate).mean()
    lead = show(
        "azure, prompt and mean reply",
        [dataclasses.replace(prompted, estimate=prompted.estimate + reply)],
    )
    record("balancing", prompt=lead, none=show_levels("azure", [whole]))


def show_surges() -> None:
    """`ten_uniform`, where 100 jobs at 1.5 times the rate alternate with 100 at 0.75 times."""
    pace = np.resize(np.repeat([1 / 1.5, 1 / 0.75], 100), 1_000)
    traces = traces_of("ten_uniform")
    show_levels(
        "surges", [dataclasses.replace(t, arrival=(t.gaps * pace).cumsum()) for t in traces]
    )


def main(names: list[str]) -> None:
    for name in names:
        if name in SETTINGS:
            show_levels(name, traces_of(name))
        else:
            {"azure": show_azure, "surges": show_surges}[name]()


if __name__ == "__main__":
    main(chosen([*SETTINGS, "azure", "surges"]))
