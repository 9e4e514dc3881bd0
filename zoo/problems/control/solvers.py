"""The only classical rule for control: acting at random."""

import numpy as np

from zoo.core.methods import Budget, Method
from zoo.core.types import Arrays, Json
from zoo.errors import UserError
from zoo.problems.control.signature import Instance, answer_with
from zoo.problems.control.spaces import MASK, Spaces


def at_random(spaces: Spaces) -> Method:
    """Builds the method that draws evenly from the legal actions."""

    def method(instance: Instance, budget: Budget) -> Json:
        rng = np.random.default_rng(budget.seed)

        def act(request: Arrays) -> np.ndarray:
            rows = len(next(iter(request.values())))
            actions = (
                _choices(spaces, request, rng)
                if spaces.action_ranges
                else _floats(spaces, rows, rng)
            )
            return actions.reshape(rows, *spaces.shape_of_action)

        return answer_with(instance, act, spaces)

    return method


def _choices(spaces: Spaces, request: Arrays, rng: np.random.Generator) -> np.ndarray:
    columns = []
    for (first, _), legal in zip(spaces.action_ranges, spaces.legal(request), strict=True):
        for row in np.flatnonzero(~legal.any(axis=1)):
            raise UserError(f"Row {row + 1:,}: {MASK} must allow an action.")
        rank = rng.integers(legal.sum(axis=1))
        columns.append(first + (legal.cumsum(axis=1) > rank[:, None]).argmax(axis=1))
    return np.column_stack(columns)


def _floats(spaces: Spaces, rows: int, rng: np.random.Generator) -> np.ndarray:
    low, high = np.array([spaces.low, spaces.high], float)
    # Where a bound is missing, the range is 2 wide.
    low = np.where(np.isnan(low), np.nan_to_num(high, nan=1) - 2, low)
    high = np.where(np.isnan(high), low + 2, high)
    return rng.uniform(low, high, (rows, len(low)))
