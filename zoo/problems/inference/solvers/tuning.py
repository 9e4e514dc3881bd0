"""Finding the rule, and the constants, that give a trace its least mean latency."""

import os
from collections.abc import Iterable
from concurrent import futures

from zoo.problems.inference.instances import Trace
from zoo.problems.inference.solvers import policies, simulation
from zoo.problems.inference.solvers.policies import Policy

MOST_REQUESTS = 30_000
"""Work that replays a trace many times uses only so many of its first requests."""


def best_variant(trace: Trace, rules: Iterable[str] = policies.RULES) -> tuple[str, Policy]:
    """Tries every variant of the rules on this very trace, and returns the best with its name."""
    variants = [variant for name in rules for variant in policies.variants(name)]
    start = trace.part(0, MOST_REQUESTS)
    with futures.ThreadPoolExecutor(os.cpu_count()) as threads:
        means = list(threads.map(lambda x: simulation.play(x[1], start).latency.mean(), variants))
    return variants[means.index(min(means))]
