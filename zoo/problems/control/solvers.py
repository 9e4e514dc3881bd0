"""The only classical rule for control: acting at random."""

import numpy as np

from zoo.core.problem import Budget, Method
from zoo.core.types import Json
from zoo.problems.control.instances import Episodes, Spaces
from zoo.problems.control.learning.requests import answer_with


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

        return answer_with(instance, act)

    return method
