"""Builds an export's endpoints from a declared `Signature`. See `zoo.exporting.schema`.

A check is an entry of a dict, from the status of a row that fails it to whether the row passes. A
row gets the status of the first check that it fails.
"""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from zoo.core.methods import Endpoint
from zoo.core.types import Arrays, Tensor
from zoo.exporting.deployment import MAX_BATCH_ROWS, MAX_WORK_SECONDS
from zoo.exporting.schema import Axes, Input, Output, Signature

Tensors = Mapping[str, Tensor]
Checks = dict[str, Tensor]


class _Checked(dict[str, Tensor]):
    """Inputs by name, with the checks that their declaration implies.

    A problem puts these checks among its own to decide their precedence. They all apply anyway, and
    any that it leaves out come last. `tf.nest` cannot copy this class, so give it a `dict` of it.
    """

    def __init__(self, signature: Signature, padded: Tensors):
        super().__init__(padded)
        self.padded = padded
        """The inputs as they were sent."""
        self._signature = signature
        self._passes: Checks = {}
        # The status of each input that has a check of that kind.
        self._ranges: dict[str, str] = {}
        self._lengths: dict[str, str] = {}
        self._widths: dict[str, str] = {}

    def in_range(self, *names: str) -> Checks:
        """Returns the range checks of the named inputs, or of all."""
        return self._select(self._ranges, names)

    def long_enough(self, *names: str) -> Checks:
        """Returns checks that the named lists, or all, have as many entries as their counts say."""
        return self._select(self._lengths, names)

    def wide_enough(self) -> Checks:
        """Returns checks that the tables have as many columns as their counts say."""
        return self._select(self._widths, ())

    def declared_checks(self) -> Checks:
        return self.in_range() | self.long_enough() | self.wide_enough()

    def with_declared(self, checks: Checks) -> Checks:
        """Returns a problem's checks, followed by the declared ones that it left out."""
        joined = dict(checks)
        for status, passes in self.declared_checks().items():
            _add(joined, status, passes)
        return joined

    def _select(self, statuses: Mapping[str, str], names: Sequence[str]) -> Checks:
        return {statuses[name]: self._passes[statuses[name]] for name in names or statuses}

    def _check_range(self, name: str, declared: Input, passes: Tensor) -> None:
        self._ranges[name] = declared.complaint(name)
        _add(self._passes, self._ranges[name], passes)

    def _check_length(self, name: str, declared: Input, axis: int, length: Tensor) -> None:
        count = declared.counts[axis]
        statuses, unit = (self._widths, "columns") if axis else (self._lengths, "entries")
        statuses[name] = declared.too_short or f"{name} has fewer than {count} {unit}"
        _add(self._passes, statuses[name], length >= self.padded[count])

    def _echo(self, name: str) -> Tensor:
        values = self.padded[name]
        if values.dtype.is_floating:
            return tf.where(tf.math.is_finite(values), values, tf.zeros_like(values))
        return values


class Row(_Checked):
    """One row of a request, with each list trimmed to its count."""

    def __init__(self, signature: Signature, padded: Tensors, shapes: Tensors):
        super().__init__(signature, padded)
        self._shapes = shapes
        for name, declared in signature.inputs.items():
            for axis, count in declared.counts.items():
                self._check_length(name, declared, axis, tf.shape(padded[name])[axis])
                self[name] = self[name][(slice(None),) * axis + (slice(padded[count]),)]
            if declared.within:
                self._check_range(name, declared, tf.reduce_all(_is_valid(self[name], declared)))

    def as_batch(self) -> Tensors:
        """Returns the trimmed inputs as a request of one row."""
        return {name: values[None] for name, values in self.items()}

    def if_ok(self, checks: Checks, answer: Callable[[], Tensors]) -> Tensors:
        """Returns the reply to this row: `answer()` if it passes the checks, or else a refusal.

        `answer` returns the outputs without padding, and a `status` only if it may not be "ok".
        """
        if not checks:
            return self._pad(answer())
        failed = ~tf.stack(list(checks.values()))
        reply: Tensors = tf.cond(
            tf.reduce_any(failed),
            lambda: self._refusal(tf.gather(list(checks), tf.reduce_min(tf.where(failed)))),
            lambda: self._pad(answer()),
        )
        return reply

    def _refusal(self, status: Tensor) -> Tensors:
        reply = {"status": status}
        for name, output in self._signature.outputs.items():
            if output.echoes:
                reply[name] = self._echo(output.echoes)
            else:
                shape = tf.cast(self._shape(name, [1] * len(output.shape)), tf.int32)
                reply[name] = tf.broadcast_to(_blank(output), shape)
        return reply

    def _pad(self, answer: Tensors) -> Tensors:
        reply = {"status": answer.get("status", tf.constant("ok"))}
        for name, output in self._signature.outputs.items():
            values, shape = answer[name], tf.shape(answer[name])
            if output.echoes:
                values = tf.concat([values, self._echo(output.echoes)[shape[0] :]], axis=0)
            elif name in self._shapes or any(isinstance(size, str) for size in output.shape):
                missing = self._shape(name, shape) - shape
                padding = tf.stack([tf.zeros_like(missing), missing], axis=1)
                values = tf.pad(values, padding, constant_values=_blank(output))
            reply[name] = tf.ensure_shape(values, _static(output.shape))
        return reply

    def _shape(self, name: str, free_sizes: Tensor) -> Tensor:
        """Returns an output's shape with padding. An axis of None has its size in `free_sizes`."""
        if name in self._shapes:
            return self._shapes[name]
        sizes = []
        for axis, size in enumerate(self._signature.outputs[name].shape):
            if isinstance(size, str):
                sizes.append(tf.shape(self.padded[size])[0])
            else:
                sizes.append(free_sizes[axis] if size is None else size)
        return tf.stack(sizes)


