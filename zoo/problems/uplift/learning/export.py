"""The export's signature, which maps raw columns to the chosen arm and each arm's gain."""

import dataclasses

import numpy as np
import tensorflow as tf

from zoo.core import noise
from zoo.core.methods import Endpoint
from zoo.core.types import Tensor
from zoo.exporting import rows
from zoo.files.tables.cells import GAPS
from zoo.problems.uplift import signature
from zoo.problems.uplift.learning.policy import UpliftPolicy
from zoo.problems.uplift.readers import columns, logs
from zoo.problems.uplift.readers.columns import (
    CATEGORY,
    DATE,
    NUMBER,
    TICKET,
    WHOLE_NUMBER,
    Column,
    Encoded,
)
from zoo.problems.uplift.solvers.exploration import Exploration
from zoo.problems.uplift.terms import has_binary_outcome

_VALID = {NUMBER: "finite, or NaN", DATE: "a date such as 2024-01-31, or empty"}
_ISO_DATE = r"(?s)[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])([t ].*)?"


def make_endpoint(policy: UpliftPolicy, with_ticket: bool = False) -> Endpoint:
    numeric, categorical = columns.split_by_kind(policy.columns)
    priced = signature.price_inputs(policy.columns, policy.terms)
    needs_control = policy.estimates_control or policy.has_own_terms
    gives_control = needs_control and has_binary_outcome(policy.experiment)
    arguments = policy.get_config()
    exploration, id_key = Exploration.of(arguments), signature.id_input(arguments)

    def decide(batch: rows.Batch) -> rows.Tensors:
        count = tf.size(batch[policy.columns[0].key])
        checks, numbers = {}, []
        for column in numeric:
            values, is_valid = _values(column, batch.padded[column.key])
            checks[f"{column.key} must be {_VALID[column.kind]}"] = is_valid
            if column.kind == NUMBER:
                low, high = column.limits
                checks[columns.range_status(column.key)] = ~((values < low) | (values > high))
            numbers.append(values)
        codes, unseen = [], tf.fill([count], "")
        for column in categorical:
            code, is_unseen = _codes(column, batch[column.key])
            codes.append(code)
            unseen += tf.where(is_unseen, f" {column.key}", "")
        encoded = Encoded(
            _side_by_side(numbers, count, tf.float32), _side_by_side(codes, count, tf.int32)
        )
        prices = tf.cast(
            _side_by_side([batch[key] for key in priced], count, tf.float32), "float64"
        )
        arm, gains, control = policy.decide(encoded, batch.get(TICKET), prices, exploration.rule)
        per_arm = tf.unstack(gains, len(policy.arms), axis=1)
        answer = dict(zip(signature.gain_outputs(policy.arms), per_arm, strict=True))
        if exploration.share:
            answer[logs.PLANNED_ARM] = tf.gather(policy.arms, arm)
            if id_key:
                tickets, checks[f"{id_key} must not be a gap"] = _id_tickets(batch[id_key])
            else:  # The raw op ignores any global seed, so that servers do not repeat each other.
                tickets = tf.raw_ops.RandomUniform(shape=[count], dtype=tf.float64)
            arm, answer[logs.PROPENSITY] = _explore(exploration, arm, tickets)
        answer |= {logs.ARM: tf.gather(policy.arms, arm), logs.UNSEEN: tf.strings.strip(unseen)}
        if gives_control:
            answer[logs.CONTROL_OUTCOME] = control
        return batch.reply(answer, checks | batch.in_range(*priced))

    example = {column.key: _example(column) for column in policy.columns}
    example |= dict.fromkeys(priced, np.ones(3)) | {TICKET: np.array([0.1, 0.5, 0.9])}
    example[id_key] = np.array(["1", "2", "3"])
    declared = signature.signature_of(arguments, gives_control, with_ticket)
    endpoint = rows.all_at_once(declared, decide, declared.cast(example), max_rows=100_000)
    if exploration.share and not id_key:
        return dataclasses.replace(endpoint, random_outputs=(logs.ARM, logs.PROPENSITY))
    return endpoint


def _explore(exploration: Exploration, planned: Tensor, tickets: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the arm that each row gets, and the probability of that."""
    drawn = exploration.drawn(tickets)
    arm = tf.where(drawn < exploration.arms, tf.cast(drawn, tf.int32), planned)
    return arm, tf.where(arm == planned, 1 - exploration.share, exploration.chance)


def _id_tickets(given: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the tickets that `Exploration.tickets` gives these ids, and a mask of valid ids."""
    ids = tf.strings.regex_replace(tf.strings.lower(tf.strings.strip(given)), WHOLE_NUMBER, r"\1")
    letters = tf.strings.unicode_decode(ids, "UTF-8")
    row = letters.value_rowids()
    places = tf.range(tf.size(row, tf.int64)) - tf.gather(letters.row_starts(), row)
    words = noise.fold(noise.fold(tf.constant(0, tf.uint64), places), letters.values)
    sums = tf.math.unsorted_segment_sum(tf.bitcast(words, tf.int64), row, tf.size(ids))
    tickets = noise.uniform(noise.fold(tf.bitcast(sums, tf.uint64), 0))
    return tf.cast(tickets, tf.float64), tf.reduce_all(ids[:, None] != GAPS, axis=1)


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


def _codes(column: Column, given: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each cell's code, and a mask of the cells whose text is not in the vocabulary."""
    text = tf.strings.regex_replace(_tidy(column, given), WHOLE_NUMBER, r"\1")
    spellings = column.spellings
    # Unique numbers its values as they first appear, so a known text gets its spelling's place.
    # A lookup table would do the same, but would have to be initialised when the model is loaded.
    known = tf.constant(list(spellings), tf.string)
    found = tf.unique(tf.concat([known, text], axis=0)).idx[len(spellings) :]
    codes = tf.gather([*spellings.values(), -1], tf.minimum(found, len(spellings)))
    return codes, (codes < 0) & (text != "")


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
