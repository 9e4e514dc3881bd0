"""The classical rules, each of which maps prices to one decision per day."""

from collections.abc import Callable

import numpy as np

from zoo.problems.trading.instances import Prices

RULES: dict[str, Callable[[Prices], np.ndarray]] = {
    "buy_and_hold": lambda prices: np.ones(len(prices), int),
    "moving_average": lambda prices: 1 * (prices.closes > prices.windows[:, -200:].mean(axis=1)),
    "reversal": lambda prices: 1 * (prices.changes <= 0),
    "cash": lambda prices: np.zeros(len(prices), int),
}