class Batch(_Checked):
    """All rows of a request, with 0 in place of padding and of entries that are out of range.

    Lists that share a count have the same length, which is at least 1. Only a row's first axis may
    have a count, and that count needs a range. Each check has a result for each row.
    """

    def __init__(self, signature: Signature, padded: Tensors):
        super().__init__(signature, padded)
        for name, declared in signature.inputs.items():
            values, is_real = padded[name], None
            if declared.counts:
                values, is_real = self._trim(name, declared)
            if declared.within:
                is_valid = _is_valid(values, declared)
                passes = is_valid if is_real is None else is_valid | ~is_real
                row_axes = list(range(1, 1 + len(declared.shape)))
                self._check_range(name, declared, tf.reduce_all(passes, row_axes))
                values = tf.where(is_valid, values, tf.zeros_like(values))
            self[name] = values

    def reply(self, answer: Tensors, checks: Checks, is_portable: bool = False) -> Tensors:
        """Adds each row's `status` to the outputs, and blanks the rows that fail a check.

        A portable reply holds no text, and has the boolean `ok` in place of the status.
        """
        checks, rows = self.with_declared(checks), tf.shape(next(iter(self.padded.values())))[:1]
        # The status is that of the first check to fail, and the last one always does.
        passes = tf.stack([*checks.values(), tf.fill(rows, False)])
        first_failure = tf.argmin(tf.cast(passes, tf.int32), output_type=tf.int32)
        status, is_ok = tf.gather([*checks, "ok"], first_failure), first_failure == len(checks)
        reply = {"ok": is_ok, **answer} if is_portable else {"status": status, **answer}
        for name, output in self._signature.outputs.items():
            if output.blank is not None:
                blank = self._echo(output.echoes) if output.echoes else _blank(output)
                reply[name] = tf.where(_expanded(is_ok, len(output.shape)), answer[name], blank)
        return reply

    def _trim(self, name: str, declared: Input) -> tuple[Tensor, Tensor]:
        """Returns a list with zeros beyond each row's count, and the mask of its real entries."""
        inputs, count = self._signature.inputs, declared.counts[0]
        siblings = [other for other in inputs if inputs[other].counts == declared.counts]
        shortest = tf.reduce_min([tf.shape(self.padded[other])[1] for other in siblings])
        length = tf.clip_by_value(shortest, 1, inputs[count].within[1])
        self._check_length(name, declared, 0, tf.shape(self.padded[name])[1])
        later_axes = len(declared.shape) - 1
        values = tf.pad(self.padded[name], [[0, 0], [0, 1]] + [[0, 0]] * later_axes)[:, :length]
        is_real = _expanded(tf.sequence_mask(self.padded[count], length), later_axes)
        return tf.where(is_real, values, tf.zeros_like(values)), is_real


