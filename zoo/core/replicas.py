"""Statistics over the whole batch, when each `tf.distribute` replica holds a part of it.

An `Objective` uses them so that its update does not depend on the number of replicas:

    weights = replicas.mean_weights(batch.valid)  # In `prepare`.
    loss = replicas.weighted_sum(loss_per_step, weights)  # In `loss`.
"""

import tensorflow as tf

from zoo.core.types import Nest, Tensor


def total(nest: Nest) -> Nest:
    """Sums each tensor over all replicas. It must be called outside XLA."""
    return tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, nest)


def mean_weights(valid: Tensor) -> Tensor:
    """Returns weights that are equal where `valid`, 0 elsewhere, and sum to 1 over all replicas."""
    valid = tf.cast(valid, tf.float32)
    return tf.math.divide_no_nan(valid, total(tf.reduce_sum(valid)))


def weighted_sum(values: Tensor, weights: Tensor) -> Tensor:
    """Returns this replica's contribution to the mean, given weights from `mean_weights`."""
    return tf.reduce_sum(values * weights)


def standardize(values: Tensor, weights: Tensor) -> Tensor:
    """Scales `values` to mean 0 and variance 1 over all replicas, given `mean_weights`."""
    centred = values - total(weighted_sum(values, weights))
    return centred * tf.math.rsqrt(total(weighted_sum(centred**2, weights)) + 1e-12)
