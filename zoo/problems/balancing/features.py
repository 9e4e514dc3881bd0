"""What the policy sees of a job and the servers. Training, solving and serving all use this.

Every scale comes from the jobs so far, which a few running means sum up, so units do not matter
and no decision depends on a later job.
"""

from typing import NamedTuple

import tensorflow as tf

from zoo.core.types import Tensor

SERVER_SIZE, SHARED_SIZE = 10, 10
# The means forget at this rate, in jobs, so that they follow a workload that drifts.
_MEMORY = 500.0


class View(NamedTuple):
    """float32, after any leading axes. K counts servers."""

    servers: Tensor
    """`[K, SERVER_SIZE]`. The first is the backlog above the least, which `lwl` goes by."""
    shared: Tensor
    """`[SHARED_SIZE]`."""
    real: Tensor
    """`[K]`; False for padding, whose rate is 0."""


def observe(backlog: Tensor, rates: Tensor, size: Tensor, state: Tensor) -> tuple[View, Tensor]:
    """The view, and the state after this job.

    All are float64: `backlog` in units of time and `rates` are `[..., K]`, `size` is `[...]`, and
    `state` is `[..., STATE_SIZE]`, with zeros before the first job.
    """
    real, size = rates > 0, size[..., None]
    capacity = tf.reduce_sum(rates, axis=-1, keepdims=True)
    count = tf.reduce_sum(tf.cast(real, tf.float64), axis=-1, keepdims=True)
    shares, work = rates / capacity, backlog * rates
    busy = tf.reduce_sum(shares * tf.cast(backlog > 0, tf.float64), axis=-1, keepdims=True)
    mean_work = tf.reduce_sum(work, axis=-1, keepdims=True) / count

    # Jobs of size 0 have no logarithm, and teach nothing about scale.
    counts = tf.cast(size > 0, tf.float64)
    log_size = tf.where(size > 0, tf.math.log(size), state[..., 1:2])
    seen = tf.minimum(state[..., :1] + counts, _MEMORY)
    latest = tf.concat([log_size, log_size**2, size, busy, mean_work], axis=-1)
    means = state[..., 1:] + (latest - state[..., 1:]) * counts / tf.maximum(seen, 1.0)
    log_mean, log_square, mean_size, usually_busy, usual_work = tf.split(means, 5, axis=-1)

    typical = tf.exp(log_mean)
    unit = typical * count / capacity
    spread = tf.sqrt(tf.maximum(log_square - log_mean**2, 0.0) + 1e-4)

    def least(values: Tensor) -> Tensor:
        return tf.reduce_min(tf.where(real, values, tf.float64.max), axis=-1, keepdims=True)

    wait, run, speed = backlog / unit, tf.math.divide_no_nan(size, rates) / unit, shares * count
    by_server = [wait - least(wait), wait, run, wait + run - least(wait + run), wait * speed]
    shared = [least(wait), mean_work / typical, usual_work / typical, size / typical]
    by_server, shared, share, speed, busy, spread, offset, skew, usually_busy, count = (
        tf.cast(x, tf.float32)
        for x in (
            tf.stack(by_server, axis=-1),
            tf.concat(shared, axis=-1),
            *(shares, speed, busy, spread, log_size - log_mean),
            *(mean_size / typical, usually_busy, count),
        )
    )
    places = [_place(x, share) for x in (by_server[..., 1], speed)]
    idle = tf.cast(backlog <= 0, tf.float32)
    others = [_squash(speed) * 2 - 1.4, idle, *places, _squash(8 * by_server[..., 1]) - 2]
    by_server = tf.concat([_squash(2 * by_server), tf.stack(others, axis=-1)], axis=-1)
    workload = [
        tf.clip_by_value(offset / spread, -3.0, 5.0),
        2 * tf.minimum(spread, 2.0) - 1.3,
        3 * _squash(skew) - 2.4,
        4 * busy - 3,
        6 * usually_busy - 5,
        4 / count - 1,
    ]
    view = View(
        tf.where(real[..., None], by_server, 0.0),
        tf.concat([_squash(2 * shared) - 1, *workload], axis=-1),
        real,
    )
    return view, tf.concat([seen, means], axis=-1)


def _squash(ratio: Tensor) -> Tensor:
    return tf.math.log1p(tf.clip_by_value(ratio, 0.0, 1e9))


def _place(values: Tensor, shares: Tensor) -> Tensor:
    """From -2 to 2: the capacity of the servers with a lower value, less that of the higher."""
    order = tf.sign(values[..., None] - values[..., None, :])
    return 2 * tf.reduce_sum(order * shares[..., None, :], axis=-1)
