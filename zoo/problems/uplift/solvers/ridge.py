"""Weighted ridge regression that sets its own penalties, by empirical Bayes (MacKay, 1992).

Each group of dense columns, and each category column, has a prior variance that is estimated from
the data. So an effect that is spread thinly over many features survives, and a category with few
rows is shrunk more than one with many. The last rounds give each dense column a heavy-tailed prior
around its group's, which lets a few strong features stand out as a lasso would.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

FREE = -1
"""The group of columns that are not penalised, such as the intercept."""

_GROUP_ROUNDS, _COLUMN_ROUNDS = 8, 5
# In squared standard errors. It keeps a faint signal's ranking of the rows from vanishing.
_LEAST_VARIANCE = 0.05
_POISSON_ROUNDS = 7


class Design(NamedTuple):
    """The inputs of a linear model, whose coefficients are the dense ones and then the levels'."""

    dense: np.ndarray
    """`[N, P]`."""
    groups: np.ndarray
    """The group of each dense column. A group's columns share a penalty."""
    codes: np.ndarray
    """Each row's level in each category column, or -1 for none; `[N, C]`."""
    levels: Sequence[int]
    """The number of levels of each category column."""

    def take(self, rows: np.ndarray) -> "Design":
        return self._replace(dense=self.dense[rows], codes=self.codes[rows])

    def predict(self, coefficients: np.ndarray) -> np.ndarray:
        slopes, *embeddings = np.split(coefficients, np.cumsum([len(self.groups), *self.levels]))
        found: np.ndarray = self.dense @ slopes
        for codes, embedding in zip(self.codes.T, embeddings, strict=False):
            found += np.append(embedding, 0)[codes]
        return found


def fit(design: Design, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the coefficients. The weights are inverse to each row's variance, and may be 0."""
    rows = np.flatnonzero(weights > 0)
    design, target, weights = design.take(rows), target[rows], weights[rows]
    dense = design.dense.astype(float)
    weighted = dense.T * weights
    gram = weighted @ dense
    information = np.maximum(np.diag(gram), 1e-6 * weights.sum())
    total = noise = np.mean(weights * (target - np.average(target, weights=weights)) ** 2) + 1e-12
    is_free = design.groups == FREE
    members = [design.groups == group for group in np.unique(design.groups[~is_free])]
    shared = variance = np.where(is_free, 1e8, 4) * noise / information
    categories = [
        _Category(codes, levels, weights)
        for codes, levels in zip(design.codes.T, design.levels, strict=True)
    ]
    # What the categories leave to the dense columns. The two are fitted in turn.
    left = target.astype(float)
    for done in range(_GROUP_ROUNDS + _COLUMN_ROUNDS):
        covariance = np.linalg.inv(gram / noise + np.diag(1 / variance))
        slopes = covariance @ (weighted @ left) / noise
        freedom = np.maximum(1 - np.diag(covariance) / variance, 1e-9)
        fitted = dense @ slopes
        for category in categories:
            left += category.refit(left - fitted, noise)
        spare = len(rows) - freedom.sum() - sum(category.freedom for category in categories)
        noise = max(weights @ (left - fitted) ** 2 / max(spare, len(rows) / 4), 1e-6 * total)
        if done < _GROUP_ROUNDS:
            for group in members:
                least = _LEAST_VARIANCE * noise / information[group].mean()
                shared[group] = max((slopes[group] ** 2).sum() / freedom[group].sum(), least)
        else:  # The EM update for a Cauchy prior.
            variance = np.where(is_free, shared, (shared + slopes**2 + np.diag(covariance)) / 2)
    return np.concatenate([slopes, *(category.embedding[1:] for category in categories)])


def fit_log_linear(design: Design, target: np.ndarray) -> np.ndarray:
    """Returns the coefficients of log(target / its mean), by Poisson regression."""
    ratio, logarithm = target / target.mean(), np.zeros(len(target))
    for _ in range(_POISSON_ROUNDS):
        expected = np.exp(logarithm)
        coefficients = fit(design, logarithm + ratio / expected - 1, expected)
        logarithm = design.predict(coefficients).clip(-10, 10)
    return coefficients


class _Category:
    """One number per level, shrunk toward 0. Place 0 holds the rows without a level."""

    def __init__(self, codes: np.ndarray, levels: int, weights: np.ndarray):
        self._places, self._weights = codes + 1, weights * (codes >= 0)
        self._mass = np.bincount(self._places, self._weights, levels + 1)
        self.embedding, self.freedom = np.zeros(levels + 1), 0.0

    def refit(self, residual: np.ndarray, noise: float) -> np.ndarray:
        """Fits the residual too, and returns the amount by which that changes each row's."""
        old, mass = self.embedding, self._mass
        if mass.any():
            sums = np.bincount(self._places, self._weights * residual, len(mass)) + mass * old
            penalty = typical = mass[mass > 0].mean()
            for _ in range(_GROUP_ROUNDS):
                self.embedding, self.freedom = sums / (mass + penalty), sum(mass / (mass + penalty))
                spread = self.embedding @ self.embedding / self.freedom
                penalty = noise / max(spread, _LEAST_VARIANCE * noise / typical)
        change: np.ndarray = (old - self.embedding)[self._places]
        return change
