"""What the built-in server tells its operators: Prometheus metrics and an access log."""

import dataclasses
import datetime
import json
import logging
import logging.handlers
import sys
import time
from collections import Counter
from collections.abc import Callable

import numpy as np
import prometheus_client as prometheus

from zoo.core.types import Arrays
from zoo.errors import warn_once

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


@dataclasses.dataclass
class Call:
    """What is known of one prediction request. It stays empty where the request names no model."""

    entrypoint: str
    client: str
    arrival: float = dataclasses.field(default_factory=time.monotonic)
    model_name: str = ""
    version: str = ""
    status: str = "OK"
    rows: int = 0
    faulty_rows: int = 0
    arms: Counter[bytes] = dataclasses.field(default_factory=Counter)
    unseen_categories: Counter[bytes] = dataclasses.field(default_factory=Counter)

    def count_rows(self, outputs: Arrays) -> None:
        self.rows = max((len(x) if x.ndim else 1 for x in outputs.values()), default=0)
        if "status" in outputs:
            self.faulty_rows = int(np.count_nonzero(outputs["status"] != b"ok"))
        if "unseen_categories" in outputs:
            self.unseen_categories.update(b" ".join(outputs["unseen_categories"].flat).split())
        if "arm" in outputs and outputs["arm"].dtype == object:
            self.arms.update(outputs["arm"].flat)


class Monitor:
    """Records each finished request.

    Args:
        access_log: A file to append one JSON line a request to, `-` for standard output, or None.
    """

    def __init__(self, access_log: str | None):
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        served = "model_name", "version"
        self._requests = prometheus.Counter(
            "zoo_requests",
            "Prediction requests.",
            [*served, "entrypoint", "status"],
            registry=registry,
        )
        self._seconds = prometheus.Histogram(
            "zoo_request_seconds",
            "The time from a successful request's arrival to its reply.",
            [*served, "entrypoint"],
            registry=registry,
            buckets=_BUCKETS,
        )
        self._rows = prometheus.Counter("zoo_rows", "Rows answered.", served, registry=registry)
        self._faulty_rows = prometheus.Counter(
            "zoo_faulty_rows", "Rows whose status was not ok.", served, registry=registry
        )
        self._arms = prometheus.Counter(
            "zoo_arms", "Rows that got each arm.", [*served, "arm"], registry=registry
        )
        self._unseen = prometheus.Counter(
            "zoo_unseen_categories",
            "Rows with a category that training did not see.",
            [*served, "input"],
            registry=registry,
        )
        self._waiting = prometheus.Gauge(
            "zoo_waiting_requests", "Requests in the queue.", ["model_name"], registry=registry
        )
        self._log: logging.Handler | None = None
        if access_log == "-":
            self._log = logging.StreamHandler(sys.stdout)
        elif access_log:
            self._log = logging.handlers.WatchedFileHandler(access_log, encoding="utf-8")

    def watch_queue(self, model_name: str, waiting: Callable[[], float]) -> None:
        self._waiting.labels(model_name).set_function(waiting)

    def record(self, call: Call) -> None:
        seconds, served = time.monotonic() - call.arrival, (call.model_name, call.version)
        self._requests.labels(*served, call.entrypoint, call.status).inc()
        if call.status == "OK":
            self._seconds.labels(*served, call.entrypoint).observe(seconds)
            self._rows.labels(*served).inc(call.rows)
            self._faulty_rows.labels(*served).inc(call.faulty_rows)
            for metric, counts in ((self._arms, call.arms), (self._unseen, call.unseen_categories)):
                for label, count in counts.items():
                    metric.labels(*served, label.decode(errors="replace")).inc(count)
        if self._log:
            line = {"time": datetime.datetime.now(datetime.UTC).isoformat(), **vars(call)}
            del line["arrival"], line["arms"], line["unseen_categories"]
            line["seconds"] = round(seconds, 6)
            try:
                self._log.handle(logging.makeLogRecord({"msg": json.dumps(line)}))
            except OSError as error:
                warn_once(f"The access log cannot be written: {error}.")

    def metrics(self) -> bytes:
        return prometheus.generate_latest(self._registry)
