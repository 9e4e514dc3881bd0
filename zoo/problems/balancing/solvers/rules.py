"""The classical dispatching rules. Each returns the server of every job in a trace."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from zoo.problems.balancing.instances import Trace

Rule = Callable[[Trace], np.ndarray]

_BY_SCORE = ("queued_work", "queued_time", "jsq", "sed", "ect", "lwl")
BLEND_WEIGHTS = (0.0, 0.02, 0.05, 0.1, 0.2, 0.35, 0.6, 1.0)
_TUNING_JOBS, _MOST_SHUFFLES, _SEED = 20_000, 20, 7_023


def round_robin(trace: Trace) -> np.ndarray:
    return np.arange(len(trace)) % len(trace.rates)


def sita_e(trace: Trace) -> np.ndarray:
    """Each server takes a band of sizes that holds its share of the work, the smallest first.

    Outside a published setting, the bands come from the whole trace, so the rule sees ahead.
    """
    shares = trace.rates.cumsum()[:-1] / trace.rates.sum()
    if trace.setting is None:
        sizes = np.sort(trace.estimate)
        cuts = sizes[np.searchsorted(sizes.cumsum(), shares * sizes.sum()).clip(max=len(sizes) - 1)]
    elif trace.setting.is_pareto:
        cuts = 100 / (1 - shares) ** 2
    else:
        cuts = np.sqrt(100**2 + shares * (1000**2 - 100**2))
    return np.searchsorted(cuts, trace.estimate, side="right")


def power_of_two_choices(trace: Trace) -> np.ndarray:
    """Draws two different servers in proportion to their rates, and applies `lor` to those."""
    rng, ends = np.random.default_rng(_SEED), trace.rates.cumsum()
    first = np.searchsorted(ends[:-1], rng.uniform(0, ends[-1], len(trace)), side="right")
    taken = trace.rates[first]
    draw = rng.uniform(0, ends[-1] - taken)
    second = np.searchsorted(ends[:-1], draw + taken * (draw >= ends[first] - taken), side="right")
    return _by_score("lor", trace, pairs=np.column_stack([first, second]))


def blend(trace: Trace, weight: float | None = None) -> np.ndarray:
    """Minimises w + c d, for a server's work left w and the job's duration d on that server.

    Unlike `lwl` and `ect`, it corrects w whenever a job finishes, and scales the estimates to the
    true mean size. By default, c is the best for the same arrivals with their jobs shuffled. So the
    rule knows the workload, but not what comes next.
    """
    trace = _rescaled(trace)
    return _by_score("blend", trace, weight=_best_weight(trace) if weight is None else weight)


def _rescaled(trace: Trace, tolerance: float = 1.0) -> Trace:
    """Scales the estimates to the true mean size, if they are off by over a factor `tolerance`."""
    if not trace.estimate.any():
        return dataclasses.replace(trace, estimate=np.full(len(trace), trace.size.mean()))
    scale = trace.size.sum() / trace.estimate.sum()
    is_near = trace.has_estimates and 1 / tolerance <= scale <= tolerance
    return trace if is_near else dataclasses.replace(trace, estimate=trace.estimate * scale)


def _best_weight(trace: Trace) -> float:
    rng, total = np.random.default_rng(_SEED), np.zeros(len(BLEND_WEIGHTS))
    part = trace.part(0, _TUNING_JOBS)
    for _ in range(min(_TUNING_JOBS // len(part), _MOST_SHUFFLES)):
        jobs = rng.permutation(len(part))
        shuffled = dataclasses.replace(part, size=part.size[jobs], estimate=part.estimate[jobs])
        servers = np.zeros(len(part), np.int64)
        total += [
            (run_queues("blend", shuffled, servers, c) - part.arrival).sum() for c in BLEND_WEIGHTS
        ]
    return BLEND_WEIGHTS[int(total.argmin())]


def _by_score(rule: str, trace: Trace, **settings: Any) -> np.ndarray:
    servers = np.zeros(len(trace), np.int64)
    run_queues(rule, trace, servers, **settings)
    return servers


def run_queues(
    rule: str,
    trace: Trace,
    servers: np.ndarray,
    weight: float = 0.0,
    pairs: np.ndarray | None = None,
) -> np.ndarray:
    """Returns each job's finish. `servers` is read under the rule "given", and else filled."""
    from zoo.problems.balancing.solvers import kernels

    given = trace.arrival, trace.size, trace.estimate, trace.rates
    arrival, size, estimate, rates = (np.array(values, float) for values in given)
    code, unwatched = getattr(kernels, rule.upper()), np.zeros((0, len(rates)))
    return kernels.dispatch(
        code, arrival, size, estimate, rates, trace.floors, servers, unwatched, weight, pairs
    )


def _in_order_of_rate(rule: Rule, fastest_first: bool, trace: Trace) -> np.ndarray:
    # Estimates that are this far off are in another unit, which anyone would convert first.
    trace = _rescaled(trace, tolerance=2.0)
    order = np.argsort(-trace.rates if fastest_first else trace.rates, kind="stable")
    servers: np.ndarray = order[rule(dataclasses.replace(trace, rates=trace.rates[order]))]
    return servers


PUBLISHED_RULES: dict[str, Rule] = {
    "round_robin": round_robin,
    **{rule: functools.partial(_by_score, rule) for rule in _BY_SCORE},
    "sita_e": sita_e,
}
"""As in the published benchmark: ties go to the server that is listed first."""

_PROXY_RULES: dict[str, Rule] = {
    "lor": functools.partial(_by_score, "lor"),
    "p2c": power_of_two_choices,
    "blend": blend,
}

RULES: dict[str, Rule] = {
    name: functools.partial(_in_order_of_rate, rule, name not in ("sed", "ect"))
    for name, rule in (PUBLISHED_RULES | _PROXY_RULES).items()
}
"""Each rule in its better form, whatever the servers' order.

Ties go to the fastest server, and so do the smallest jobs of `sita_e`. Where `sed` or `ect` tie,
the job would finish as soon on either server, so it is better to keep the faster one free.
"""
