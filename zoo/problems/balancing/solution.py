"""The completion times and the answer that follow from any choice of servers."""

from collections.abc import Callable

import numpy as np

from zoo.core.methods import Method
from zoo.core.types import Json
from zoo.problems.balancing.generator import with_seeded_noise
from zoo.problems.balancing.instances import Trace
from zoo.problems.balancing.solvers.rules import run_queues


def completion_times(trace: Trace, servers: np.ndarray) -> np.ndarray:
    times: np.ndarray = run_queues("given", trace, servers.astype(np.int64)) - trace.arrival
    return times


def describe(trace: Trace, servers: np.ndarray) -> Json:
    """Returns the answer, which lists the servers in the order of the table's rows."""
    times = completion_times(trace, servers)
    answer: Json = {"mean_jct": float(times.mean()), "p99_jct": float(np.percentile(times, 99))}
    if trace.left_out:
        answer["rows_left_out"] = trace.left_out
    if trace.ignored:
        answer["ignored"] = list(trace.ignored)
    by_row = np.full(len(trace) + trace.left_out, None)
    by_row[slice(None) if trace.rows is None else trace.rows] = servers.tolist()
    return answer | {"servers": by_row.tolist()}


def as_method(choose: Callable[[Trace], np.ndarray]) -> Method:
    return lambda trace, budget: describe(trace, choose(with_seeded_noise(trace, budget.seed)))


def in_arrival_order(trace: Trace, answer: Json) -> np.ndarray:
    servers = np.array(answer["servers"])
    return (servers if trace.rows is None else servers[trace.rows]).astype(int)
