"""Learning from finished jobs how far the size estimates can be trusted.

The log of a job's true size is regressed on the log of its estimate, over the latest jobs. That
gives a log-normal distribution for the size of each job in flight. If the estimates are right, it
is a point at the estimate. If they say nothing, it is the distribution of all sizes.
"""

import math
from typing import NamedTuple

import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.balancing.instances import EXACT_WITHIN


class Moments(NamedTuple):
    """A count of finished jobs, then means over them. Each field is `[..., 1]`.

    Here x is the log of a job's estimate, and its error e is the log of its size, minus x.
    """

    jobs: Tensor
    x: Tensor
    xx: Tensor
    e: Tensor
    ee: Tensor
    xe: Tensor
    cubed_log_size: Tensor


def sums(estimate: Tensor, size: Tensor, counted: Tensor) -> Tensor:
    """Returns the sums behind `Moments`, `[..., 7]`, over the counted jobs of `[..., J]`."""
    counted &= (estimate > 0) & (size > 0)
    x, y = (tf.math.log(tf.where(counted, each, tf.ones_like(each))) for each in (estimate, size))
    e = y - x
    terms = Moments(tf.cast(counted, tf.float64), x, x * x, e, e * e, x * e, y * y * y)
    return tf.reduce_sum(tf.stack(terms, axis=-1), axis=-2)


class Calibration:
    """The regression that follows from `Moments`. Every attribute is `[..., 1]`, in float64."""

    def __init__(self, moments: Tensor):
        m = self._moments = Moments(*tf.split(moments, len(Moments._fields), axis=-1))
        self.jobs, self.is_exact = m.jobs, m.ee < EXACT_WITHIN**2
        doubted = tf.cast(~self.is_exact, tf.float64)
        of_x, of_e = tf.nn.relu(m.xx - m.x**2), tf.nn.relu(m.ee - m.e**2)
        covariance = m.xe - m.x * m.e
        self.bias = doubted * m.e
        # The line says nothing about estimates far below those that it was fitted to, such as 0.
        self._least_estimate = doubted * tf.exp(m.x - 4 * tf.sqrt(of_x))
        # The small terms make equal estimates, which say nothing, give a slope of -1.
        self.slope = doubted * tf.clip_by_value((covariance - 1e-6) / (of_x + 1e-6), -1.0, 1.0)
        """The error's slope in x: 0 if estimates are in proportion to sizes, and -1 if useless."""
        unexplained = of_e + 2 * -self.slope * covariance + self.slope**2 * of_x
        self.deviation = doubted * tf.sqrt(tf.clip_by_value(unexplained, 0.0, 9.0))
        """The standard deviation of the log of a size, given its estimate."""
        mean, variance = m.x + m.e, tf.nn.relu(of_x + of_e + 2 * covariance)
        self.size_deviation = tf.sqrt(variance)
        """That of the log of any size. `size_skew` tells a heavy tail from a bounded one."""
        self.size_skew = (m.cubed_log_size - 3 * mean * variance - mean**3) / (
            variance + 0.01
        ) ** 1.5

    def mean_size(self, estimate: Tensor) -> Tensor:
        """Returns the expected size of a job with this estimate."""
        estimate = tf.maximum(estimate, self._least_estimate)
        error = self.bias + self.slope * (_log(estimate) - self._moments.x)
        return estimate * tf.exp(tf.clip_by_value(error + self.deviation**2 / 2, -150.0, 150.0))

    def mean_rest(self, estimate: Tensor, done: Tensor) -> Tensor:
        """Returns the expected work left in a job that is still running after `done` of work."""
        mean, deviation = self.mean_size(estimate), tf.maximum(self.deviation, 1e-9)
        z = (_log(done) - _log(mean)) / deviation + deviation / 2
        # Far out in the tail, the rest is a fixed share of what has been done.
        near = tf.minimum(z, 5.0)
        whole = mean * tf.exp(deviation * (z - near)) * _tail(near - deviation) / _tail(near)
        return tf.nn.relu(tf.where(self.deviation > 0, whole, mean) - done)


def _log(values: Tensor) -> Tensor:
    return tf.math.log(tf.maximum(values, 1e-60))


def _tail(z: Tensor) -> Tensor:
    return tf.math.erfc(z / math.sqrt(2))
