"""The returns and statistics of a series of decisions, in plain NumPy.

A decision is made at a day's close, from the closes so far: 1 to hold the asset, 0 for cash.
"""

from collections.abc import Callable

import numpy as np

from zoo.core.methods import Method
from zoo.core.types import Json
from zoo.problems.trading.instances import LAG, Prices

DAYS_A_YEAR = 252


def positions(prices: Prices, decisions: np.ndarray) -> np.ndarray:
    """Returns the position held during each day, which is the decision of `LAG` days before."""
    held = np.zeros(len(prices), int)
    held[prices.start :] = decisions[prices.start - LAG : -LAG]
    return held


def daily_growth(prices: Prices, decisions: np.ndarray) -> np.ndarray:
    """Returns each day's growth factor of the net worth, after costs, from `prices.start` on."""
    held = positions(prices, decisions)
    growth = (1 - prices.cost * np.abs(np.diff(held, prepend=0))) * (1 + held * prices.changes)
    factors: np.ndarray = growth[prices.start :]
    return factors


def summarize(prices: Prices, decisions: np.ndarray) -> Json:
    growth = daily_growth(prices, decisions)
    worth = np.cumprod(np.append(1.0, growth))
    deviation = growth.std(ddof=1) if len(growth) > 1 else 0.0
    return {
        "final_worth": float(worth[-1]),
        "sharpe": float((growth.mean() - 1) / deviation * DAYS_A_YEAR**0.5) if deviation else 0.0,
        "drawdown_percent": float(100 * (1 - worth / np.maximum.accumulate(worth)).max()),
        "trades": int(np.abs(np.diff(positions(prices, decisions))).sum()),
    }


def as_method(decide: Callable[[Prices], np.ndarray]) -> Method:
    return lambda prices, _: {"prices": prices, "decisions": decide(prices)}
