"""Answering episodes or observations with any way to act. This needs no TensorFlow."""

from collections.abc import Callable

import numpy as np

from zoo.core.problem import Budget, Method, Predict
from zoo.core.types import Json
from zoo.errors import UserError
from zoo.problems.control.instances import Episodes, Spaces
from zoo.serving.deployment import MAX_BATCH_ROWS


def by_export(predict: Predict) -> Method:
    def act(observations: np.ndarray) -> np.ndarray:
        actions = []
        for first in range(0, len(observations), MAX_BATCH_ROWS):
            reply = predict({"observation": observations[first : first + MAX_BATCH_ROWS]})
            for row in np.flatnonzero(reply["status"] != "ok"):
                raise UserError(f"Observation {first + row + 1}: {reply['status'][row]}.")
            actions.append(reply["action"])
        return np.concatenate(actions)

    return lambda instance, _: _answer(instance, act)


def at_random(spaces: Spaces) -> Method:
    def method(instance: Episodes | np.ndarray, budget: Budget) -> Json:
        rng = np.random.default_rng(budget.seed)

        def act(observations: np.ndarray) -> np.ndarray:
            if spaces.choices:
                return spaces.choices[0] + rng.integers(spaces.choices[1], size=len(observations))
            low, high = np.array([spaces.low, spaces.high], float)
            # Where a bound is missing, the range is 2 wide.
            low = np.where(np.isnan(low), np.nan_to_num(high, nan=1) - 2, low)
            high = np.where(np.isnan(high), low + 2, high)
            return rng.uniform(low, high, (len(observations), len(low)))

        return _answer(instance, act)

    return method


def _answer(instance: Episodes | np.ndarray, act: Callable[[np.ndarray], np.ndarray]) -> Json:
    if isinstance(instance, np.ndarray):
        return {"actions": act(instance).tolist()}
    from zoo.problems.control import environments

    return {"returns": environments.play(instance, act).tolist()}
