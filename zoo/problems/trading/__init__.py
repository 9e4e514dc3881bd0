"""Trading: deciding each day whether to hold one asset. See docs/trading.md."""

from zoo.problems.trading.generator import generate_prices
from zoo.problems.trading.problem import Trading

PROBLEM = Trading()

__all__ = ["generate_prices"]