def one_by_one(
    signature: Signature,
    answer: Callable[[Row], Tensors],
    example: Arrays,
    checks: Callable[[Row], Checks] = Row.declared_checks,
    limits: Callable[[Tensors], Checks] | None = None,
    shapes: Callable[[Tensors], Tensors] = lambda _: {},
) -> Endpoint:
    """Builds an endpoint that answers each row alone, so that rows are independent.

    Args:
        signature: The declared inputs and outputs.
        answer: Returns the outputs for a row that passes the checks, without padding. For a check
            that is only safe after the others, it may return `row.if_ok(...)`.
        example: A valid request of several rows.
        checks: Returns a row's checks in the order of their precedence, as in
            `row.declared_checks() | {"the edges form a cycle": ...}`.
        limits: Returns checks on the whole request, such as `work_limit`. It is given the counts
            as float64, with 0 for one that is out of range, since such a row costs nothing.
        shapes: Maps a row as it was sent to the padded shapes of outputs, where those differ from
            the declared ones.
    """

    def answer_row(padded: Tensors) -> Tensors:
        row = Row(signature, padded, shapes(padded))
        return row.if_ok(row.with_declared(checks(row)), lambda: answer(row))

    inputs = input_specs(signature)
    # With a closure, TensorFlow would mistake the first traces of different exports for retracing.
    function = functools.partial(_answer_rows, signature, answer_row)
    traced = tf.function(function, input_signature=[inputs], autograph=False)
    on_counts = functools.partial(_on_counts, signature, limits) if limits else None
    return Endpoint(traced, inputs, example, limits=on_counts)


def all_at_once(
    signature: Signature,
    answer: Callable[[Batch], Tensors],
    example: Arrays,
    max_rows: int = MAX_BATCH_ROWS,
) -> Endpoint:
    """Builds an endpoint that answers all rows together, which is faster if a row is little work.

    `answer` computes every row, valid or not, and returns `batch.reply(outputs, checks)`.
    """
    inputs = input_specs(signature)
    function = functools.partial(_answer_batch, signature, answer)
    traced = tf.function(function, input_signature=[inputs], autograph=False)
    return Endpoint(traced, inputs, example, max_rows)


def input_specs(signature: Signature, rows: int | None = None) -> dict[str, tf.TensorSpec]:
    """Returns the named specs of a request with any number of rows, or with `rows` of them."""
    return {
        name: tf.TensorSpec([rows, *_static(declared.shape)], declared.dtype, name)
        for name, declared in signature.inputs.items()
    }


def within(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return tf.reduce_all((values >= low) & (values <= high))


def work_limit(seconds: Tensor) -> Checks:
    """Returns the `Endpoint.limits` on the sum of the rows' estimated seconds."""
    complaint = (
        f"the rows may take over {MAX_WORK_SECONDS} s, so send them in several requests, "
        "or ask less of each"
    )
    return {complaint: tf.reduce_sum(seconds) <= MAX_WORK_SECONDS}


def _answer_batch(
    signature: Signature, answer: Callable[[Batch], Tensors], request: Tensors
) -> Tensors:
    return answer(Batch(signature, request))


def _answer_rows(
    signature: Signature, answer: Callable[[Tensors], Tensors], request: Tensors
) -> Tensors:
    specs = {name: _row_spec(output) for name, output in signature.outputs.items()}
    specs["status"] = tf.TensorSpec([], tf.string)
    reply: dict[str, Tensor] = tf.map_fn(
        answer, dict(request), fn_output_signature=specs, parallel_iterations=2
    )
    for name, output in signature.outputs.items():
        if isinstance(reply[name], tf.RaggedTensor):
            reply[name] = reply[name].to_tensor(output.blank)
    return reply


def _row_spec(output: Output) -> tf.TypeSpec:
    if output.shape[:1] == (None,):
        return tf.RaggedTensorSpec(_static(output.shape), output.dtype, ragged_rank=0)
    return tf.TensorSpec(_static(output.shape), output.dtype)


def _on_counts(
    signature: Signature, limits: Callable[[Tensors], Checks], request: Tensors
) -> Checks:
    counts = {
        name: tf.cast(tf.where(_is_valid(request[name], declared), request[name], 0), tf.float64)
        for name, declared in signature.inputs.items()
        if declared.dtype is np.int32 and declared.is_fixed and declared.within
    }
    return limits({**request, **counts})


def _add(checks: Checks, status: str, passes: Tensor) -> None:
    """Adds a check. A row must pass all the checks that share a status."""
    if checks.setdefault(status, passes) is not passes:
        checks[status] &= passes


def _is_valid(values: Tensor, declared: Input) -> Tensor:
    low, high = declared.within
    is_valid = (values >= low) & (values <= high)
    return is_valid & (values == tf.round(values)) if declared.is_whole else is_valid


def _blank(output: Output) -> Tensor:
    return tf.constant(np.asarray(output.blank, output.dtype))


def _static(shape: Axes) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in shape]


def _expanded(mask: Tensor, axes: int) -> Tensor:
    return mask[(..., *[None] * axes)] if axes else mask
