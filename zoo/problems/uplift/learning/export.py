"""The export's signature, which maps raw columns to the chosen arm and each arm's gain."""

import numpy as np
import tensorflow as tf

from zoo.core.methods import Endpoint
from zoo.core.types import Tensor
from zoo.exporting import rows
from zoo.problems.uplift import signature
from zoo.problems.uplift.learning.policy import UpliftPolicy
from zoo.problems.uplift.readers import columns
from zoo.problems.uplift.readers.columns import (
    CATEGORY,
    DATE,
    NUMBER,
    TICKET,
    WHOLE_NUMBER,
    Column,
    Encoded,
)
from zoo.problems.uplift.terms import has_binary_outcome

_VALID = {NUMBER: "finite, or NaN", DATE: "a date such as 2024-01-31, or empty"}
_ISO_DATE = r"(?s)[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])([t ].*)?"


def make_endpoint(policy: UpliftPolicy, with_ticket: bool = False) -> Endpoint:
    numeric, categorical = columns.split_by_kind(policy.columns)
    priced = signature.price_inputs(policy.columns, policy.terms)
    needs_control = policy.estimates_control or policy.has_own_terms
    gives_control = needs_control and has_binary_outcome(policy.experiment)

    def decide(batch: rows.Batch) -> rows.Tensors:
        count = tf.size(batch[policy.columns[0].key])
        checks, numbers = {}, []
        for column in numeric:
            values, is_valid = _values(column, batch.padded[column.key])
            checks[f"{column.key} must be {_VALID[column.kind]}"] = is_valid
            numbers.append(values)
        codes = [_codes(column, batch[column.key]) for column in categorical]
        encoded = Encoded(
            _side_by_side(numbers, count, tf.float32), _side_by_side(codes, count, tf.int32)
        )
        prices = _side_by_side([batch[key] for key in priced], count, tf.float32)
        arm, gains, control = policy.decide(encoded, batch.get(TICKET), tf.cast(prices, tf.float64))
        per_arm = tf.unstack(gains, len(policy.arms), axis=1)
        answer = dict(zip(signature.gain_outputs(policy.arms), per_arm, strict=True))
        answer["arm"] = tf.gather(policy.arms, arm)
        if gives_control:
            answer[signature.CONTROL_OUTPUT] = control
        return batch.reply(answer, checks | batch.in_range(*priced))

    example = {column.key: _example(column) for column in policy.columns}
    example |= dict.fromkeys(priced, np.ones(3)) | {TICKET: np.array([0.1, 0.5, 0.9])}
    declared = signature.signature_of(policy.get_config(), gives_control, with_ticket)
    return rows.all_at_once(declared, decide, declared.cast(example), max_rows=100_000)


def _values(column: Column, given: Tensor) -> tuple[Tensor, Tensor]:
    """Returns numbers or days, with NaN for missing or invalid cells, and a mask of valid cells."""
    if column.kind == NUMBER:
        return tf.where(tf.math.is_inf(given), np.nan, given), ~tf.math.is_inf(given)
    text = _tidy(column, given)
    is_date = tf.strings.regex_full_match(text, _ISO_DATE)
    safe = tf.where(is_date, text, "1970-01-01")
    year, month, day = (
        tf.strings.to_number(tf.strings.substr(safe, start, length), tf.int32)
        for start, length in ((0, 4), (5, 2), (8, 2))
    )
    is_date &= _days(year, month, day) < _days(year, month + 1, 1)
    days = tf.cast(_days(year, month, day), tf.float32)
    return tf.where(is_date, days, np.nan), is_date | (text == "")


def _days(year: Tensor, month: Tensor, day: Tensor) -> Tensor:
    """Returns days since 1970. Years are counted from March, which puts the leap day last."""
    years, months = (12 * year + month - 3) // 12, (month - 3) % 12
    leap_days = years // 4 - years // 100 + years // 400
    return 365 * years + leap_days + (153 * months + 2) // 5 + day - 719_469


def _codes(column: Column, given: Tensor) -> Tensor:
    text = tf.strings.regex_replace(_tidy(column, given), WHOLE_NUMBER, r"\1")
    spellings = column.spellings
    # Unique numbers its values as they first appear, so a known text gets its spelling's place.
    # A lookup table would do the same, but would have to be initialised when the model is loaded.
    known = tf.constant(list(spellings), tf.string)
    found = tf.unique(tf.concat([known, text], axis=0)).idx[len(spellings) :]
    return tf.gather([*spellings.values(), -1], tf.minimum(found, len(spellings)))


def _tidy(column: Column, given: Tensor) -> Tensor:
    spaced = tf.strings.regex_replace(given, columns.ODD_SPACE, " ")
    text = tf.strings.lower(tf.strings.strip(spaced), encoding="utf-8")
    return tf.where(tf.reduce_any(text[:, None] == column.gaps, axis=1), "", text)


def _side_by_side(values: list[Tensor], count: Tensor, dtype: tf.DType) -> Tensor:
    return tf.stack(values, axis=1) if values else tf.zeros([count, 0], dtype)


def _example(column: Column) -> np.ndarray:
    """Returns three example values for the column: a typical one, another, and a missing one."""
    if column.kind == CATEGORY:
        return np.array([[*column.vocabulary, ""][0], "never seen", ""], object)
    values = np.array([column.centre, column.centre + column.spread, np.nan], np.float32)
    return signature.iso_dates(values) if column.kind == DATE else values
