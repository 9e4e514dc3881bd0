"""Whether to hold one asset, day by day. See docs/trading.md."""

from zoo.problems.trading.generator import generate_prices
from zoo.problems.trading.problem import Trading

PROBLEM = Trading()

__all__ = ["generate_prices"]
