"""Parts for signatures that give each row a status of its own."""

import functools
from collections.abc import Callable, Mapping

import tensorflow as tf

from zoo.core.types import Tensor

Tensors = Mapping[str, Tensor]


def specs(
    **row_shapes_and_types: tuple[tuple[int | None, ...], tf.DType],
) -> dict[str, tf.TensorSpec]:
    """Named inputs, each with a batch axis before its row's shape."""
    return {
        name: tf.TensorSpec([None, *shape], dtype, name)
        for name, (shape, dtype) in row_shapes_and_types.items()
    }


def row_by_row(
    answer: Callable[[Tensors], Tensors],
    inputs: Mapping[str, tf.TensorSpec],
    row_outputs: Mapping[str, tf.TensorSpec],
) -> Callable[[Tensors], Tensors]:
    """A `tf.function` that answers each row alone, so none can depend on a neighbour.

    An output whose length varies has a `tf.RaggedTensorSpec`, and is padded with -1.
    """
    # With a closure, TensorFlow would take all exports' first traces for one function's retracing.
    function = functools.partial(_answer_rows, answer, row_outputs)
    return tf.function(function, input_signature=[inputs], autograph=False)


def _answer_rows(
    answer: Callable[[Tensors], Tensors], row_outputs: Mapping[str, tf.TensorSpec], request: Tensors
) -> Tensors:
    reply = tf.map_fn(answer, dict(request), fn_output_signature=row_outputs, parallel_iterations=2)
    return {
        name: x.to_tensor(-1) if isinstance(x, tf.RaggedTensor) else x for name, x in reply.items()
    }


def cut(row: Tensors, counted_by: Mapping[str, str]) -> tuple[Tensors, dict[str, Tensor]]:
    """The row without its padding; and for `if_ok`, that each list is as long as its count."""
    lists = {name: row[name][: row[count]] for name, count in counted_by.items()}
    checks = {
        f"{name} has fewer than {count} entries": tf.shape(row[name])[0] >= row[count]
        for name, count in counted_by.items()
    }
    return {**row, **lists}, checks


def range_checks(row: Tensors, limits: Mapping[str, tuple[float, float]]) -> dict[str, Tensor]:
    """For `if_ok`: that every entry of each named input is within its limits, and not NaN."""
    return {
        f"{name} must be from {low:g} to {high:g}": within(row[name], low, high)
        for name, (low, high) in limits.items()
    }


def within(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return tf.reduce_all((values >= low) & (values <= high))


def if_ok(
    checks: Mapping[str, Tensor],
    answer: Callable[[], Tensors],
    refusal: Callable[[Tensor], Tensors],
) -> Tensors:
    """The answer if all checks hold; else the refusal, given the first failed check's text."""
    failed = ~tf.stack(list(checks.values()))
    reply: Tensors = tf.cond(
        tf.reduce_any(failed),
        lambda: refusal(tf.gather(list(checks), tf.reduce_min(tf.where(failed)))),
        answer,
    )
    return reply


def statuses(checks: Mapping[str, Tensor]) -> Tensor:
    """For a whole batch at once: each row's first failed check, or "ok"."""
    status = tf.constant("ok")
    for complaint, holds in reversed(list(checks.items())):
        status = tf.where(holds, status, complaint)
    return status
