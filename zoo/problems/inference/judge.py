"""Scoring routers request by request, and finding the highest load that each sustains."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent import futures
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.core.judge import Judge, long_runs
from zoo.core.types import Json
from zoo.evaluation.report import policy_verdict
from zoo.problems.inference import plot, solution
from zoo.problems.inference.instances import Options, Trace, rate_of
from zoo.problems.inference.solution import Play
from zoo.problems.inference.solvers.simulation import Outcome
from zoo.problems.inference.solvers.tuning import MOST_REQUESTS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TARGET_OVER_ALONE = 3
_LOW_LOAD, _LEAST_LOAD, _MOST_LOAD, _GROWTH = 0.05, 1e-5, 4.6, 1.35
"""A trace is replayed at growing shares of `Trace.capacity`, until it is far over the target."""
_BISECTIONS = 5


class InferenceJudge(Judge):
    unit, exact_scores = "requests", False
    skipped = ("best", "export", "untrained export")
    columns: Mapping[str, str] = {
        "p99_latency": "p99",
        "mean_ttft": "TTFT",
        "p99_ttft": "p99 TTFT",
        "highest_load": "highest load",
    }

    def __init__(self, traces: Sequence[Trace], description: str, options: Options):
        super().__init__("latency", traces, description)
        self.clusters = long_runs([len(trace) for trace in traces])
        self._swept = [trace.part(0, MOST_REQUESTS) for trace in traces]
        self._targets = [
            options.target_latency or _TARGET_OVER_ALONE * trace.latency_alone for trace in traces
        ]
        self._target_ttft = options.target_ttft or math.inf

    def assess(self, answers: Sequence[Any]) -> tuple[np.ndarray, Json]:
        joined = Outcome(*map(np.concatenate, zip(*(x.outcome for x in answers), strict=True)))
        rules = {"rules": [x["rule"] for x in answers]} if "rule" in answers[0] else {}
        # `findings` uses these and takes them out, so that its replays are not timed as answers.
        plays = {"plays": [answer.play for answer in answers]}
        return joined.latency, solution.statistics(joined) | rules | plays

    def findings(self, report: Json) -> Json:
        details = [row["details"] for row in report["rows"] if row["details"]]
        with futures.ThreadPoolExecutor(os.cpu_count()) as threads:
            list(threads.map(self._add_loads, details))
        return {"target_latency": self._targets[0], "notes": list(self._notes(report))}

    def plot(self, report: Json, figure: "Figure") -> None:
        plot.draw_loads(report, figure)

    def _add_loads(self, details: Json) -> None:
        cases = zip(details.pop("plays"), self._swept, self._targets, strict=True)
        curves, highest = zip(*(self._sweep(*case) for case in cases), strict=True)
        details["by_load"] = curves[0]
        is_known = None not in highest
        details["highest_load"] = (
            math.prod(x ** (1 / len(highest)) for x in highest) if is_known else None
        )

    def _sweep(self, play: Play, trace: Trace, target: float) -> tuple[list[Json], float | None]:
        """Returns the results at several loads, and the highest rate that meets the targets."""
        if not 0 < trace.rate < math.inf:
            return [], None
        capacity, points = trace.capacity, {}

        def excess(load: float) -> float:
            if load not in points:
                outcome = play(trace.at_rate(load * capacity))
                # In a closed loop, requests come more slowly than they are offered.
                points[load] = {"rate": rate_of(outcome.sent), **solution.statistics(outcome)}
            point = points[load]
            return float(max(point["mean_latency"] / target, point["p99_ttft"] / self._target_ttft))

        first = _LOW_LOAD
        # A trace with long pauses is busy at a mean load that is far lower.
        while excess(first) > 1 and first > _LEAST_LOAD:
            first /= _GROWTH**4
        load = first
        while excess(load) <= 2 and load * _GROWTH < _MOST_LOAD:
            load *= _GROWTH
        curve = [points[load] for load in sorted(points)]
        missed = [load for load in sorted(points) if excess(load) > 1]
        highest = 0.0 if missed else None
        if missed and missed[0] > first:
            low, high = max(load for load in points if load < missed[0]), missed[0]
            for _ in range(_BISECTIONS):
                middle = math.sqrt(low * high)
                low, high = (low, middle) if excess(middle) > 1 else (middle, high)
            highest = points[low]["rate"]
        return curve, highest

    def _notes(self, report: Json) -> Iterator[str]:
        traces: Sequence[Trace] = self.instances
        yield "These figures are simulated, with engines as the flags describe them."
        yield "Times are seconds. TTFT: the mean time to the first token. p99: the 99th percentile."
        is_one = len(set(self._targets)) == 1
        target = f"{self._targets[0]:.3g} s" if is_one else "three times that of a lone request"
        if self._target_ttft < math.inf:
            target += f", and a p99 TTFT under {self._target_ttft:g} s"
        yield (
            f"Highest load: the most requests a second with a mean latency under {target}. It is "
            "blank if the trace is too short to get there."
            + (" It is the geometric mean over the traces." if len(traces) > 1 else "")
        )
        rules = next(row for row in report["rows"] if row["method"] == "tuned")["details"]["rules"]
        yield f"tuned: the best rule and constants for each trace ({'; '.join(rules[:4])})."
        if tick := max(trace.tick for trace in traces):
            yield f"Requests with one timestamp were spread over the clock's tick, {tick:.3g} s."
        if ignored := sorted({name for trace in traces for name in trace.ignored}):
            yield f"Ignored, as --ignore asks: {', '.join(ignored)}."
        yield "±: 95% interval over long runs of requests, paired."
        yield policy_verdict(report)
