"""What the proxy tells its operators: Prometheus metrics, and a trace to train on."""

import dataclasses
import json
import time
from collections.abc import Iterator
from typing import BinaryIO

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from zoo.core.types import Json
from zoo.errors import warn_once
from zoo.problems.inference.proxy.pool import Pool
from zoo.problems.inference.proxy.tokens import Prompt

_BUCKETS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600)
_GAUGES = {
    "up": "Whether the backend takes requests.",
    "in_flight": "The requests that the backend has not finished.",
    "prefill_factor": "The time that a prompt takes, as a multiple of what the flags state.",
    "decode_factor": "The time that a reply takes, as a multiple of what the flags state.",
}
# Readers of JSON that use floats keep only 53 bits of a number.
_DROPPED_BITS = 10


@dataclasses.dataclass
class Call:
    """What became of one request. The last three fields are filled in once a reply has begun."""

    unix_time: float = dataclasses.field(default_factory=time.time)
    arrival: float = dataclasses.field(default_factory=time.monotonic)
    status: str = "cancelled"
    """An HTTP status, or `cancelled` by the client, or `failed` in the middle of the reply."""
    prompt: Prompt | None = None
    began: float = 0.0
    reply_tokens: int = 0

    @property
    def is_whole(self) -> bool:
        return self.status.startswith("2")


class Monitor:
    def __init__(self, pool: Pool, trace_log: BinaryIO | None):
        self._pool, self._trace_log = pool, trace_log
        self.registry = prometheus.CollectorRegistry()
        self.registry.register(self)
        prometheus.ProcessCollector(registry=self.registry)
        common: Json = {"namespace": "zoo_proxy", "registry": self.registry}
        self._requests = prometheus.Counter("requests", "Ended requests.", ["status"], **common)
        self.attempts = prometheus.Counter(
            "attempts", "Requests that ended on a backend.", ["backend", "status"], **common
        )
        common["buckets"] = _BUCKETS
        self._ttft = prometheus.Histogram("ttft_seconds", "The time to a first event.", **common)
        self._latency = prometheus.Histogram("latency_seconds", "The time to the end.", **common)

    def collect(self) -> Iterator[Metric]:
        meaning = "Choices that a rule made because the model had failed."
        yield CounterMetricFamily("zoo_proxy_fallbacks", meaning, self._pool.fallbacks)
        backends = [backend.describe() for backend in self._pool.backends.values()]
        for name, meaning in _GAUGES.items():
            gauge = GaugeMetricFamily(f"zoo_proxy_backend_{name}", meaning, labels=["backend"])
            for each in backends:
                gauge.add_metric(
                    [each["url"]], each["state"] == "up" if name == "up" else each[name]
                )
            yield gauge

    def record(self, call: Call) -> None:
        self._requests.labels(call.status).inc()
        if call.is_whole:
            self._latency.observe(time.monotonic() - call.arrival)
        if call.prompt and call.prompt.is_streamed:
            self._ttft.observe(call.began - call.arrival)
        if call.prompt and self._trace_log:
            line = {
                "timestamp": round(1000 * call.unix_time, 3),
                "input_length": call.prompt.tokens,
                "output_length": call.reply_tokens,
                "hash_ids": (call.prompt.keys >> _DROPPED_BITS).tolist(),
            }
            try:
                self._trace_log.write(json.dumps(line).encode() + b"\n")
            except OSError as error:
                warn_once(f"The trace log cannot be written: {error.strerror}.")
