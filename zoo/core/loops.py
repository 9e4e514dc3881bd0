"""Graph loops over nests of tensors."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence

import tensorflow as tf

from zoo.core.types import Nest, Tensor

TIME_AXIS = 2
"""The position of the time axis in recorded tensors, which are `[B, R, T, ...]`."""

_in_place = contextvars.ContextVar("in_place", default=False)


def scan(
    step: Callable[[Nest, Tensor], tuple[Nest, Nest]], carry: Nest, length: Tensor
) -> tuple[Nest, Nest]:
    """Runs `carry, outputs = step(carry, t)` for t in [0, length), as a graph loop.

    Unlike `tf.scan`, this needs no example of the outputs.

    Args:
        step: Returns the next carry, with unchanged shapes, and a nest of `[B, R, ...]` outputs.
        carry: The initial loop state.
        length: The number of steps, T.

    Returns:
        The final carry, and the outputs stacked to `[B, R, T, ...]`.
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
    return carry, tf.nest.pack_sequence_as(layout, [_time_third(r.stack()) for r in records])


def _time_third(by_time: Tensor) -> Tensor:
    """Maps `[T, B, R, ...]` to `[B, R, T, ...]`."""
    rank = tf.rank(by_time) if by_time.shape.rank is None else by_time.shape.rank
    return tf.transpose(by_time, tf.concat([[1, 2, 0], tf.range(3, rank)], axis=0))


def shaped_as(before: Nest, after: Nest) -> Nest:
    """Returns `after` with the static shapes of `before`, as `tf.while_loop` requires."""

    def shaped(old: Tensor, new: Tensor) -> Tensor:
        # The check is an operation of its own, which a loop would pay for in every step.
        is_known = tf.is_tensor(new) and new.shape == old.shape
        return new if is_known else tf.ensure_shape(new, old.shape)

    return tf.nest.map_structure(shaped, before, after)


def at_time(nest: Nest, time: Tensor) -> Nest:
    """Returns the `[B, R, ...]` slice at step `time` of every `[B, R, T, ...]` tensor."""
    return tf.nest.map_structure(lambda x: tf.gather(x, time, axis=TIME_AXIS), nest)


def gather_rollouts(nest: Nest, indices: Tensor) -> Nest:
    """Selects the rollouts `indices[B, K]` of every `[B, R, ...]` tensor, giving `[B, K, ...]`."""
    return tf.nest.map_structure(lambda x: tf.gather(x, indices, batch_dims=1), nest)


def replace_at(tensors: Sequence[Tensor], index: Tensor, rows: Sequence[Tensor]) -> list[Tensor]:
    """Replaces one feature vector per rollout in each of several tensors.

    Args:
        tensors: Tensors of shape `[B, R, ..., F]`, which may differ only in F.
        index: The position to replace, `[B, R]`, as a flat index into the axes between R and F.
        rows: The new values for each tensor, `[B, R, F]`.

    Returns:
        The updated tensors. They are copies, unless this is traced under `in_place`.
    """

    def width(x: Tensor) -> Tensor:
        return tf.shape(x)[-1] if x.shape[-1] is None else x.shape[-1]

    flat = [tf.reshape(x, [-1, width(x)]) for x in tensors]
    rollouts = tf.size(index)
    places = tf.reshape(index, [-1]) + tf.range(rollouts) * (tf.shape(flat[0])[0] // rollouts)

    def replace(whole: Tensor, new: Tensor) -> Tensor:
        new = tf.reshape(new, [-1, width(whole)])
        if _in_place.get():
            return tf.raw_ops.InplaceUpdate(x=whole, i=places, v=new)
        return tf.tensor_scatter_nd_update(whole, places[:, None], new)

    shape = tf.shape(tensors[0])[:-1]
    return [
        tf.ensure_shape(tf.reshape(replace(whole, new), tf.concat([shape, [width(x)]], 0)), x.shape)
        for x, whole, new in zip(tensors, flat, rows, strict=True)
    ]


@contextlib.contextmanager
def in_place() -> Iterator[None]:
    """Makes `replace_at` overwrite the carry of a `scan`, in code traced within this context.

    Outside XLA, TensorFlow's scatter copies the whole tensor, so each step would take time in
    proportion to the size of the state. Use this only without gradients or XLA, and only if each
    write depends on all reads of the old state, so that the reads are sure to run first.
    """
    token = _in_place.set(True)
    try:
        yield
    finally:
        _in_place.reset(token)
