"""What a policy is compared with: acting at random, and the user's own controller."""

import numpy as np

from zoo.core.methods import Budget, Method
from zoo.core.types import Arrays, Json
from zoo.problems.control.instances import Episodes
from zoo.problems.control.signature import Instance, by_export, with_statuses
from zoo.problems.control.spaces import Spaces


def at_random(spaces: Spaces) -> Method:
    """Builds the method that draws evenly from the legal actions."""

    def method(instance: Instance, budget: Budget) -> Json:
        rng = np.random.default_rng(budget.seed)

        def answer(request: Arrays) -> Arrays:
            rows = len(next(iter(request.values())))
            whole = _choices(spaces, request, rng) if spaces.action_ranges else None
            return spaces.name_outputs(whole, _floats(spaces, rows, rng))

        return by_export(with_statuses(spaces, answer), spaces)(instance, budget)

    return method


def by_own_controller(spaces: Spaces) -> Method:
    """Builds the method that lets the controller of `--baseline` play."""
    from zoo.problems.control import environments

    def method(episodes: Episodes, _: Budget) -> Json:
        return {"returns": environments.play(episodes, spaces, act=None)}

    return method


def _choices(spaces: Spaces, request: Arrays, rng: np.random.Generator) -> np.ndarray:
    columns = []
    for (first, _), legal in zip(spaces.action_ranges, spaces.legal(request), strict=True):
        rank = rng.integers(legal.sum(axis=1).clip(1))
        columns.append(first + (legal.cumsum(axis=1) > rank[:, None]).argmax(axis=1))
    return np.column_stack(columns)


def _floats(spaces: Spaces, rows: int, rng: np.random.Generator) -> np.ndarray:
    low, high = np.array([spaces.low, spaces.high], float)
    # Where a bound is missing, the range is 2 wide.
    low = np.where(np.isnan(low), np.nan_to_num(high, nan=1) - 2, low)
    high = np.where(np.isnan(high), low + 2, high)
    return rng.uniform(low, high, (rows, len(low)))
