"""Stateless random numbers, computed by hashing one uint64 key per row.

TensorFlow's stateless ops take one seed per call, so a row's numbers would depend on its place in
the batch. Here they depend on its key alone, however the batch is split between replicas.

The same key always gives the same number, so derive a new key for each use with `fold` or `split`:

    demand = noise.uniform(noise.fold(keys, 0))  # [B, R]
    prices = noise.uniform(noise.split(noise.fold(keys, 1), 5))  # [B, R, 5]
"""

import functools
from typing import Any

import tensorflow as tf

from zoo.core.types import Nest, Tensor


def fold(keys: Tensor, value: Tensor) -> Tensor:
    """Derives a new uint64 key from each key and integer `value`. The arguments broadcast.

    The result is output number `value` of the SplitMix64 generator seeded with the key.
    """

    def word(number: int) -> Tensor:
        return tf.constant(number, tf.uint64)

    def shuffle(bits: Tensor, shift: int) -> Tensor:
        return tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, word(shift)))

    bits = keys + tf.cast(value + 1, tf.uint64) * word(0x9E3779B97F4A7C15)
    bits = shuffle(bits, 30) * word(0xBF58476D1CE4E5B9)
    bits = shuffle(bits, 27) * word(0x94D049BB133111EB)
    return shuffle(bits, 31)


def split(keys: Tensor, count: Tensor) -> Tensor:
    """Derives `count` independent keys from each key, on a new last axis."""
    return fold(keys[..., None], tf.range(count))


def uniform(keys: Tensor) -> Tensor:
    """Returns one uniform float32 per key, strictly between 0 and 1."""
    top_bits = tf.bitwise.right_shift(keys, tf.constant(41, tf.uint64))
    return (tf.cast(top_bits, tf.float32) + 0.5) / 2.0**23


def gumbel(keys: Tensor) -> Tensor:
    """Returns one standard Gumbel float32 per key, for the Gumbel-max trick."""
    return -tf.math.log(-tf.math.log(uniform(keys)))


def perturbed(logits: Tensor, keys: Tensor) -> Tensor:
    """Adds Gumbel noise to the logits, so that their argmax is a sample from their softmax.

    The shape of `keys` must match the leading axes of `logits`.
    """
    return logits + gumbel(_spread(keys, tf.shape(logits)))


def probability() -> Any:
    """Returns TensorFlow Probability, which is imported on first use."""
    # The import runs ops, which must not end up in a graph that is being traced.
    with tf.init_scope():
        import tensorflow_probability as tfp

        # Its modules are loaded only once they are named.
        _ = tfp.distributions, tfp.bijectors
        return tfp


def distributions() -> Any:
    """Returns the `tfp.distributions` module."""
    return probability().distributions


@functools.singledispatch
def sample(distribution: Any, keys: Tensor) -> Nest:
    """Draws one sample for each member of a batched distribution.

    Args:
        distribution: A `Categorical`, any distribution with a quantile function, or an
            `Independent` of these. Add other types with `sample.register`.
        keys: uint64 keys whose shape matches the distribution's leading batch axes.
    """
    if isinstance(distribution, distributions().Independent):
        return sample(distribution.distribution, keys)
    if isinstance(distribution, distributions().Categorical):
        return tf.argmax(perturbed(distribution.logits_parameter(), keys), -1, output_type=tf.int32)
    keys = _spread(keys, distribution.batch_shape_tensor())
    return distribution.quantile(uniform(keys))


def _spread(keys: Tensor, shape: Tensor) -> Tensor:
    for axis in range(keys.shape.rank, shape.shape[0]):
        keys = split(keys, shape[axis])
    return keys
