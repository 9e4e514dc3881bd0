"""Scoring dispatchers job by job."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from zoo.core.judge import FEWEST_CLUSTERS, Judge, long_runs
from zoo.core.types import Json
from zoo.evaluation.report import policy_verdict
from zoo.problems.balancing import solution
from zoo.problems.balancing.instances import Trace


class BalancingJudge(Judge):
    """Scores job completion times.

    Neighbouring jobs are correlated, so intervals are clustered by trace or by long block of jobs.
    """

    unit, exact_scores = "jobs", False
    skipped = ("best", "untrained export")
    columns: Mapping[str, str] = {"p99_jct": "99th percentile"}

    def __init__(self, traces: Sequence[Trace], description: str):
        super().__init__("JCT", traces, description)
        self.clusters = long_runs([len(trace) for trace in traces])

    def assess(self, answers: Sequence[Json]) -> tuple[np.ndarray, Json]:
        times = np.concatenate(
            [
                solution.completion_times(trace, solution.in_arrival_order(trace, answer))
                for trace, answer in zip(self.instances, answers, strict=True)
            ]
        )
        return times, {"p99_jct": float(np.percentile(times, 99))}

    def findings(self, report: Json) -> Json:
        over = "traces" if len(self.instances) >= FEWEST_CLUSTERS else "long runs of jobs"
        return {
            "notes": [
                "This simulates workers that run one job at a time. It does not hold for servers "
                "that run many at once, as web servers and language models do.",
                *self._assumptions(),
                "JCT: a job's completion time, from its arrival to its finish.",
                f"±: 95% interval over {over}, paired.",
                policy_verdict(report),
            ]
        }

    def _assumptions(self) -> Iterator[str]:
        traces: Sequence[Trace] = self.instances
        if all(np.array_equal(each.size, each.estimate) and not each.noise for each in traces):
            yield (
                "Every method knows each job's exact size in advance. If your dispatcher would "
                "not, pass --estimate=COLUMN, --estimate=none or --noise."
            )
        if left_out := sum(trace.left_out for trace in traces):
            yield f"Rows left out for lack of a size: {left_out:,}."
        if ignored := sorted({name for trace in traces for name in trace.ignored}):
            yield f"Ignored, as --ignore asks: {', '.join(ignored)}."
