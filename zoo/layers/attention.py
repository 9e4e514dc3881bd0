"""Attention that knows how each pair of items is related."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from zoo.core.types import Shape, Tensor
from zoo.layers.mlp import dense, inherited

UNRELATED = 0
"""The relation of a pair of items that must not attend to each other."""


class Memory(NamedTuple):
    """The keys and values of the items to attend to, each `[B, heads, N, head_size]`."""

    keys: Tensor
    values: Tensor


@keras.saving.register_keras_serializable(package="zoo")
class RelationalAttention(keras.layers.Layer):
    """Multi-head attention with a learned bias for each head and each kind of relation.

    `keras.layers.MultiHeadAttention` takes no such bias. It also projects its keys on every call,
    which a decoder would pay for at every step, whereas here `project` can do that once.

    Args:
        width: The size of a query and of an item.
        heads: The number of heads.
        head_size: The size of each head.
        relations: The number of kinds of relation, `UNRELATED` included.
    """

    def __init__(self, width: int, heads: int, head_size: int, relations: int, **kwargs: Any):
        super().__init__(**kwargs)
        self.width, self.heads, self.head_size, self.relations = width, heads, head_size, relations
        plain = {"use_bias": False, **inherited(self)}
        self.query = dense(width, heads * head_size, name="query", **plain)
        self.key_value = dense(width, 2 * heads * head_size, name="key_value", **plain)
        normal = keras.initializers.RandomNormal(stddev=1.0)
        self.bias = self.add_weight((relations, heads), normal, name="bias")
        self.build((None, None, width))

    def build(self, queries_shape: Shape) -> None:
        """The constructor has created the weights. This only tells `summary` the shape."""

    def project(self, items: Tensor) -> Memory:
        """Returns the keys and values of items `[B, N, width]`, for any number of later calls."""
        return Memory(*tf.split(self._by_head(self.key_value(items), 2 * self.heads), 2, axis=1))

    def call(self, queries: Tensor, memory: Memory | Tensor, relation: Tensor) -> Tensor:
        """Attends from the queries to the items.

        Args:
            queries: `[B, Q, width]`, or `[B, R, Q, width]` for R rollouts of each instance.
            memory: The items `[B, N, width]`, or what `project` returned for them.
            relation: The kind of relation from each query to each item, as integers `[B, Q, N]`.

        Returns:
            The shape of `queries`, with `heads * head_size` as the last axis.
        """
        if queries.shape.rank == 3:
            return self.call(queries[:, None], memory, relation)[:, 0]
        keys, values = memory if isinstance(memory, tuple) else self.project(memory)
        batch, rollouts, count, _ = tf.unstack(tf.shape(queries))
        projected = self.query(queries) * self.head_size**-0.5
        logits = tf.matmul(self._by_head(projected, self.heads), keys, transpose_b=True)

        relation = tf.cast(relation, tf.int32)
        never = tf.constant(-3e4 if logits.dtype == tf.float16 else -1e9, logits.dtype)
        bias = tf.gather(keras.ops.cast(self.bias, self.compute_dtype), relation)
        bias = tf.transpose(tf.where(relation[..., None] == UNRELATED, never, bias), [0, 3, 1, 2])
        biased = tf.reshape(logits, [batch, self.heads, rollouts, count, -1]) + bias[:, :, None]
        mixed = tf.matmul(tf.nn.softmax(tf.reshape(biased, tf.shape(logits))), values)
        return tf.reshape(
            tf.transpose(mixed, [0, 2, 1, 3]), [batch, rollouts, count, self.heads * self.head_size]
        )

    def compute_output_shape(self, queries_shape: Shape) -> Shape:
        return (*queries_shape[:-1], self.heads * self.head_size)

    def _by_head(self, x: Tensor, heads: int) -> Tensor:
        split = tf.reshape(x, [tf.shape(x)[0], -1, heads, self.head_size])
        return tf.transpose(split, [0, 2, 1, 3])


@keras.saving.register_keras_serializable(package="zoo")
class RelationalBlock(keras.layers.Layer):
    """A pre-norm transformer block that uses `RelationalAttention`.

    Args:
        width: The size of an item, which must be a multiple of `heads`.
        heads: The number of heads.
        relations: The number of kinds of relation, `UNRELATED` included.
    """

    def __init__(self, width: int, heads: int, relations: int, **kwargs: Any):
        super().__init__(**kwargs)
        self.width, self.heads, self.relations = width, heads, relations
        standard = inherited(self)
        self.attention_norm = keras.layers.RMSNormalization(name="attention_norm", **standard)
        self.attention = RelationalAttention(
            width, heads, width // heads, relations, name="attention", **standard
        )
        self.merge = dense(width, width, name="merge", **standard)
        self.mixer_norm = keras.layers.RMSNormalization(name="mixer_norm", **standard)
        self.expand = dense(width, 2 * width, "relu", name="expand", **standard)
        self.contract = dense(2 * width, width, name="contract", **standard)
        self.build((None, None, width))

    def build(self, items_shape: Shape) -> None:
        for norm in (self.attention_norm, self.mixer_norm):
            if not norm.built:
                norm.build((None, self.width))

    def call(self, items: Tensor, relation: Tensor) -> Tensor:
        """Updates items `[B, N, width]`, given the kind of relation of each pair, `[B, N, N]`."""
        normed = self.attention_norm(items)
        items += self.merge(self.attention(normed, normed, relation))
        return items + self.contract(self.expand(self.mixer_norm(items)))

    def compute_output_shape(self, items_shape: Shape) -> Shape:
        return items_shape
