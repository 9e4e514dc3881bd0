"""Statistics over the whole batch, when each `tf.distribute` replica holds a share of it."""

import tensorflow as tf

from zoo.core.types import Nest, Tensor


def total(nest: Nest) -> Nest:
    """Sums over the replicas. Call it outside XLA."""
    return tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, nest)


def mean_weights(valid: Tensor) -> Tensor:
    """Weights that are equal on valid entries and sum to 1 over all replicas."""
    valid = tf.cast(valid, tf.float32)
    return tf.math.divide_no_nan(valid, total(tf.reduce_sum(valid)))


def weighted_sum(values: Tensor, weights: Tensor) -> Tensor:
    """This replica's part of the mean under `mean_weights`."""
    return tf.reduce_sum(values * weights)


def standardize(values: Tensor, weights: Tensor) -> Tensor:
    """Shifts and scales to mean 0 and variance 1 over all replicas, under `mean_weights`."""
    centred = values - total(weighted_sum(values, weights))
    return centred * tf.math.rsqrt(total(weighted_sum(centred**2, weights)) + 1e-12)
