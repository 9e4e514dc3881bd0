"""Random numbers as a hash of per-row keys.

TensorFlow's stateless ops take one seed per call, so a row's numbers would depend on its place in
the batch. Here they depend on its key alone, however the batch is split between replicas.
"""

import functools
from typing import Any

import tensorflow as tf

from zoo.core.types import Nest, Tensor


def fold(keys: Tensor, value: Tensor) -> Tensor:
    """New uint64 keys, one per pair of key and integer. The arguments broadcast.

    This is output number `value` of the SplitMix64 generator seeded with the key.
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
    """`count` keys from each key, on a new last axis."""
    return fold(keys[..., None], tf.range(count))


def uniform(keys: Tensor) -> Tensor:
    """One float32 per key, strictly between 0 and 1."""
    top_bits = tf.bitwise.right_shift(keys, tf.constant(41, tf.uint64))
    return (tf.cast(top_bits, tf.float32) + 0.5) / 2.0**23


def gumbel(keys: Tensor) -> Tensor:
    """One float32 per key. Added to logits, it makes their argmax a draw from their softmax."""
    return -tf.math.log(-tf.math.log(uniform(keys)))


def perturbed(logits: Tensor, keys: Tensor) -> Tensor:
    """The logits plus `gumbel` noise. `keys` covers their leading axes."""
    return logits + gumbel(_spread(keys, tf.shape(logits)))


def distributions() -> Any:
    """`tfp.distributions`, imported on first use."""
    # Its import runs ops, which must not land in a graph that is being traced.
    with tf.init_scope():
        import tensorflow_probability as tfp

        return tfp.distributions


@functools.singledispatch
def sample(distribution: Any, keys: Tensor) -> Nest:
    """One draw per batch member. `keys` covers the leading batch axes.

    Any distribution with a quantile function works. Others, such as a hierarchy of choices, are
    added with `sample.register`.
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
