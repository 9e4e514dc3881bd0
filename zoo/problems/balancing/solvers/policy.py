"""The network on the host: for one live job, or for all the jobs of a trace."""

from typing import NamedTuple

import numpy as np

from zoo.core import host
from zoo.core.kernels import allocating_kernel
from zoo.core.model import Predictor, TrainedModel
from zoo.core.types import Arrays
from zoo.problems.balancing.estimates import with_every_estimate
from zoo.problems.balancing.instances import (
    DOUBT_SIZE,
    IN_FLIGHT_STATE_SIZE,
    SERVER_SIZE,
    SHARED_SIZE,
    Trace,
)
from zoo.problems.balancing.solvers.scoring import (
    IN_FLIGHT,
    RUNNING_AGE,
    RUNNING_ESTIMATE,
    WAITING_ESTIMATE,
    Scorer,
    decide,
)

# A trace is played in pieces of this many jobs, between which the user can interrupt.
_PIECE = 1 << 12


class _Queues(NamedTuple):
    """A linked list of jobs for each server, and what a proxy would know of them."""

    jobs: np.ndarray
    running: np.ndarray
    last: np.ndarray
    after: np.ndarray
    """For each job, the next one on its server. `duration` and `server` are by job too."""
    duration: np.ndarray
    server: np.ndarray
    state: np.ndarray
    finished: np.ndarray
    """Room for the estimate and the size of every job."""


class HostPolicy(NamedTuple):
    actor: Scorer
    corrector: Scorer
    rule_prior: float

    @classmethod
    def of(cls, model: Predictor | TrainedModel) -> "HostPolicy | None":
        """Returns None if only TensorFlow or a server can run this model."""
        weights, arguments = host.weights_of(model, "zoo>BalancingPolicy"), model.record.arguments
        try:
            actor = _scorer(weights or {}, "actor", arguments["width"], arguments["pools"], 0)
            corrector = _scorer(
                weights or {}, "corrector", arguments["width"], arguments["pools"], DOUBT_SIZE
            )
        except (KeyError, ValueError):
            return None
        return cls(actor, corrector, float(arguments["rule_prior"]))

    def choose(
        self,
        rates: np.ndarray,
        jobs: np.ndarray,
        estimate: float,
        finished: np.ndarray,
        state: np.ndarray,
    ) -> int:
        return decide(*self, rates, jobs, estimate, finished, state)

    def replay(self, trace: Trace) -> np.ndarray:
        """Returns each job's server, as a `Dispatcher` would choose it."""
        trace, count, servers = with_every_estimate(trace), len(trace), len(trace.rates)
        running, last, after, server = (np.zeros(n, int) for n in (servers, servers, count, count))
        state, finished = np.zeros(IN_FLIGHT_STATE_SIZE), np.zeros((count, 2))
        jobs, duration = np.zeros((servers, WAITING_ESTIMATE + 1)), np.zeros(count)
        queues = _Queues(jobs, running, last, after, duration, server, state, finished)
        given = trace.gaps, trace.size, trace.estimate, trace.rates
        gaps, size, estimate, rates = (np.array(values, float) for values in given)
        for first in range(0, count, _PIECE):
            stop = min(first + _PIECE, count)
            _play(*self, queues, gaps, size, estimate, rates, trace.floors, first, stop)
        return server


def _scorer(weights: Arrays, name: str, width: int, pools: bool, further: int) -> Scorer:
    """Raises `ValueError` for weights that the kernels cannot take, since they check nothing."""

    def layer(part: str, inputs: int, outputs: int = width) -> np.ndarray:
        (kernel,), (bias,) = host.HostMLP.of(weights, f"{name}/{part}")
        return np.asarray_chkfinite(np.vstack([kernel, bias]).reshape(inputs + 1, outputs))

    return (
        layer("server", SERVER_SIZE + further),
        layer("shared", SHARED_SIZE + further),
        layer("mix", width),
        layer("fleet", width) if pools else np.zeros((1, width), np.float32),
        layer("head", width, 1),
    )


@allocating_kernel
def _play(
    actor: Scorer,
    corrector: Scorer,
    rule_prior: float,
    queues: _Queues,
    gaps: np.ndarray,
    size: np.ndarray,
    estimate: np.ndarray,
    rates: np.ndarray,
    floors: bool,
    first: int,
    stop: int,
) -> None:
    jobs, running, last, after, duration, server, state, finished = queues
    for job in range(first, stop):
        ended = 0
        for i, own in enumerate(jobs):
            own[RUNNING_AGE] += gaps[job]
            while own[IN_FLIGHT] and own[RUNNING_AGE] >= duration[running[i]]:
                finished[ended, 0] = own[RUNNING_ESTIMATE]
                finished[ended, 1] = duration[running[i]] * rates[i]
                ended += 1
                own[IN_FLIGHT] -= 1
                own[RUNNING_AGE] -= duration[running[i]]
                running[i] = after[running[i]]
                own[RUNNING_ESTIMATE] = estimate[running[i]]
                waiting = own[WAITING_ESTIMATE] - own[RUNNING_ESTIMATE]
                own[WAITING_ESTIMATE] = max(waiting, 0.0) if own[IN_FLIGHT] > 1 else 0.0
        i = server[job] = decide(
            actor, corrector, rule_prior, rates, jobs, estimate[job], finished[:ended], state
        )
        duration[job] = np.floor(size[job] / rates[i]) if floors else size[job] / rates[i]
        if jobs[i, IN_FLIGHT]:
            after[last[i]] = job
            jobs[i, WAITING_ESTIMATE] += estimate[job]
        else:
            running[i], jobs[i, RUNNING_ESTIMATE], jobs[i, RUNNING_AGE] = job, estimate[job], 0.0
        jobs[i, IN_FLIGHT] += 1
        last[i] = job
