"""Splitting one row's gain among its features, by sampled Shapley values.

A reference customer is turned into the row one feature at a time, and each feature is credited with
the change in the gain (Strumbelj and Kononenko, 2014). The references and the orders are fixed, so
a row's reasons depend on nothing but that row.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from zoo.problems.uplift.readers.columns import Column, Encoded, split_by_kind

Gains = Callable[[Encoded], np.ndarray]
"""Predicts each arm's gain, `[N, K]`."""

_REFERENCES = 8


def main_reasons(
    gains: Gains, columns: Sequence[Column], encoded: Encoded, arm: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the names of the features that move the gain of each row's arm most, and by how much.

    Both are `[N, most]`. Where there are too few features, the name is None and the amount 0.
    """
    numeric, categorical = split_by_kind(columns)
    names = np.array([column.name for column in (*numeric, *categorical)] + [None] * most)
    amounts = np.pad(_shapley_values(gains, numeric, encoded, arm), [(0, 0), (0, most)])
    largest = np.argsort(-np.abs(amounts), axis=1, kind="stable")[:, :most]
    return names[largest], np.take_along_axis(amounts, largest, axis=1)


def _shapley_values(
    gains: Gains, numeric: Sequence[Column], encoded: Encoded, arm: np.ndarray
) -> np.ndarray:
    rng, rows, own = np.random.default_rng(0), np.arange(len(arm)), np.hstack(encoded)
    # The references cover each number's range evenly. A category of -1 counts as the average.
    references = np.full((_REFERENCES, own.shape[1]), -1.0)
    deviations = special.ndtri((np.arange(_REFERENCES) + 0.5) / _REFERENCES)
    for index, column in enumerate(numeric):
        spread = column.deviation * rng.permutation(deviations)
        references[:, index] = column.unsquashed(column.mean + spread)

    def gain(mixed: np.ndarray) -> np.ndarray:
        numbers, codes = np.split(mixed, [len(numeric)], axis=1)
        return np.asarray(gains(Encoded(numbers.astype("f4"), codes.astype("i4")))[rows, arm])

    values = np.zeros(own.shape)
    for pair in references.reshape(-1, 2, own.shape[1]):
        order = rng.permutation(own.shape[1])
        # With an order and its reverse, two features that work together share the credit.
        for reference, features in zip(pair, (order, order[::-1]), strict=True):
            mixed = np.tile(reference, (len(own), 1))
            before = gain(mixed)
            for feature in features:
                mixed[:, feature] = own[:, feature]
                after = gain(mixed)
                values[:, feature] += after - before
                before = after
    return values / _REFERENCES
