"""Scoring dispatchers job by job."""

from collections.abc import Mapping, Sequence

import numpy as np

from zoo.core.judge import Judge
from zoo.core.types import Json
from zoo.evaluation.report import policy_verdict
from zoo.problems.balancing import solution
from zoo.problems.balancing.instances import Trace

_FEWEST_CLUSTERS = 10


class BalancingJudge(Judge):
    """Scores job completion times.

    Neighbouring jobs are correlated, so intervals are clustered by trace or by long block of jobs.
    """

    unit, exact_scores = "jobs", False
    skipped = ("best", "untrained export")
    columns: Mapping[str, str] = {"p99_jct": "99th percentile"}

    def __init__(self, traces: Sequence[Trace], description: str):
        super().__init__("JCT", traces, description)
        runs = -(-_FEWEST_CLUSTERS // len(traces))
        self.clusters = np.concatenate(
            [
                n * runs + np.arange(len(trace)) * runs // len(trace)
                for n, trace in enumerate(traces)
            ]
        )

    def assess(self, answers: Sequence[Json]) -> tuple[np.ndarray, Json]:
        times = np.concatenate(
            [
                solution.completion_times(trace, solution.in_arrival_order(trace, answer))
                for trace, answer in zip(self.instances, answers, strict=True)
            ]
        )
        return times, {"p99_jct": float(np.percentile(times, 99))}

    def findings(self, report: Json) -> Json:
        over = "traces" if len(self.instances) >= _FEWEST_CLUSTERS else "long runs of jobs"
        return {
            "notes": [
                "JCT: a job's completion time, from its arrival to its finish.",
                f"±: 95% interval over {over}, paired.",
                policy_verdict(report),
            ]
        }
