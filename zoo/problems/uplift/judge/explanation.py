"""What a network has learned, in terms that a person can use: its drivers, and a simple rule.

Both are read from the network's predictions alone, so no row's outcome shapes them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from zoo.problems.uplift.readers.columns import CATEGORY, DATE, Column, Encoded, split_by_kind
from zoo.problems.uplift.solvers.policy_tree import Leaf

_MOST_ROWS, _MOST_PREDICTIONS = 2_000, 100_000
_THRESHOLDS = 15


def drivers(
    predict: Callable[[Encoded], np.ndarray], columns: Sequence[Column], encoded: Encoded
) -> dict[str, float]:
    """Returns each feature's share of how much the gains move when features are shuffled singly."""
    rng = np.random.default_rng(0)
    count = min(_MOST_ROWS, _MOST_PREDICTIONS // len(columns))
    sample = encoded.take(rng.permutation(len(encoded.numbers))[:count])
    gains, moved = predict(sample), {}
    for side, kind in enumerate(split_by_kind(columns)):
        for index, column in enumerate(kind):
            shuffled = Encoded(sample.numbers.copy(), sample.codes.copy())
            shuffled[side][:, index] = np.roll(sample[side][:, index], 1)
            moved[column.name] = float(np.mean((predict(shuffled) - gains) ** 2.0))
    total = sum(moved.values())
    ranked = sorted(moved, key=lambda name: -moved[name])
    return {name: moved[name] / total for name in ranked if moved[name]}


class Question(NamedTuple):
    """Whether a number or a date is below `value`, or whether a category has the code `value`."""

    column: Column
    value: float

    def answers(self, values: np.ndarray) -> np.ndarray:
        return values == self.value if self.column.kind == CATEGORY else values < self.value

    def in_words(self, answer: bool) -> str:
        column = self.column
        if column.kind == CATEGORY:
            category = column.vocabulary[int(self.value)]
            return f"{column.name} {'is' if answer else 'is not'} {category or 'missing'}"
        shown = in_words(column, self.value)
        if answer:
            return f"{column.name} is {'before' if column.kind == DATE else 'below'} {shown}"
        more = "later" if column.kind == DATE else "more"
        or_missing = " (or missing)" if column.gap_share else ""
        return f"{column.name} is {shown} or {more}{or_missing}"


def questions(column: Column, values: np.ndarray) -> list[Question]:
    if column.kind == CATEGORY:
        return [Question(column, code) for code in range(len(column.vocabulary[:_THRESHOLDS]))]
    return [Question(column, edge) for edge in round_edges(column, values, _THRESHOLDS + 1)]


def round_edges(column: Column, values: np.ndarray, parts: int) -> list[float]:
    """Returns round values that cut a number or date column into about equal parts."""
    values = values[~np.isnan(values)]
    if len(distinct := np.unique(values)) <= parts:
        return list(distinct[1:])
    edges = np.quantile(values, np.arange(1, parts) / parts, method="higher").astype(float)
    decimals = 0 if column.kind == DATE else 1 - int(np.log10(column.spread) // 1)
    if not (values % 1).any():
        decimals = min(decimals, 0)
    rounded = np.unique(edges.round(decimals).astype(values.dtype))
    return list(rounded[(rounded > distinct[0]) & (rounded <= distinct[-1])])


def in_words(column: Column, value: float) -> str:
    if column.kind == DATE:
        return str(np.datetime64(int(value), "D"))
    return np.format_float_positional(value + 0, trim="-")


def conditions(leaf: Leaf, asked: Sequence[Question]) -> list[str]:
    """Describes the way to a leaf, without the conditions that a later one implies."""
    kept: dict[tuple[str, int], str] = {}
    for index, answer in leaf.path:
        column = asked[index].column
        if column.kind == CATEGORY and answer:
            kept = {key: text for key, text in kept.items() if key[0] != column.name}
        key = column.name, index if column.kind == CATEGORY else answer
        kept[key] = asked[index].in_words(answer)
    columns = [name for name, _ in kept]
    return [kept[key] for key in sorted(kept, key=lambda key: columns.index(key[0]))]
