"""Dispatching live jobs through the export, one call per event. This needs no TensorFlow."""

import collections
import dataclasses
import threading
import time
from collections.abc import Hashable
from typing import Any

import numpy as np

from zoo.core.model import Predictor
from zoo.core.problem import Predict
from zoo.core.types import Arrays
from zoo.errors import UserError, require, require_number
from zoo.exporting.requests import only_row
from zoo.problems.balancing.instances import (
    IN_FLIGHT,
    IN_FLIGHT_STATE_SIZE,
    MAX_FINISHED,
    MAX_VALUE,
    Options,
    sees_in_flight,
)


@dataclasses.dataclass
class _Server:
    estimates: collections.OrderedDict[Hashable, float] = dataclasses.field(
        default_factory=collections.OrderedDict
    )
    """Those of the jobs in flight, oldest first. The oldest is taken to be running."""
    waiting: float = 0.0
    """Their sum, without the oldest."""
    since: float = 0.0
    """When the server last started on a job."""

    @property
    def running(self) -> float:
        return next(iter(self.estimates.values()), 0.0)

    def add(self, job: Hashable, estimate: float, now: float) -> None:
        if self.estimates:
            self.waiting += estimate
        else:
            self.since = now
        self.estimates[job] = estimate

    def remove(self, job: Hashable, now: float) -> float:
        was_running = job == next(iter(self.estimates))
        estimate = self.estimates.pop(job)
        waiting = self.waiting - (self.running if was_running else estimate)
        self.waiting = max(waiting, 0.0) if len(self.estimates) > 1 else 0.0
        self.since = now if was_running else self.since
        return estimate


class Proxy:
    """The state of a `Dispatcher`, for any function that reaches the `in_flight` signature."""

    def __init__(self, predict: Predict, rates: Any):
        found = Options(rates=rates).server_rates()
        if found is None:
            raise UserError("Give the servers' rates, as in rates=[2, 2, 4.5].")
        self._rates, self._predict = found, predict
        self._servers = [_Server() for _ in found]
        self._server_of: dict[Hashable, int] = {}
        self._finished = collections.deque[tuple[float, float]](maxlen=MAX_FINISHED)
        self._state = np.zeros(IN_FLIGHT_STATE_SIZE)
        self._estimates_sum, self._estimates_count = 0.0, 0
        self._has_own_clock: bool | None = None
        self._now, self._lock = -np.inf, threading.Lock()
        # The first call compiles, which should not hold up a real job.
        self._ask(1.0, 0.0)

    @property
    def in_flight(self) -> list[int]:
        """The number of unfinished jobs on each server."""
        return [len(server.estimates) for server in self._servers]

    def arrive(self, job: Hashable, estimate: float | None = None, now: float | None = None) -> int:
        """Returns the server for a new job, counted from 0, and notes the job as sent there.

        Args:
            job: Any name that no other job in flight has.
            estimate: The job's expected size, in any unit. If it is 0 or left out, the job is taken
                for an average one.
            now: The time, which must never go back.
        """
        if estimate is not None:
            require_number("estimate", estimate, high=MAX_VALUE)
        with self._lock:
            require(job not in self._server_of, f"The job {job!r} is already in flight.")
            now, size = self._time(now), estimate or self._usual_estimate()
            reply = self._ask(float(size), now)
            server, self._state = int(reply["server"]), reply["next_state"]
            self._finished.clear()
            self._servers[server].add(job, float(size), now)
            self._server_of[job] = server
            if estimate:
                self._estimates_sum += float(estimate)
                self._estimates_count += 1
            return server

    def complete(self, job: Hashable, now: float | None = None) -> None:
        """Notes that a job has finished. The time that its server spent on it gives its size."""
        with self._lock:
            index, now = self._find(job), self._time(now)
            server = self._servers[index]
            size = min((now - server.since) * self._rates[index], MAX_VALUE)
            self._finished.append((server.remove(job, now), size))
            # Also if the job overtook an older one, so that no time is counted twice.
            server.since = now
            del self._server_of[job]

    def cancel(self, job: Hashable, now: float | None = None) -> None:
        """Forgets a job that failed or timed out, and learns nothing from it."""
        with self._lock:
            self._servers[self._find(job)].remove(job, self._time(now))
            del self._server_of[job]

    def _find(self, job: Hashable) -> int:
        require(job in self._server_of, f"The job {job!r} is not in flight.")
        return self._server_of[job]

    def _usual_estimate(self) -> float:
        return self._estimates_sum / self._estimates_count if self._estimates_sum else 1.0

    def _time(self, now: float | None) -> float:
        is_given = now is not None
        require(self._has_own_clock in (None, is_given), "Give `now` in every call, or in none.")
        now = time.monotonic() if now is None else now
        require_number("now", now, -MAX_VALUE, MAX_VALUE)
        require(
            now >= self._now, f"now is {now!r}, which is before the last event's {self._now!r}."
        )
        self._has_own_clock, self._now = is_given, now
        return now

    def _ask(self, estimate: float, now: float) -> Arrays:
        servers, finished = self._servers, np.array([*self._finished] or [(0.0, 0.0)])
        row = {
            "server_count": np.int32(len(servers)),
            "rates": self._rates,
            "in_flight": np.array(self.in_flight, np.int32),
            "running_estimate": [server.running for server in servers],
            "running_age": [float(now - s.since) if s.estimates else 0.0 for s in servers],
            "waiting_estimate": [server.waiting for server in servers],
            "estimate": estimate,
            "finished_count": np.int32(len(self._finished)),
            "finished_estimate": finished[:, 0],
            "finished_size": finished[:, 1],
            "state": self._state,
        }
        return only_row(self._predict({name: np.array([x]) for name, x in row.items()}, IN_FLIGHT))


class Dispatcher(Proxy):
    """Chooses a server for each arriving job, and learns from those that finish.

    It may be shared between threads. Times are in seconds of `time.monotonic`, unless every call
    gives its own `now`.

    Args:
        model: What `zoo.load("balancing")` returns, with or without `server`.
        rates: Each server's speed, in size per unit of time. If sizes have no unit, relative
            speeds will do.

    Example:
        >>> dispatcher = Dispatcher(zoo.load("balancing"), rates=[1, 4])
        >>> dispatcher.arrive("request-17", estimate=250)
        1
        >>> dispatcher.complete("request-17")
    """

    def __init__(self, model: Predictor, rates: Any):
        require(
            getattr(getattr(model, "record", None), "problem", None) == "balancing",
            'A dispatcher needs a model for load balancing, such as zoo.load("balancing").',
        )
        require(
            sees_in_flight(model.record.arguments),
            "This model cannot follow jobs in flight. Use the shipped model, or train one with "
            "gin/balancing/default.gin.",
        )
        super().__init__(model.predict, rates)
