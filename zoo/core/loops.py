"""Graph loops over nests of tensors."""

from collections.abc import Callable

import tensorflow as tf

from zoo.core.types import Nest, Tensor

TIME_AXIS = 2
"""Recorded tensors are `[B, R, T, ...]`."""


def scan(
    step: Callable[[Nest, Tensor], tuple[Nest, Nest]], carry: Nest, length: Tensor
) -> tuple[Nest, Nest]:
    """Runs `carry, outputs = step(carry, t)` for t in [0, length).

    Returns the last carry and the outputs, each `[B, R, ...]`, stacked to `[B, R, T, ...]`.
    Unlike `tf.scan`, this needs no example of the outputs.
    """
    carry = tf.nest.map_structure(tf.convert_to_tensor, carry)
    specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, carry)
    traced = tf.function(step, autograph=False).get_concrete_function(
        specs, tf.TensorSpec([], tf.int32)
    )
    layout = traced.structured_outputs[1]
    records = [
        tf.TensorArray(output.dtype, length, element_shape=output.shape)
        for output in tf.nest.flatten(layout)
    ]

    def body(time: Tensor, carry: Nest, records: list[tf.TensorArray]) -> Nest:
        carry, outputs = traced(carry, time)
        carry = tf.nest.map_structure(lambda x, spec: tf.ensure_shape(x, spec.shape), carry, specs)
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


def at_time(nest: Nest, time: Tensor) -> Nest:
    """One time step of every `[B, R, T, ...]` tensor."""
    return tf.nest.map_structure(lambda x: tf.gather(x, time, axis=TIME_AXIS), nest)


def gather_rollouts(nest: Nest, indices: Tensor) -> Nest:
    """The rollouts `indices[B, K]` of every `[B, R, ...]` tensor."""
    return tf.nest.map_structure(lambda x: tf.gather(x, indices, batch_dims=1), nest)
