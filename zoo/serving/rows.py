"""Parts for signatures that give each row a status of its own."""

from collections.abc import Callable, Mapping

import tensorflow as tf

from zoo.core.types import Tensor

Tensors = Mapping[str, Tensor]


def row_by_row(
    answer: Callable[[Tensors], Tensors],
    inputs: Mapping[str, tf.TensorSpec],
    row_outputs: Mapping[str, tf.TensorSpec],
) -> Callable[[Tensors], Tensors]:
    """A `tf.function` that answers each row alone, so none can depend on a neighbour."""

    @tf.function(input_signature=[inputs], autograph=False)
    def answer_rows(request: Tensors) -> Tensors:
        reply: Tensors = tf.map_fn(
            answer, dict(request), fn_output_signature=row_outputs, parallel_iterations=2
        )
        return reply

    compiled: Callable[[Tensors], Tensors] = answer_rows
    return compiled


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
    """For a whole batch at once: each row's last failed check, or "ok"."""
    status = tf.constant("ok")
    for complaint, holds in checks.items():
        status = tf.where(holds, status, complaint)
    return status
