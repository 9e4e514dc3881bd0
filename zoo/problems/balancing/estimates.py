"""What stands in for the estimate of a job that has none, both live and in a replay."""

import collections
import dataclasses
import statistics

import numpy as np

from zoo.problems.balancing.instances import Trace

_REMEMBERED = 101


class RecentEstimates:
    """The latest estimates. Their median stands in, since one wild value would ruin their mean."""

    def __init__(self) -> None:
        self._given = collections.deque[float](maxlen=_REMEMBERED)

    def add(self, estimate: float | None) -> None:
        if estimate:
            self._given.append(float(estimate))

    def usual(self) -> float:
        return statistics.median(self._given) if self._given else 1.0


def with_every_estimate(trace: Trace) -> Trace:
    """Replaces each estimate of 0 by the usual one of the jobs before it."""
    if trace.estimate.all():
        return trace
    recent, estimates = RecentEstimates(), []
    for estimate in trace.estimate.tolist():
        estimates.append(estimate or recent.usual())
        recent.add(estimate)
    return dataclasses.replace(trace, estimate=np.array(estimates))
