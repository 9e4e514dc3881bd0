"""Attention that knows how each pair of items is related."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from zoo.core.types import Tensor

UNRELATED = 0
"""The relation of pairs that must not attend to each other."""


class Memory(NamedTuple):
    """The items to attend to, projected once for any number of queries; `[B, heads, N, size]`."""

    keys: Tensor
    values: Tensor


class RelationalAttention(keras.layers.Layer):
    """Multi-head attention with a learned bias per head and kind of relation.

    `keras.layers.MultiHeadAttention` takes no bias and projects its keys on every call, which a
    decoder would pay for at every step.
    """

    def __init__(self, width: int, heads: int, head_size: int, relations: int, **kwargs: Any):
        super().__init__(**kwargs)
        self.heads, self.head_size = heads, head_size
        self.query = keras.layers.Dense(heads * head_size, use_bias=False)
        self.key_value = keras.layers.Dense(2 * heads * head_size, use_bias=False)
        self.bias = self.add_weight((relations, heads), keras.initializers.RandomNormal(stddev=1.0))
        self.query.build((None, width))
        self.key_value.build((None, width))
        self.built = True

    def remember(self, items: Tensor) -> Memory:
        """Projects items `[B, N, width]`."""
        return Memory(*tf.split(self._by_head(self.key_value(items), 2 * self.heads), 2, axis=1))

    def call(self, queries: Tensor, memory: Memory, relation: Tensor) -> Tensor:
        """Attends from `queries[B, R, Q, width]`, given `relation[B, Q, N]` to the items.

        Returns `[B, R, Q, heads * head_size]`.
        """
        batch, rollouts, count, _ = tf.unstack(tf.shape(queries))
        projected = self.query(queries) * self.head_size**-0.5
        by_head = self._by_head(projected, self.heads)
        logits = tf.matmul(by_head, memory.keys, transpose_b=True)

        bias = tf.where(relation[..., None] == UNRELATED, -1e9, tf.gather(self.bias, relation))
        bias = tf.transpose(bias, [0, 3, 1, 2])[:, :, None]
        biased = tf.reshape(logits, [batch, self.heads, rollouts, count, -1]) + bias
        mixed = tf.matmul(tf.nn.softmax(tf.reshape(biased, tf.shape(logits))), memory.values)
        return tf.reshape(
            tf.transpose(mixed, [0, 2, 1, 3]), [batch, rollouts, count, self.heads * self.head_size]
        )

    def _by_head(self, x: Tensor, heads: int) -> Tensor:
        split = tf.reshape(x, [tf.shape(x)[0], -1, heads, self.head_size])
        return tf.transpose(split, [0, 2, 1, 3])


class RelationalBlock(keras.layers.Layer):
    """A pre-norm transformer block over `RelationalAttention`."""

    def __init__(self, width: int, heads: int, relations: int, **kwargs: Any):
        super().__init__(**kwargs)
        self.attention_norm = keras.layers.RMSNormalization()
        self.attention = RelationalAttention(width, heads, width // heads, relations)
        self.merge = keras.layers.Dense(width)
        self.mixer_norm = keras.layers.RMSNormalization()
        self.expand = keras.layers.Dense(2 * width, activation="relu")
        self.contract = keras.layers.Dense(width)
        for layer in (self.attention_norm, self.merge, self.mixer_norm, self.expand):
            layer.build((None, width))
        self.contract.build((None, 2 * width))
        self.built = True

    def call(self, items: Tensor, relation: Tensor) -> Tensor:
        """Updates `items[B, N, width]`, given `relation[B, N, N]`."""
        normed = self.attention_norm(items)
        attended = self.attention(normed[:, None], self.attention.remember(normed), relation)
        items += self.merge(attended[:, 0])
        return items + self.contract(self.expand(self.mixer_norm(items)))
