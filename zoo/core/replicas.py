"""Statistics over the whole batch, when each `tf.distribute` replica holds a part of it.

An `Objective` uses them so that its update does not depend on the number of replicas:

    weights = replicas.mean_weights(batch.valid)  # In `prepare`.
    loss = replicas.weighted_sum(loss_per_step, weights)  # In `loss`.
"""

import tensorflow as tf

from zoo.core.types import Nest, Tensor


def total(nest: Nest) -> Nest:
    """Sums each tensor over all replicas. It must be called outside XLA."""
    context = tf.distribute.get_replica_context()
    tensors = [tf.convert_to_tensor(x) for x in tf.nest.flatten(nest)]
    if context.num_replicas_in_sync > 1:
        # Each exchange between workers has a fixed cost, so the tensors of a type travel as one.
        for dtype in dict.fromkeys(x.dtype for x in tensors):
            group = {n: x for n, x in enumerate(tensors) if x.dtype == dtype}
            joined = tf.concat([tf.reshape(x, [-1]) for x in group.values()], axis=0)
            summed = context.all_reduce(tf.distribute.ReduceOp.SUM, joined)
            parts = tf.split(summed, [tf.size(x) for x in group.values()])
            for (index, own), part in zip(group.items(), parts, strict=True):
                tensors[index] = tf.ensure_shape(tf.reshape(part, tf.shape(own)), own.shape)
    return tf.nest.pack_sequence_as(nest, tensors)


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
