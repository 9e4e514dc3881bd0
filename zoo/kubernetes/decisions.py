"""What the extender tells its operators: Prometheus metrics, and a log of its decisions."""

import dataclasses
import datetime
import json
from typing import BinaryIO

import prometheus_client as prometheus

from zoo.errors import warn_once
from zoo.kubernetes.cluster import ClusterView
from zoo.kubernetes.resources import Json

REASONS = {
    "model": "The model scored it highest.",
    "model_among_preferred": "The model scored it highest of the nodes that preferences put first.",
    "no_opinion": "The model accepts none of the nodes, or does not know this kind of pod.",
    "outdated": "The view of the cluster is not up to date.",
    "late": "The scheduler has stopped waiting, because earlier requests took too long.",
    "failed": "The model failed.",
    "bad_request": "The request cannot be read.",
}
"""For each outcome, why a node was recommended or why none was."""

_BUCKETS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1)


@dataclasses.dataclass
class Decision:
    outcome: str = "failed"
    detail: str = ""
    pod: str | None = None
    node: str | None = None
    candidates: int = 0
    preferred: int = 0

    @property
    def reason(self) -> str:
        return f"{REASONS[self.outcome]} {self.detail}".strip()


class Monitor:
    def __init__(self, view: ClusterView, log: BinaryIO | None):
        self._log, self.registry = log, prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self.registry)
        common: Json = {"namespace": "zoo_extender", "registry": self.registry}
        self._decisions = prometheus.Counter("decisions", "Requests.", ["outcome"], **common)
        for outcome in REASONS:
            self._decisions.labels(outcome)
        self._seconds = prometheus.Histogram(
            "seconds", "The time to answer a request.", buckets=_BUCKETS, **common
        )
        gauges = {
            "ready": ("Whether the view of the cluster is up to date.", lambda: view.is_current),
            "nodes": ("The nodes that it knows.", lambda: view.sizes()["nodes"]),
            "pods": ("The unfinished pods that it knows.", lambda: view.sizes()["pods"]),
        }
        for name, (meaning, value) in gauges.items():
            prometheus.Gauge(name, meaning, **common).set_function(value)

    def record(self, decision: Decision, seconds: float) -> None:
        self._decisions.labels(decision.outcome).inc()
        self._seconds.observe(seconds)
        if self._log:
            line = {"time": datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")}
            line |= dataclasses.asdict(decision) | {"reason": decision.reason}
            del line["detail"]
            try:
                self._log.write(json.dumps(line | {"seconds": round(seconds, 4)}).encode() + b"\n")
            except OSError as error:
                warn_once(f"The decision log cannot be written: {error.strerror}.")
