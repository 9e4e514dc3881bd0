"""Noticing features whose values are no longer distributed as they were in training."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from zoo.core.types import Json
from zoo.problems.uplift.judge.explanation import in_words
from zoo.problems.uplift.readers.columns import (
    CATEGORY,
    DATE,
    ONE_HOT_CATEGORIES,
    Column,
    Encoded,
    split_by_kind,
)

# A change counts from this many standard deviations, if it is also this many standard errors.
_NOTABLE, _CLEAR = 0.2, 5.0


class _Change(NamedTuple):
    size: float
    """In standard deviations."""
    what: str
    before: str
    now: str


def summarize(columns: Sequence[Column], encoded: Encoded) -> dict[str, Json]:
    """Returns those fields of each `Column` that describe a distribution, as these rows have it."""
    numeric, categorical = split_by_kind(columns)
    found: dict[str, Json] = {}
    for column, values in zip(numeric, encoded.numbers.T, strict=True):
        squashed = column.squashed(values[~np.isnan(values)].astype(float))
        found[column.name] = {"gap_share": 1 - len(squashed) / len(values)}
        if squashed.size:
            found[column.name] |= {"mean": squashed.mean(), "deviation": squashed.std() or 1.0}
    for column, codes in zip(categorical, encoded.codes.T, strict=True):
        counts = np.bincount(codes[codes >= 0], minlength=len(column.vocabulary))
        found[column.name] = {"shares": (counts / len(codes)).tolist()}
    return found


def drifted(before: Sequence[Column], now: Sequence[Column], rows: Sequence[int]) -> list[Json]:
    """Returns the largest change in each feature that has drifted, the largest first.

    Args:
        before: The columns, as they describe the training rows.
        now: The same for the new rows.
        rows: The number of independent rows in each.
    """
    found = []
    for old, new in zip(before, now, strict=True):
        change = max(_changes(old, new))
        if change.size > max(_NOTABLE, _CLEAR * np.sqrt(sum(1 / count for count in rows))):
            found.append({"feature": old.name, **change._asdict()})
    return sorted(found, key=lambda change: -change["size"])


def _changes(old: Column, new: Column) -> Iterator[_Change]:
    if old.kind == CATEGORY:
        for text, *shares in zip(
            old.vocabulary[:ONE_HOT_CATEGORIES], old.shares, new.shares, strict=False
        ):
            yield _of_share(f"share of '{text}'" if text else "share missing", *shares)
        yield _of_share("share of rare or new values", 1 - sum(old.shares), 1 - sum(new.shares))
        return
    yield _of_share("share missing", old.gap_share, new.gap_share)
    # Only the rows that have a value tell about its distribution.
    present = np.sqrt(1 - max(old.gap_share, new.gap_share))
    moved = abs(new.mean - old.mean) / max(old.deviation, new.deviation)
    yield _Change(present * moved, "typical value", _shown(old, 0), _shown(new, 0))
    if old.graded:
        # A deviation is measured far less surely than a mean, so its change counts for a quarter.
        widened = abs(np.log(new.deviation / old.deviation)) / 4
        spans = (f"{_shown(each, -1)} to {_shown(each, 1)}" for each in (old, new))
        yield _Change(present * widened, "usual range", *spans)


def _of_share(what: str, old: float, new: float) -> _Change:
    """Its size is Cohen's h."""
    angles = 2 * np.arcsin(np.sqrt(np.clip([old, new], 0, 1)))
    return _Change(float(np.ptp(angles)), what, f"{abs(old):.1%}", f"{abs(new):.1%}")


def _shown(column: Column, deviations: float) -> str:
    value = float(column.unsquashed(np.array(column.mean + deviations * column.deviation)))
    return in_words(column, value if column.kind == DATE else float(f"{value:.3g}"))
