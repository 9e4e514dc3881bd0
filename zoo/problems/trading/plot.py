"""Plotting an answer's equity curve beside those of the rules."""

from typing import TYPE_CHECKING

import numpy as np

from zoo.core.types import Json
from zoo.files import figures
from zoo.problems.trading import solution, solvers
from zoo.problems.trading.instances import Prices

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def summarize(prices: Prices, answer: Json) -> str:
    own = solution.summarize(prices, answer["decisions"])
    held = solution.summarize(prices, solvers.RULES["buy_and_hold"](prices))
    return (
        f"{own['trades']:,} trades in {len(prices) - prices.start:,} days, final worth "
        f"{own['final_worth']:.3g} against {held['final_worth']:.3g} for buy and hold"
    )


def draw_equity(prices: Prices, answer: Json, figure: "Figure") -> None:
    rules = {rule: solvers.RULES[rule](prices) for rule in ("buy_and_hold", "moving_average")}
    axes, days = figure.subplots(), prices.days[prices.start - 1 :].astype("datetime64[D]")
    for name, decisions in ({answer["method"]: answer["decisions"]} | rules).items():
        worth = np.cumprod(np.append(1.0, solution.daily_growth(prices, decisions)))
        trades = solution.summarize(prices, decisions)["trades"]
        axes.plot(days, worth, linewidth=1, label=f"{name}: {worth[-1]:.3g}, trades: {trades:,}")
    axes.set(ylabel=f"net worth, after costs of {prices.cost:.2%} a trade")
    figures.use_log_scale(axes)
    axes.legend()
    figures.set_title(figure, answer, summarize(prices, answer))
