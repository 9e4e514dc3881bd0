"""Finding target leakage: a feature that was measured after the outcome, and gives it away.

With `spend` beside `bought`, a model explains every purchase by the spending, and concludes that
the offer does nothing.
"""

from collections.abc import Sequence

import numpy as np

SUSPICIOUS = 0.8
"""An honest feature seldom explains more than this share of the outcome's variance."""

# Beyond these shares a feature is taken for a leak. An amount can honestly follow its own past
# closely, as a body weight does, so it has the higher bar.
_LEAKS_EVENT, _LEAKS_AMOUNT = 0.9, 0.98
_ROWS_PER_BIN, _FEWEST_BINS, _MOST_BINS = 40, 10, 200
_FEWEST_MARKED_ROWS = 20
_REGRESSION_ROWS = 10_000


class OutcomeProbe:
    """Holds columns against an outcome.

    Args:
        outcome: One value per row.
        fitting: Marks the half of the rows that predictions are fitted on. The rest score them.
    """

    def __init__(self, outcome: np.ndarray, fitting: np.ndarray):
        self._outcome, self._fitting = outcome, fitting
        # An amount that is often 0 also tells of an event: whether anything was bought.
        is_binary = len(np.unique(outcome)) == 2
        self._event = outcome != (outcome.min() if is_binary else _mode(outcome))
        self._has_event = is_binary or self._event.mean() < 0.95
        self._rank = ranks(outcome)

    def explained(self, values: np.ndarray) -> float:
        """The share of the outcome's variance that the column predicts in held-out rows."""
        return self._predictability(values, self._rank)

    def is_given_away(self, values: np.ndarray) -> bool:
        if self.explained(values) > _LEAKS_AMOUNT:
            return True
        if not self._has_event:
            return False
        # A threshold that marks as many rows as have the event may lie inside a quantile's bin.
        events, place = self._event.sum(), ranks(values)
        views = values, place < events, place > len(values) - events
        best = max(self._predictability(view, 1.0 * self._event) for view in views)
        return best > _LEAKS_EVENT or self._marks_only_events(values)

    def determines(self, values: np.ndarray) -> bool:
        """Whether the column follows from the outcome, as a customer's tier does from spending."""
        return self._predictability(self._outcome, ranks(values)) > _LEAKS_EVENT

    def summands(self, columns: Sequence[np.ndarray]) -> list[int]:
        """The columns of which the outcome is a weighted sum, as a balance before and after are."""
        rows = slice(_REGRESSION_ROWS)
        outcome = self._outcome[rows] - self._outcome[rows].mean()
        if len(columns) < 2 or len(outcome) < 5 * len(columns):
            return []
        table = np.nan_to_num(np.column_stack([column[rows] for column in columns]))
        table = (table - table.mean(axis=0)) / np.maximum(table.std(axis=0), 1e-30)
        weights = np.linalg.lstsq(table, outcome, rcond=1e-10)[0]
        if (outcome - table @ weights).var() >= 1e-3 * outcome.var():
            return []
        return np.flatnonzero(np.abs(weights) > 0.05 * outcome.std()).tolist()

    def _marks_only_events(self, values: np.ndarray) -> bool:
        """Whether the column is empty, or constant, but for some of the rows with the event.

        A rating that only some buyers leave is such a column. So is the reason for leaving, where
        the outcome is to stay and most customers do.
        """
        codes = np.unique(values, return_inverse=True)[1]
        for event in [self._event, *[~self._event] * bool(self._event.mean() > 0.5)]:
            marked = codes != _mode(codes[~event])
            is_clear = marked.sum() >= _FEWEST_MARKED_ROWS and event.mean() ** marked.sum() < 1e-9
            if is_clear and (marked & ~event).sum() < 0.02 * min(marked.sum(), (~event).sum()):
                return bool(event[~marked].mean() < 0.8)
        return False

    def _predictability(self, values: np.ndarray, target: np.ndarray) -> float:
        """The R² of the target's mean per value, or per quantile of the values."""
        fit, scored = self._fitting, ~self._fitting
        if not fit.any() or not scored.any() or not target[scored].var():
            return 0.0
        centred, errors = target - target[fit].mean(), []
        count = int(np.clip(len(values) // _ROWS_PER_BIN, _FEWEST_BINS, _MOST_BINS))
        for bins in binnings(values, count):
            sizes = np.bincount(bins[fit], minlength=bins.max() + 1)
            means = np.bincount(bins[fit], centred[fit], len(sizes)) / np.maximum(sizes, 1)
            errors.append(np.mean((centred - means[bins])[scored] ** 2))
        return float(1 - min(errors) / target[scored].var())


def binnings(values: np.ndarray, count: int = _MOST_BINS) -> tuple[np.ndarray, np.ndarray]:
    """Each row's bin by exact value; and by quantile, for a measurement that never repeats."""
    _, exact, counts = np.unique(values, return_inverse=True, return_counts=True)
    quantile = ((np.cumsum(counts) - counts) * count // len(exact))[exact]
    return exact, np.where(np.isnan(values), count, quantile)


def ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share their mean rank, and gaps come last."""
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranked: np.ndarray = (np.cumsum(counts) - counts / 2)[place]
    return ranked


def _mode(values: np.ndarray) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()]) if len(distinct) else np.nan
