"""The policy's features for a job and the servers, shared by training, solving and serving.

Features are normalised by running means over the jobs so far, so units do not matter and no
decision depends on a later job.
"""

from typing import NamedTuple

import tensorflow as tf

from zoo.core.types import Nest, Tensor
from zoo.problems.balancing.instances import MEMORY


class Doubt(NamedTuple):
    """Further features, for when estimates may be wrong. `in_flight.observe` computes them."""

    servers: Tensor
    """`[K, DOUBT_SIZE]`."""
    shared: Tensor
    """`[DOUBT_SIZE]`."""
    deviation: Tensor
    """The standard deviation of the log of a job's size, given its estimate, `[1]`."""


class View(NamedTuple):
    """The policy's float32 observation of K servers. The shapes below omit leading axes."""

    servers: Tensor
    """`[K, SERVER_SIZE]`."""
    shared: Tensor
    """`[SHARED_SIZE]`."""
    real: Tensor
    """`[K]`; False for padding, whose rate is 0."""
    doubt: Nest = ()
    """A `Doubt`, or nothing if sizes and backlogs are taken as they are given."""

    @property
    def excess_backlog(self) -> Tensor:
        """The feature of each server's backlog above the smallest, which `lwl` minimises."""
        return self.servers[..., 0]


class _History(NamedTuple):
    """The fields of the state, each `[..., 1]`: a capped job count, then running means."""

    jobs: Tensor
    log_size: Tensor
    squared_log_size: Tensor
    size: Tensor
    busy: Tensor
    work: Tensor


class _Fleet:
    """The servers when a job arrives. Totals keep a last axis of 1, so that they broadcast."""

    def __init__(self, backlog: Tensor, rates: Tensor):
        self.backlog, self.rates, self.real = backlog, rates, rates > 0
        self.capacity, self.count = _total(rates), _total(tf.cast(self.real, tf.float64))
        self.shares = rates / self.capacity
        self.busy = _total(self.shares * tf.cast(backlog > 0, tf.float64))
        """The fraction of the total capacity that is busy."""
        self.work = _total(backlog * rates) / self.count
        """The mean remaining work per server, in units of size."""

    def least(self, values: Tensor) -> Tensor:
        return tf.reduce_min(tf.where(self.real, values, tf.float64.max), axis=-1, keepdims=True)


def observe(backlog: Tensor, rates: Tensor, size: Tensor, state: Tensor) -> tuple[View, Tensor]:
    """Returns the policy's observation, and the state updated with this job.

    All inputs are float64: `backlog` (in units of time) and `rates` are `[..., K]`, `size` is
    `[...]`, and `state` is `[..., STATE_SIZE]`, with zeros before the first job.
    """
    fleet, size = _Fleet(backlog, rates), size[..., None]
    # A job of size 0 has no logarithm and says nothing about scale, so it leaves the means alone.
    log_size = tf.where(size > 0, tf.math.log(size), state[..., 1:2])
    latest = tf.concat([log_size, log_size**2, size, fleet.busy, fleet.work], axis=-1)
    weight = tf.cast(size > 0, tf.float64)
    state = remember(state, latest * weight, weight)
    history = _History(*tf.split(state, len(_History._fields), axis=-1))
    # A job of the typical size takes this long on a server of the mean rate.
    unit = tf.exp(history.log_size) * fleet.count / fleet.capacity
    shared = _of_the_load(fleet, history, size, unit), _of_the_workload(fleet, history, log_size)
    return View(_of_each_server(fleet, size, unit), tf.concat(shared, axis=-1), fleet.real), state


def remember(state: Tensor, sums: Tensor, count: Tensor) -> Tensor:
    """Adds the sums over `count` more jobs to a state that holds a count and then running means."""
    jobs, means = tf.minimum(state[..., :1] + count, MEMORY), state[..., 1:]
    change = (sums - means * count) / tf.maximum(tf.maximum(jobs, count), 1.0)
    return tf.concat([jobs, means + change], axis=-1)


def typical_size(state: Tensor) -> Tensor:
    """Returns the geometric mean of the latest sizes, `[..., 1]`."""
    return tf.exp(state[..., 1:2])


def _of_each_server(fleet: _Fleet, size: Tensor, unit: Tensor) -> Tensor:
    wait, run = fleet.backlog / unit, tf.math.divide_no_nan(size, fleet.rates) / unit
    speed, finish = fleet.shares * fleet.count, wait + run
    times = [wait - fleet.least(wait), wait, run, finish - fleet.least(finish), wait * speed]
    wait, speed, shares = single(wait), single(speed), single(fleet.shares)
    standing = [
        2 * squash(speed) - 1.4,
        tf.cast(fleet.backlog <= 0, tf.float32),
        _place(wait, shares),
        _place(speed, shares),
        squash(8 * wait) - 2,
    ]
    features = [squash(2 * single(tf.stack(times, axis=-1))), tf.stack(standing, axis=-1)]
    return tf.where(fleet.real[..., None], tf.concat(features, axis=-1), 0.0)


def _of_the_load(fleet: _Fleet, history: _History, size: Tensor, unit: Tensor) -> Tensor:
    """Returns the shortest wait, current work, mean work and job size, in typical jobs."""
    typical = tf.exp(history.log_size)
    amounts = (amount / typical for amount in (fleet.work, history.work, size))
    ratios = tf.concat([fleet.least(fleet.backlog / unit), *amounts], axis=-1)
    return squash(2 * single(ratios)) - 1


def _of_the_workload(fleet: _Fleet, history: _History, log_size: Tensor) -> Tensor:
    """Returns features of job sizes, utilisation and fleet size, scaled to about -1 to 1."""
    variance = tf.maximum(history.squared_log_size - history.log_size**2, 0.0)
    spread = single(tf.sqrt(variance + 1e-4))
    skew = single(history.size / tf.exp(history.log_size))
    features = [
        tf.clip_by_value(single(log_size - history.log_size) / spread, -3.0, 5.0),
        2 * tf.minimum(spread, 2.0) - 1.3,
        3 * squash(skew) - 2.4,
        4 * single(fleet.busy) - 3,
        6 * single(history.busy) - 5,
        4 / single(fleet.count) - 1,
    ]
    return tf.concat(features, axis=-1)


def _total(by_server: Tensor) -> Tensor:
    return tf.reduce_sum(by_server, axis=-1, keepdims=True)


def single(ratio: Tensor) -> Tensor:
    """Casts to float32, which is precise enough only after the units have cancelled."""
    return tf.cast(ratio, tf.float32)


def squash(ratio: Tensor) -> Tensor:
    return tf.math.log1p(tf.clip_by_value(ratio, 0.0, 1e9))


def _place(values: Tensor, shares: Tensor) -> Tensor:
    """Ranks servers from -2 to 2, by the capacity with a lower value minus that with a higher."""
    order = tf.sign(values[..., None] - values[..., None, :])
    return 2 * tf.reduce_sum(order * shares[..., None, :], axis=-1)
