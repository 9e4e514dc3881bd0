"""Measuring whether the arms differ in a column, and how far that could move the lift."""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from zoo.problems.uplift.instances import Trial
from zoo.problems.uplift.readers import leakage
from zoo.problems.uplift.readers.columns import CATEGORY, Reading

_BINS, _COMMONEST_CATEGORIES = 20, 10
# A bin's mean outcome is shrunk as if the bin also held this many average rows.
_PRIOR_ROWS = 10


class Difference(NamedTuple):
    """How each arm differs from the control in the mean of each signal, `[K - 1, S]`."""

    mean: np.ndarray
    z: np.ndarray
    size: np.ndarray
    """In standard deviations of the signal."""


class Imbalance(NamedTuple):
    p_value: float
    """The chance of so large a difference under randomisation, allowing for all that were tried."""
    size: float
    """The largest difference from the control, in standard deviations."""
    bias: float
    """The most that the difference adds to an arm's lift, in standard errors of that lift."""


class Balance:
    """Compares the arms after weighting by inverse propensity, which should make them alike."""

    def __init__(self, trial: Trial):
        rows, arms = len(trial), len(trial.labels)
        weights = np.eye(arms)[trial.arm] / trial.propensity[:, None]
        weights /= np.maximum(weights.sum(axis=0), 1e-30)
        unit = np.arange(rows)
        if trial.group is not None:
            unit = np.unique(trial.group * arms + trial.arm, return_inverse=True)[1]
        self._sum_by_unit = sparse.csr_array((np.ones(rows), (unit, np.arange(rows))))
        contrasts = self._sum_by_unit @ (weights[:, 1:] - weights[:, :1])
        self._contrasts = contrasts / np.bincount(unit)[:, None]
        self._squares, self._weights = self._contrasts**2, 1 / trial.propensity
        self._residual = trial.outcome - (trial.outcome @ weights)[trial.arm]
        self._lift_error = self._error(self._sum_by_unit @ self._residual[:, None])[:, 0]

    def difference(self, signals: np.ndarray) -> Difference:
        """Compares the arms in each column of `signals[N, S]`."""
        centred = signals - np.average(signals, axis=0, weights=self._weights)
        totals = self._sum_by_unit @ centred
        mean = self._contrasts.T @ totals
        return Difference(mean, mean / self._error(totals), mean / (centred.std(axis=0) + 1e-30))

    def of_column(self, reading: Reading) -> Imbalance:
        values = reading.values
        if reading.column.kind == CATEGORY:
            bins, commonest = values, np.argsort(-np.bincount(values))[:_COMMONEST_CATEGORIES]
            signals = [values == code for code in commonest]
        else:
            exact, quantile = leakage.binnings(values, _BINS)
            bins = exact if exact.max() < _BINS else quantile
            signals = [leakage.ranks(values), np.isnan(values)]
        # The mean outcome of the other rows in a row's bin follows any shape that could do harm.
        others = np.bincount(bins, self._residual)[bins] - self._residual
        return self.of_prediction(others / (np.bincount(bins)[bins] + _PRIOR_ROWS), *signals)

    def of_prediction(self, outcome: np.ndarray, *others: np.ndarray) -> Imbalance:
        """Tests the outcome that some columns predict, and any other signals from those columns."""
        varying = [signal for signal in others if signal.min() < signal.max()]
        found = self.difference(np.column_stack([outcome, *varying]))
        p_value = 2 * special.ndtr(-np.abs(found.z).max()) * found.z.size
        bias = np.abs(found.mean[:, 0] / self._lift_error).max()
        return Imbalance(float(p_value), float(np.abs(found.size).max()), float(bias))

    def _error(self, totals: np.ndarray) -> np.ndarray:
        # The observed variance is too small if a rare arm happens to miss a rare value, and the
        # expected one if it happens to catch several.
        observed = self._squares.T @ totals**2
        expected = np.outer(self._squares.mean(axis=0), (totals**2).sum(axis=0))
        return np.asarray(
            np.sqrt(np.maximum(observed, expected)) + 1e-12 * np.abs(totals).max() + 1e-30
        )
