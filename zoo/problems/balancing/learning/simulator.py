"""First-in-first-out queues as a recurrence: a job's finish is fixed when it is dispatched."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core.simulator import Simulator, Transition
from zoo.core.types import Nest, Tensor
from zoo.exporting.requests import padded
from zoo.problems.balancing.estimates import with_every_estimate
from zoo.problems.balancing.instances import IN_FLIGHT_STATE_SIZE, OVERDUE, STATE_SIZE, Trace
from zoo.problems.balancing.learning import features, in_flight
from zoo.problems.balancing.learning.queues import Queues


class Traces(NamedTuple):
    """B traces of T jobs on K servers, in float64."""

    gaps: Tensor
    """The time from each job to the next, `[B, T]`. The next three fields have the same shape."""
    size: Tensor
    estimate: Tensor
    real: Tensor
    rates: Tensor
    """`[B, K]`; 0 for padding."""
    floors: Tensor
    """Whether durations are rounded down, `[B]`."""
    unit: Tensor
    """A typical job duration, `[B]`. It scales rewards, and the policy never sees it."""

    def durations(self, sizes: Tensor) -> Tensor:
        """Returns how long jobs of these sizes, `[B, R, K]`, take on each server."""
        durations = tf.math.divide_no_nan(sizes, self.rates[:, None])
        return tf.where(self.floors[:, None, None], tf.floor(durations), durations)

    def of_jobs(self, jobs: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the estimate and the true duration of one job on each server, `[B, R, K]`."""
        estimate, size = (tf.gather(x, jobs, batch_dims=1) for x in (self.estimate, self.size))
        return estimate, self.durations(size)


class State(NamedTuple):
    """The state of the queues when the job with index `time` arrives."""

    time: Tensor
    backlog: Tensor
    """Each server's true backlog, `[B, R, K]`. `believed` is the backlog by the size estimates."""
    believed: Tensor
    history: Tensor
    """The policy's running means over earlier jobs."""
    queues: Nest = ()
    """The `Queues`, if the policy sees the jobs in flight."""


def stack(traces: Sequence[Trace], jobs: int, servers: int) -> Traces:
    return Traces(
        padded([np.diff(trace.arrival) for trace in traces], float, jobs),
        padded([trace.size for trace in traces], float, jobs),
        padded([trace.estimate for trace in traces], float, jobs),
        padded([np.ones(len(trace), bool) for trace in traces], bool, jobs),
        padded([trace.rates for trace in traces], float, servers),
        np.array([trace.floors for trace in traces]),
        np.array([trace.typical_duration for trace in traces]),
    )


class BalancingSimulator(Simulator):
    """An action is a server. A job's whole completion time is charged when it is dispatched.

    The reward is -(x + `tail_weight` x^2), where x is that time in typical durations. With
    `in_flight`, the policy sees each server's jobs and learns of their completions. Without it, the
    policy sees only the backlogs that the estimates add up to.
    """

    def __init__(self, tail_weight: float = 0.0, in_flight: bool = False):
        self.tail_weight, self.in_flight = tail_weight, in_flight

    def stack(self, traces: Sequence[Trace], jobs: int, servers: int) -> Traces:
        return stack(
            list(map(with_every_estimate, traces)) if self.in_flight else traces, jobs, servers
        )

    def horizon(self, instance: Traces) -> Tensor:
        return tf.shape(instance.size)[1]

    def reset(self, instance: Traces, keys: Tensor) -> State:
        zeros = tf.zeros_like(keys, tf.float64)[..., None]
        empty = zeros * instance.rates[:, None]
        history = tf.tile(zeros, [1, 1, IN_FLIGHT_STATE_SIZE if self.in_flight else STATE_SIZE])
        queues = Queues.empty(empty, self.horizon(instance)) if self.in_flight else ()
        return State(tf.zeros_like(keys, tf.int32), empty, empty, history, queues)

    def observe(self, instance: Traces, state: State) -> features.View:
        return self._look(instance, state)[0]

    def step(
        self, instance: Traces, state: State, action: Tensor, keys: Tensor
    ) -> tuple[State, Transition]:
        gap, size, estimate, real = (self._now(instance, x, state) for x in instance[:4])
        chosen = action[..., None] == tf.range(tf.shape(instance.rates)[1])

        def with_job(backlog: Tensor, size: Tensor) -> Tensor:
            return tf.where(chosen, backlog + instance.durations(size[..., None]), backlog)

        backlog, believed = with_job(state.backlog, size), with_job(state.believed, estimate)
        time = tf.reduce_sum(tf.where(chosen, backlog, 0 * backlog), -1) / instance.unit[:, None]
        cost = tf.cast(time + self.tail_weight * time**2, tf.float32)
        backlog = tf.nn.relu(backlog - gap[..., None])
        # A dispatcher that knows only estimates still sees when a server falls idle.
        believed = tf.nn.relu(believed - gap[..., None]) * tf.sign(backlog)
        queues = state.queues
        if self.in_flight:
            job = tf.minimum(state.time, self.horizon(instance) - 1)
            queues = queues.with_job(job, estimate, chosen)
            queues = queues.later(gap, instance.rates[:, None], instance.of_jobs)
        following = State(state.time + 1, backlog, believed, self._look(instance, state)[1], queues)
        valid = real & (state.time < self.horizon(instance))
        is_last = state.time + 1 == self.horizon(instance)
        reward = tf.where(valid, -cost, 0.0)
        return following, Transition(action, reward, valid, ~valid, is_last)

    def _look(self, instance: Traces, state: State) -> tuple[features.View, Tensor]:
        rates = tf.broadcast_to(instance.rates[:, None], tf.shape(state.believed))
        estimate = self._now(instance, instance.estimate, state)
        if self.in_flight:
            jobs, finished = state.queues.jobs, state.queues.finished
            return in_flight.observe(jobs, rates, estimate, finished, state.history)
        is_busy = tf.sign(state.backlog)
        overdue = tf.math.divide_no_nan(OVERDUE * estimate[..., None], rates) * is_busy
        seen = tf.where(state.believed > 0, state.believed, overdue)
        return features.observe(seen, rates, estimate, state.history)

    def _now(self, instance: Traces, by_job: Tensor, state: State) -> Tensor:
        return tf.gather(by_job, tf.minimum(state.time, self.horizon(instance) - 1), batch_dims=1)
