"""The export's signature, which maps raw columns to the chosen arm and each arm's gain."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from zoo.core.problem import Endpoint
from zoo.core.types import Tensor
from zoo.exporting import rows
from zoo.problems.uplift.learning.policy import UpliftPolicy
from zoo.problems.uplift.learning.requests import (
    CONTROL_OUTPUT,
    gain_outputs,
    iso_dates,
    price_inputs,
)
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
    """Builds the signature. A ticket is the client's random draw, which splits identical rows."""
    numeric, categorical = columns.split_by_kind(policy.columns)
    spec = {
        c.key: tf.TensorSpec([None], tf.float32 if c.kind == NUMBER else tf.string, c.key)
        for c in policy.columns
    }
    example = {column.key: _example(column) for column in policy.columns}
    terms, priced = policy.terms, price_inputs(policy.columns, policy.terms)
    for key in priced:
        spec[key], example[key] = tf.TensorSpec([None], tf.float32, key), np.ones(3, np.float32)
    is_new = policy.experiment.get("stacked") or policy.has_own_terms
    gives_control = is_new and has_binary_outcome(policy.experiment)
    if with_ticket:
        spec[TICKET] = tf.TensorSpec([None], tf.float64, TICKET)
        example[TICKET] = np.array([0.1, 0.5, 0.9])

    @tf.function(input_signature=[spec], autograph=False)
    def decide(request: Mapping[str, Tensor]) -> dict[str, Tensor]:
        count = tf.size(request[policy.columns[0].key])
        checks, numbers = {}, []
        for column in numeric:
            values, is_valid = _values(column, request[column.key])
            checks[f"{column.key} must be {_VALID[column.kind]}"] = is_valid
            numbers.append(values)
        codes = [_codes(column, request[column.key]) for column in categorical]
        for name, key in zip(terms.columns, priced, strict=True):
            least, rule = (
                (0, "a cost of 0 or more") if terms.is_cost(name) else (-np.inf, "a value")
            )
            checks[f"{key} must be {rule}"] = tf.math.is_finite(request[key]) & (
                request[key] >= least
            )
        if (ticket := request.get(TICKET)) is not None:
            checks["ticket must be from 0 to 1"] = (ticket >= 0) & (ticket <= 1)
        status = tf.broadcast_to(rows.statuses(checks), [count])
        sides = _side_by_side(numbers, count, tf.float32), _side_by_side(codes, count, tf.int32)
        prices = tf.cast(
            _side_by_side([request[key] for key in priced], count, tf.float32), tf.float64
        )
        prices = tf.where(tf.math.is_finite(prices), prices, 0)
        arm, gains, control = policy.decide(Encoded(*sides), ticket, prices)
        # An invalid row gets the control, so that it does not fail the whole batch.
        is_ok = status == "ok"
        gains = tf.unstack(tf.where(is_ok[:, None], gains, 0.0), len(policy.arms), axis=1)
        return {
            "status": status,
            "arm": tf.gather(policy.arms, tf.where(is_ok, arm, 0)),
            **dict(zip(gain_outputs(policy.arms), gains, strict=True)),
            **({CONTROL_OUTPUT: tf.where(is_ok, control, 0.0)} if gives_control else {}),
        }

    return Endpoint(decide, spec, example, max_rows=100_000)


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
    return iso_dates(values) if column.kind == DATE else values
