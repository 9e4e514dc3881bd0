"""Helpers for serving signatures that validate each row and return a status for it."""

import functools
from collections.abc import Callable, Mapping

import tensorflow as tf

from zoo.core.types import Tensor
from zoo.exporting.deployment import MAX_WORK_SECONDS

Tensors = Mapping[str, Tensor]


def specs(
    **row_shapes_and_types: tuple[tuple[int | None, ...], tf.DType],
) -> dict[str, tf.TensorSpec]:
    """Builds named input specs from `name=(row_shape, dtype)`, adding a leading batch axis."""
    return {
        name: tf.TensorSpec([None, *shape], dtype, name)
        for name, (shape, dtype) in row_shapes_and_types.items()
    }


def row_by_row(
    answer: Callable[[Tensors], Tensors],
    inputs: Mapping[str, tf.TensorSpec],
    row_outputs: Mapping[str, tf.TensorSpec],
) -> Callable[[Tensors], Tensors]:
    """Builds a `tf.function` that calls `answer` on each row, so that rows are independent.

    Give an output of varying length a `tf.RaggedTensorSpec`; it is padded with -1.
    """
    # With a closure, TensorFlow would mistake the first traces of different exports for retracing.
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
    """Trims each list in a row to its count. Also returns `if_ok` checks that none is too short."""
    lists = {name: row[name][: row[count]] for name, count in counted_by.items()}
    checks = {
        f"{name} has fewer than {count} entries": tf.shape(row[name])[0] >= row[count]
        for name, count in counted_by.items()
    }
    return {**row, **lists}, checks


def range_checks(row: Tensors, limits: Mapping[str, tuple[float, float]]) -> dict[str, Tensor]:
    """Returns `if_ok` checks that every entry of each named input is within limits and not NaN."""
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
    """Returns `answer()` if all checks hold, or else `refusal` of the first failed check's text."""
    failed = ~tf.stack(list(checks.values()))
    reply: Tensors = tf.cond(
        tf.reduce_any(failed),
        lambda: refusal(tf.gather(list(checks), tf.reduce_min(tf.where(failed)))),
        answer,
    )
    return reply


def counts(values: Tensor, most: Tensor) -> Tensor:
    """Returns each row's count as float64, or 0 if it is out of range, as such a row is refused."""
    return tf.cast(tf.where((values >= 0) & (values <= most), values, 0), tf.float64)


def work_limit(seconds: Tensor) -> dict[str, Tensor]:
    """Returns the `Endpoint.limits` on the sum of the rows' estimated seconds."""
    complaint = (
        f"the rows may take over {MAX_WORK_SECONDS} s, so send them in several requests, "
        "or ask less of each"
    )
    return {complaint: tf.reduce_sum(seconds) <= MAX_WORK_SECONDS}


def statuses(checks: Mapping[str, Tensor]) -> Tensor:
    """Returns the text of each row's first failed check, or "ok", for a whole batch at once."""
    status = tf.constant("ok")
    for complaint, holds in reversed(list(checks.items())):
        status = tf.where(holds, status, complaint)
    return status
