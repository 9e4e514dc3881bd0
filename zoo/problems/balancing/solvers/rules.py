"""The classical dispatching rules. Each returns the server of every job in a trace."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from zoo.problems.balancing.instances import Trace

Rule = Callable[[Trace], np.ndarray]

_BY_SCORE = ("queued_work", "queued_time", "jsq", "sed", "ect", "lwl")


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


def _by_score(rule: str, trace: Trace) -> np.ndarray:
    servers = np.zeros(len(trace), np.int64)
    run_queues(rule, trace, servers)
    return servers


def run_queues(rule: str, trace: Trace, servers: np.ndarray) -> np.ndarray:
    """Returns each job's finish. `servers` is read under the rule "given", and else filled."""
    from zoo.problems.balancing.solvers import kernels

    given = trace.arrival, trace.size, trace.estimate, trace.rates
    arrival, size, estimate, rates = (np.array(values, float) for values in given)
    code, unwatched = getattr(kernels, rule.upper()), np.zeros((0, len(rates)))
    return kernels.dispatch(code, arrival, size, estimate, rates, trace.floors, servers, unwatched)


def _in_order_of_rate(rule: Rule, fastest_first: bool, trace: Trace) -> np.ndarray:
    order = np.argsort(-trace.rates if fastest_first else trace.rates, kind="stable")
    servers: np.ndarray = order[rule(dataclasses.replace(trace, rates=trace.rates[order]))]
    return servers


PUBLISHED_RULES: dict[str, Rule] = {
    "round_robin": round_robin,
    **{rule: functools.partial(_by_score, rule) for rule in _BY_SCORE},
    "sita_e": sita_e,
}
"""As in the published benchmark: ties go to the server that is listed first."""

RULES: dict[str, Rule] = {
    name: functools.partial(_in_order_of_rate, rule, name not in ("sed", "ect"))
    for name, rule in PUBLISHED_RULES.items()
}
"""Each rule in its better form, whatever the servers' order.

Ties go to the fastest server, and so do the smallest jobs of `sita_e`. Where `sed` or `ect` tie,
the job would finish as soon on either server, so it is better to keep the faster one free.
"""
