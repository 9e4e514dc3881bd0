"""Dispatching live jobs, with one call for each event. This needs no TensorFlow."""

import collections
import dataclasses
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from zoo.core.methods import Predict
from zoo.core.model import Predictor
from zoo.errors import UserError, require, require_number, require_whole
from zoo.exporting.requests import only_row
from zoo.problems.balancing.estimates import RecentEstimates
from zoo.problems.balancing.instances import IN_FLIGHT_STATE_SIZE, MAX_FINISHED, MAX_VALUE, Options
from zoo.problems.balancing.signature import IN_FLIGHT, SIGNATURES, require_in_flight

# A server rests once it has this many failures more than the soundest one. Each further failure
# doubles its rest, until the count reaches its upper limit.
_FAILURES_TO_REST, _MOST_FAILURES = 3, 8

_JOB_COLUMNS = "in_flight", "running_estimate", "running_age", "waiting_estimate"

Choose = Callable[[np.ndarray, np.ndarray, float, np.ndarray, np.ndarray], int]
"""Returns the server for a job, and updates the state. `scoring.decide` describes the arguments."""


def through_export(predict: Predict) -> Choose:
    def choose(
        rates: np.ndarray,
        jobs: np.ndarray,
        estimate: float,
        finished: np.ndarray,
        state: np.ndarray,
    ) -> int:
        row = {"rates": rates, "estimate": estimate, "state": state}
        row |= zip(_JOB_COLUMNS, jobs.T, strict=True)
        row["finished_estimate"], row["finished_size"] = finished.T
        reply = only_row(predict(SIGNATURES[IN_FLIGHT].request([row]), IN_FLIGHT))
        state[:] = reply["next_state"]
        return int(reply["server"])

    return choose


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
    is_enabled: bool = True
    failures: int = 0
    """Rises with each job that fails here, and falls with each that finishes."""
    rest: int = 0
    """The number of arriving jobs that will still pass it over, because of its failures."""

    @property
    def running(self) -> float:
        return next(iter(self.estimates.values()), 0.0)

    def jobs(self, now: float) -> tuple[float, float, float, float]:
        """Returns its values of `_JOB_COLUMNS`."""
        if not self.estimates:
            return 0.0, 0.0, 0.0, 0.0
        return len(self.estimates), self.running, now - self.since, self.waiting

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
    """The state of a `Dispatcher`, for any function that chooses the servers."""

    def __init__(self, choose: Choose, rates: Any):
        found = Options(rates=rates).server_rates()
        if found is None:
            raise UserError("Give the servers' rates, as in rates=[2, 2, 4.5].")
        self._rates, self._choose = np.array(found, float), choose
        self._servers = [_Server() for _ in found]
        self._server_of: dict[Hashable, int] = {}
        self._finished = collections.deque[tuple[float, float]](maxlen=MAX_FINISHED)
        self._recent = RecentEstimates()
        self._has_own_clock: bool | None = None
        self._now, self._lock = -np.inf, threading.Lock()
        # The first call compiles, which should not hold up a real job.
        self._ask(self._candidates(), 1.0, 0.0, np.zeros(IN_FLIGHT_STATE_SIZE))
        self._state = np.zeros(IN_FLIGHT_STATE_SIZE)

    @property
    def in_flight(self) -> list[int]:
        """The number of unfinished jobs on each server."""
        return [len(server.estimates) for server in self._servers]

    def arrive(self, job: Hashable, estimate: float | None = None, now: float | None = None) -> int:
        """Returns the server for a new job, counted from 0, and notes the job as sent there.

        Args:
            job: Any name that no other job in flight has.
            estimate: The job's expected size, in any unit. If it is 0 or left out, the job is taken
                for a usual one: the median of the latest estimates.
            now: The time, which must never go back.
        """
        if estimate is not None:
            require_number("estimate", estimate, high=MAX_VALUE)
            require(not 0 < estimate < 1 / MAX_VALUE, "estimate must be 0, or at least 1e-30.")
        with self._lock:
            require(job not in self._server_of, f"The job {job!r} is already in flight.")
            now, size = self._time(now), float(estimate or self._recent.usual())
            candidates = self._candidates()
            server = self._ask(candidates, size, now, self._state)
            self._finished.clear()
            self._servers[server].add(job, size, now)
            self._server_of[job] = server
            self._recent.add(estimate)
            for each in self._servers:
                each.rest = max(each.rest - 1, 0)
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
            server.failures = max(server.failures - 1, 0)
            del self._server_of[job]

    def cancel(self, job: Hashable, now: float | None = None, *, failed: bool = True) -> None:
        """Forgets a job that failed or timed out.

        A server that keeps failing always looks idle, so it is passed over for a while. Pass
        `failed=False` if the server is not to blame, as when the client has left.
        """
        with self._lock:
            server = self._servers[self._find(job)]
            server.remove(job, self._time(now))
            del self._server_of[job]
            if failed:
                self._note_failure(server)

    def disable(self, server: int) -> None:
        """Sends no more jobs to a server. Those it has must still be completed or cancelled."""
        with self._lock:
            self._server(server).is_enabled = False

    def enable(self, server: int) -> None:
        """Puts a server back at once, and forgets its failures."""
        with self._lock:
            found = self._server(server)
            found.is_enabled, found.failures, found.rest = True, 0, 0

    def _server(self, index: int) -> _Server:
        require_whole("server", index, 0, len(self._servers) - 1)
        return self._servers[index]

    def _note_failure(self, server: _Server) -> None:
        server.failures = min(server.failures + 1, _MOST_FAILURES)
        # If all servers fail alike, as in an overload, resting some would only burden the others.
        fewest = min(each.failures for each in self._servers if each.is_enabled or each is server)
        excess = server.failures - fewest - _FAILURES_TO_REST
        if excess >= 0:
            server.rest = 2 * len(self._servers) * 2**excess

    def _candidates(self) -> list[int]:
        enabled = [index for index, server in enumerate(self._servers) if server.is_enabled]
        require(enabled, "Every server is disabled. Put one back with `enable`.")
        return [index for index in enabled if not self._servers[index].rest] or enabled

    def _find(self, job: Hashable) -> int:
        require(job in self._server_of, f"The job {job!r} is not in flight.")
        return self._server_of[job]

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

    def _ask(self, candidates: list[int], estimate: float, now: float, state: np.ndarray) -> int:
        jobs = np.array([self._servers[index].jobs(now) for index in candidates], float)
        finished = np.array(self._finished, float).reshape(-1, 2)
        return candidates[self._choose(self._rates[candidates], jobs, estimate, finished, state)]


class Dispatcher(Proxy):
    """Chooses a server for each arriving job, and learns from those that finish.

    It is for workers that run one job at a time. It may be shared between threads. Times are in
    seconds of `time.monotonic`, unless every call gives its own `now`.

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
        require_in_flight(model.record.arguments, "cannot follow jobs in flight")
        from zoo.problems.balancing.solvers.policy import HostPolicy  # Numba is slow to import.

        policy = HostPolicy.of(model)
        super().__init__(policy.choose if policy else through_export(model.predict), rates)
