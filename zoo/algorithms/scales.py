"""Running estimates of the scales of observations and of returns, over all replicas."""

import keras
import tensorflow as tf

from zoo.core import replicas
from zoo.core.types import Tensor

# The estimates are plain means up to this many batches, and moving averages from then on.
_REMEMBERED_BATCHES = 1_000


class _RunningMean:
    def __init__(self, *shape: int):
        self._mean = keras.Variable("zeros", shape, "float64", trainable=False)
        self._batches = keras.Variable("zeros", (), "float64", trainable=False)
        self.variables = [self._mean, self._batches]

    def update(self, values: Tensor) -> Tensor:
        """Takes this replica's rows of a batch, and returns the new mean."""
        values = tf.cast(values, tf.float64)
        sums = tf.reduce_sum(values, axis=0), tf.cast(tf.shape(values)[0], tf.float64)
        total, count = replicas.total(sums)
        batches = tf.minimum(self._batches + 1, _REMEMBERED_BATCHES)
        mean = self._mean + (total / count - self._mean) / batches
        self._batches.assign(batches)
        self._mean.assign(mean)
        return mean


class ObservationScale:
    """The mean of each entry of an observation, and the typical size of a deviation from it.

    That size is sqrt(E d^4 / E d^2). For an entry that is mostly quiet, such as a contact force, it
    is the height of the spikes. The standard deviation would blow those up, and networks would then
    learn them by heart.
    """

    def __init__(self, size: int):
        self._mean, self._moments = _RunningMean(size), _RunningMean(2, size)
        self.variables = self._mean.variables + self._moments.variables

    def update(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        mean = self._mean.update(observations)
        squares = tf.square(tf.cast(observations, tf.float64) - mean)
        second, fourth = tf.unstack(self._moments.update(tf.stack([squares, squares**2], axis=1)))
        return mean, tf.sqrt(tf.math.divide_no_nan(fourth, second))


class ReturnScale:
    """Follows the size of rewards and how often episodes terminate, to estimate that of returns."""

    def __init__(self) -> None:
        self._moments = _RunningMean(3)
        self.variables = self._moments.variables

    def update(self, reward: Tensor, terminated: Tensor, discount: float) -> Tensor:
        """Takes a batch of steps, and returns the typical size of a discounted return."""
        reward = tf.cast(reward, tf.float64)
        measures = tf.stack([tf.abs(reward), reward**2, tf.cast(terminated, tf.float64)], axis=-1)
        moments = self._moments.update(tf.reshape(measures, [-1, 3]))
        magnitude, mean_square, end_rate = tf.unstack(moments)
        horizon = 1 / (1 - discount * (1 - end_rate))
        # Steady rewards add up over the horizon, and rare ones as noise does.
        size = tf.cast(tf.sqrt((magnitude * horizon) ** 2 + mean_square * horizon), tf.float32)
        return tf.where(size > 0, size, 1.0)
