"""Finding target leakage: a feature that was measured after the outcome, and gives it away.

With `spend` beside `bought`, a model explains every purchase by the spending, and concludes that
the offer does nothing.
"""

from collections.abc import Sequence

import numpy as np

SUSPICIOUS = 0.8
"""A legitimate feature seldom explains more than this share of the outcome's variance."""

# A feature that explains more than these shares counts as a leak. An amount, such as a body weight,
# can legitimately follow its own past value closely, so its threshold is higher.
_LEAKS_EVENT, _LEAKS_AMOUNT = 0.9, 0.98
_ROWS_PER_BIN, _FEWEST_BINS, _MOST_BINS = 40, 10, 200
_FEWEST_MARKED_ROWS = 20
_REGRESSION_ROWS = 10_000


class OutcomeProbe:
    """Tests how well columns predict an outcome.

    Args:
        outcome: One value per row.
        fitting: A mask of the half of the rows to fit predictions on. The other half scores them.
    """

    def __init__(self, outcome: np.ndarray, fitting: np.ndarray):
        self._outcome, self._fitting = outcome, fitting
        # An amount that is often 0 also defines an event, such as whether anything was bought.
        is_binary = len(np.unique(outcome)) == 2
        self._event = outcome != (outcome.min() if is_binary else _mode(outcome))
        self._has_event = is_binary or self._event.mean() < 0.95
        self._rank = ranks(outcome)

    def explained(self, values: np.ndarray) -> float:
        """Returns the held-out R² with which the column predicts the outcome's rank."""
        return self._predictability(values, self._rank)

    def is_given_away(self, values: np.ndarray) -> bool:
        if self.explained(values) > _LEAKS_AMOUNT:
            return True
        if not self._has_event:
            return False
        # Also try thresholds that select as many rows as have the event, which binning may miss.
        events, place = self._event.sum(), ranks(values)
        views = values, place < events, place > len(values) - events
        best = max(self._predictability(view, 1.0 * self._event) for view in views)
        return best > _LEAKS_EVENT or self._marks_only_events(values)

    def determines(self, values: np.ndarray) -> bool:
        """Returns True if the outcome predicts the column, as spending does a customer's tier."""
        return self._predictability(self._outcome, ranks(values)) > _LEAKS_EVENT

    def summands(self, columns: Sequence[np.ndarray]) -> list[int]:
        """Returns the columns whose weighted sum is the outcome, like balances before and after."""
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
        """Returns True if the column is empty or constant, except in some rows with the event.

        One example is a rating that only some buyers leave. Another is the reason for leaving,
        where the outcome is staying and most customers stay.
        """
        codes = np.unique(values, return_inverse=True)[1]
        events = [self._event, ~self._event] if self._event.mean() > 0.5 else [self._event]
        for event in events:
            marked = codes != _mode(codes[~event])
            is_clear = marked.sum() >= _FEWEST_MARKED_ROWS and event.mean() ** marked.sum() < 1e-9
            if is_clear and (marked & ~event).sum() < 0.02 * min(marked.sum(), (~event).sum()):
                return bool(event[~marked].mean() < 0.8)
        return False

    def _predictability(self, values: np.ndarray, target: np.ndarray) -> float:
        """Returns the held-out R² of predicting the target by its mean per value or quantile."""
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
    """Returns two binnings of the rows: by exact value, and by quantile for continuous values."""
    _, exact, counts = np.unique(values, return_inverse=True, return_counts=True)
    quantile = ((np.cumsum(counts) - counts) * count // len(exact))[exact]
    return exact, np.where(np.isnan(values), count, quantile)


def ranks(values: np.ndarray) -> np.ndarray:
    """Returns the values' ranks. Ties share their mean rank, and NaNs come last."""
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranked: np.ndarray = (np.cumsum(counts) - counts / 2)[place]
    return ranked


def _mode(values: np.ndarray) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()]) if len(distinct) else np.nan
