"""The shipped, the untrained and the adapted network against the best rule, in our simulator.

python -m benchmarks.inference.results [loads] [fleets] [adapted] [capacity]
"""

import dataclasses
from typing import NamedTuple

import zoo
from benchmarks.data import chosen, record
from benchmarks.inference.public import FLEETS, LOADS, adapted, case
from benchmarks.tables import write_row
from zoo.core import host
from zoo.core.judge import long_runs
from zoo.core.methods import Budget
from zoo.core.types import Json
from zoo.evaluation.comparison import compare
from zoo.evaluation.report import interval, print_report
from zoo.evaluation.statistics import estimate
from zoo.problems.inference import solution
from zoo.problems.inference.instances import Options, Trace
from zoo.problems.inference.solvers import policies, simulation, tuning
from zoo.problems.inference.solvers.policies import Policy

MIXED = {
    "iteration_ms": [5.7, 11.4] * 4,
    "prefill_ms": [0.019, 0.038] * 4,
    "context_ms": [0.045, 0.09] * 4,
    "memory": [1 << 20, 1 << 19] * 4,
}
MISJUDGED = {
    "mixed, not stated": MIXED,
    "30% slower than stated": {"iteration_ms": 7.41, "prefill_ms": 0.0247, "context_ms": 0.0585},
    "30% faster than stated": {"iteration_ms": 3.99, "prefill_ms": 0.0133, "context_ms": 0.0315},
    "prefill 30% slower, the rest faster": {
        "iteration_ms": 3.99,
        "prefill_ms": 0.0247,
        "context_ms": 0.0315,
    },
    "30% less memory than stated": {"memory": 734_003},
}
# The cases that the manual shows, as the trace, the replicas and the load.
ROWS = (
    ("chat", 8, "light"),
    ("chat", 8, "busy"),
    ("chat", 8, "overload"),
    ("chat", 32, "busy"),
    ("chat", "8 mixed", "busy"),
    ("agents", 4, "busy"),
    ("agents", 8, "busy"),
    ("agents", 32, "light"),
    ("agents", 32, "overload"),
)


class Changes(NamedTuple):
    """Changes against the best rule, in percent."""

    latency: Json
    p99_ttft: float
    untrained_latency: float | None


def write_table(name: str, replicas: int | str, load: str, changes: Changes) -> None:
    if (name, replicas, load) in ROWS:
        cells = {
            "Mean latency": f"{interval(changes.latency, 1, '+')}%",
            "p99 TTFT": f"{changes.p99_ttft:+.0f}%",
            "Untrained, mean latency": f"{changes.untrained_latency:+.1f}%",
        }
        write_row("inference", f"`{name}`, {replicas}, {load}", cells)


def show(label: str, trace: Trace, policy: Policy, untrained: Policy | None = None) -> Changes:
    """Prints how the policy compares with the best rule on this trace."""
    description, best = tuning.best_variant(trace)
    rule, ours = (simulation.play(each, trace) for each in (best, policy))
    rule_figures, figures = solution.statistics(rule), solution.statistics(ours)
    change = estimate(
        100 * (ours.latency - rule.latency) / rule.latency.mean(), long_runs([len(trace)])
    )
    cells = [label, f"{trace.rate:.1f}", f"`{description.split()[0]}` {rule.latency.mean():.2f}"]
    cells.append(f"{interval(change, 1, '+')}%")
    cells += [
        f"{figures[x] / rule_figures[x] - 1:+.0%}" for x in ("p99_latency", "mean_ttft", "p99_ttft")
    ]
    untrained_change = None
    if untrained:
        mean = simulation.play(untrained, trace).latency.mean()
        untrained_change = 100 * (mean / rule.latency.mean() - 1)
        cells.append(f"{untrained_change:+.1f}%")
    print(f"| {' | '.join(cells)} |", flush=True)
    p99_ttft = 100 * (figures["p99_ttft"] / rule_figures["p99_ttft"] - 1)
    return Changes(change, p99_ttft, untrained_change)


def main(parts: list[str]) -> None:
    model = zoo.load("inference")
    shipped = solution.stored_policy(model)
    untrained = policies.with_weights(host.live_weights(model.untrained_network(0)))
    print("Case | Requests a second | Best rule | Latency | p99 | TTFT | p99 TTFT | Untrained")
    if "loads" in parts:
        changes = {
            (name, replicas, load): show(
                f"`{name}`, {replicas}, {load}", case(name, replicas, load), shipped, untrained
            )
            for name, loads in LOADS.items()
            for replicas in FLEETS
            for load in loads
        }
        record("inference", chat=-changes["chat", 8, "busy"].latency["mean"])
        for row, found in changes.items():
            write_table(*row, found)
    if "fleets" in parts:
        for name in LOADS:
            found = show(f"`{name}`, mixed", case(name, 8, "busy", **MIXED), shipped, untrained)
            write_table(name, "8 mixed", "busy", found)
            for label, engines in MISJUDGED.items():
                trace = case(name, 8, "busy", **engines)
                trace = dataclasses.replace(trace, stated_engines=Options().engines(8))
                show(f"`{name}`, {label}", trace, shipped, untrained)
    if "adapted" in parts:
        for replicas in (4, 8):
            policy = solution.stored_policy(adapted("chat", replicas, "busy"))
            show(f"`chat`, {replicas}, busy", case("chat", replicas, "busy"), policy)
    if "capacity" in parts:
        for name in LOADS:
            judge = model.problem.judge([model], [case(name, 8, "busy")], name, Options())
            print_report(compare([model], judge, Budget()))


if __name__ == "__main__":
    main(chosen(["loads", "fleets", "adapted", "capacity"]))
