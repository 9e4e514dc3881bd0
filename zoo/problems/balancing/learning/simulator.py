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
from zoo.problems.balancing.signature import BACKLOGS, IN_FLIGHT


class Job(NamedTuple):
    """One job of each episode. Every field is `[B, R]`."""

    number: Tensor
    gap: Tensor
    size: Tensor
    estimate: Tensor
    real: Tensor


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

    def job_at(self, time: Tensor) -> Job:
        number = tf.minimum(time, tf.shape(self.size)[1] - 1)
        columns = self.gaps, self.size, self.estimate, self.real
        return Job(number, *(tf.gather(column, number, batch_dims=1) for column in columns))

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
    """Each server's true backlog, `[B, R, K]`."""
    known: Nest
    """What the dispatcher knows of the queues. Each simulator has its own form."""
    history: Tensor
    """The policy's running means over earlier jobs."""


class BacklogSimulator(Simulator):
    """An action is a server. A job's whole completion time is charged when it is dispatched.

    The reward is -(x + `tail_weight` x^2), where x is that time in typical durations. The policy
    sees the backlogs that the estimates add up to.
    """

    state_size = STATE_SIZE

    def __init__(self, tail_weight: float = 0.0):
        self.tail_weight = tail_weight

    def stack(self, traces: Sequence[Trace], jobs: int, servers: int) -> Traces:
        return Traces(
            padded([np.diff(trace.arrival) for trace in traces], float, jobs),
            padded([trace.size for trace in traces], float, jobs),
            padded([trace.estimate for trace in traces], float, jobs),
            padded([np.ones(len(trace), bool) for trace in traces], bool, jobs),
            padded([trace.rates for trace in traces], float, servers),
            np.array([trace.floors for trace in traces]),
            np.array([trace.typical_duration for trace in traces]),
        )

    def horizon(self, instance: Traces) -> Tensor:
        return tf.shape(instance.size)[1]

    def reset(self, instance: Traces, keys: Tensor) -> State:
        zeros = tf.zeros_like(keys, tf.float64)[..., None]
        idle, history = zeros * instance.rates[:, None], tf.tile(zeros, [1, 1, self.state_size])
        return State(tf.zeros_like(keys, tf.int32), idle, idle, history)

    def observe(self, instance: Traces, state: State) -> features.View:
        return self._look(instance, state)[0]

    def step(
        self, instance: Traces, state: State, action: Tensor, keys: Tensor
    ) -> tuple[State, Transition]:
        job = instance.job_at(state.time)
        chosen = action[..., None] == tf.range(tf.shape(instance.rates)[1])
        durations = instance.durations(job.size[..., None])
        backlog = tf.where(chosen, state.backlog + durations, state.backlog)
        time = tf.reduce_sum(tf.where(chosen, backlog, 0 * backlog), -1) / instance.unit[:, None]
        cost = tf.cast(time + self.tail_weight * time**2, tf.float32)
        backlog = tf.nn.relu(backlog - job.gap[..., None])
        known = self._follow(instance, state.known, job, chosen, backlog)
        following = State(state.time + 1, backlog, known, self._look(instance, state)[1])
        valid = job.real & (state.time < self.horizon(instance))
        is_last = state.time + 1 == self.horizon(instance)
        reward = tf.where(valid, -cost, 0.0)
        return following, Transition(action, reward, valid, ~valid, is_last)

    def _follow(
        self, instance: Traces, known: Nest, job: Job, chosen: Tensor, backlog: Tensor
    ) -> Nest:
        """Returns what the dispatcher knows at the next arrival, which finds this `backlog`."""
        believed = tf.where(chosen, known + instance.durations(job.estimate[..., None]), known)
        # A dispatcher that knows only estimates still sees when a server falls idle.
        return tf.nn.relu(believed - job.gap[..., None]) * tf.sign(backlog)

    def _look(self, instance: Traces, state: State) -> tuple[features.View, Tensor]:
        """Returns the policy's observation and its next history."""
        rates = tf.broadcast_to(instance.rates[:, None], tf.shape(state.backlog))
        estimate, is_busy = instance.job_at(state.time).estimate, tf.sign(state.backlog)
        overdue = tf.math.divide_no_nan(OVERDUE * estimate[..., None], rates) * is_busy
        shown = tf.where(state.known > 0, state.known, overdue)
        return features.observe(shown, rates, estimate, state.history)


class InFlightSimulator(BacklogSimulator):
    """The same queues, but the policy sees each server's jobs and learns of their completions."""

    state_size = IN_FLIGHT_STATE_SIZE

    def stack(self, traces: Sequence[Trace], jobs: int, servers: int) -> Traces:
        return super().stack(list(map(with_every_estimate, traces)), jobs, servers)

    def reset(self, instance: Traces, keys: Tensor) -> State:
        state = super().reset(instance, keys)
        return state._replace(known=Queues.empty(state.backlog, self.horizon(instance)))

    def _follow(
        self, instance: Traces, known: Queues, job: Job, chosen: Tensor, backlog: Tensor
    ) -> Queues:
        queues = known.with_job(job.number, job.estimate, chosen)
        return queues.later(job.gap, instance.rates[:, None], instance.of_jobs)

    def _look(self, instance: Traces, state: State) -> tuple[features.View, Tensor]:
        rates = tf.broadcast_to(instance.rates[:, None], tf.shape(state.backlog))
        estimate, queues = instance.job_at(state.time).estimate, state.known
        return in_flight.observe(queues.jobs, rates, estimate, queues.finished, state.history)


SIMULATORS = {BACKLOGS: BacklogSimulator, IN_FLIGHT: InFlightSimulator}
"""Each shows the policy what a client of that signature would."""
