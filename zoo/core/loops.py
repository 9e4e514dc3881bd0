"""Graph loops over nests of tensors."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence

import tensorflow as tf

from zoo.core.types import Nest, Tensor

TIME_AXIS = 2
"""Recorded tensors are `[B, R, T, ...]`."""

_in_place = contextvars.ContextVar("in_place", default=False)


def scan(
    step: Callable[[Nest, Tensor], tuple[Nest, Nest]], carry: Nest, length: Tensor
) -> tuple[Nest, Nest]:
    """Runs `carry, outputs = step(carry, t)` for t in [0, length).

    Returns the last carry and the outputs, each `[B, R, ...]`, stacked to `[B, R, T, ...]`.
    Unlike `tf.scan`, this needs no example of the outputs.
    """
    carry = tf.nest.map_structure(tf.convert_to_tensor, carry)
    if _in_place.get():
        carry = tf.nest.map_structure(lambda x: tf.raw_ops.DeepCopy(x=x), carry)
    specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, carry)
    # The graph's inputs are named after the parameters, and `_` would not be a valid name.
    function = tf.function(lambda carry, time: step(carry, time), autograph=False)
    traced = function.get_concrete_function(specs, tf.TensorSpec([], tf.int32))
    layout = traced.structured_outputs[1]
    records = [
        tf.TensorArray(output.dtype, length, element_shape=output.shape)
        for output in tf.nest.flatten(layout)
    ]

    def body(time: Tensor, carry: Nest, records: list[tf.TensorArray]) -> Nest:
        carry, outputs = traced(carry, time)
        carry = shaped_as(specs, carry)
        pairs = zip(records, tf.nest.flatten(outputs), strict=True)
        return time + 1, carry, [record.write(time, output) for record, output in pairs]

    _, carry, records = tf.while_loop(
        lambda time, *_: time < length,
        body,
        (tf.constant(0), carry, records),
        maximum_iterations=length,
    )
    stacked = [tf.experimental.numpy.moveaxis(r.stack(), 0, TIME_AXIS) for r in records]
    return carry, tf.nest.pack_sequence_as(layout, stacked)


def shaped_as(before: Nest, after: Nest) -> Nest:
    """`after` with the static shapes of `before`, which a graph loop's variables must keep."""
    return tf.nest.map_structure(lambda old, new: tf.ensure_shape(new, old.shape), before, after)


def at_time(nest: Nest, time: Tensor) -> Nest:
    """One time step of every `[B, R, T, ...]` tensor."""
    return tf.nest.map_structure(lambda x: tf.gather(x, time, axis=TIME_AXIS), nest)


def gather_rollouts(nest: Nest, indices: Tensor) -> Nest:
    """The rollouts `indices[B, K]` of every `[B, R, ...]` tensor."""
    return tf.nest.map_structure(lambda x: tf.gather(x, indices, batch_dims=1), nest)


def replace_at(tensors: Sequence[Tensor], index: Tensor, rows: Sequence[Tensor]) -> list[Tensor]:
    """Each `[B, R, ..., F]` tensor with one row `[B, R, F]` replaced per rollout.

    `index` is `[B, R]`, and counts through all axes between the rollout's and the last.
    """
    flat = [tf.reshape(x, [-1, x.shape[-1]]) for x in tensors]
    rollouts = tf.size(index)
    places = tf.reshape(index, [-1]) + tf.range(rollouts) * (tf.shape(flat[0])[0] // rollouts)

    def replace(whole: Tensor, new: Tensor) -> Tensor:
        new = tf.reshape(new, [-1, whole.shape[-1]])
        if _in_place.get():
            return tf.raw_ops.InplaceUpdate(x=whole, i=places, v=new)
        return tf.tensor_scatter_nd_update(whole, places[:, None], new)

    shape = tf.shape(tensors[0])[:-1]
    return [
        tf.ensure_shape(
            tf.reshape(replace(whole, new), tf.concat([shape, x.shape[-1:]], 0)), x.shape
        )
        for x, whole, new in zip(tensors, flat, rows, strict=True)
    ]


@contextlib.contextmanager
def in_place() -> Iterator[None]:
    """While this is traced, `replace_at` overwrites the carry of a `scan` instead of copying it.

    Outside XLA, TensorFlow's scatter copies the whole tensor, so a step would cost as much as the
    state is large. Use this only without gradients or XLA, and where every read of a state feeds
    the write that follows.
    """
    token = _in_place.set(True)
    try:
        yield
    finally:
        _in_place.reset(token)
