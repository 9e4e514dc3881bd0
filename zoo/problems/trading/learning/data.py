"""Walk-forward data: each test year's network is trained and selected on earlier days only."""

import dataclasses

import gin
import numpy as np

from zoo.core.learning import Draw, Setup, TrainingData, Validation
from zoo.core.options import make_options
from zoo.errors import require, require_counts
from zoo.files import tables
from zoo.problems.trading import solution
from zoo.problems.trading.generator import generate_prices
from zoo.problems.trading.instances import LAG, Options, Prices
from zoo.problems.trading.learning.network import TradingPolicy
from zoo.problems.trading.learning.simulator import Days, TradingSimulator, describe_closes
from zoo.problems.trading.readers import read_prices

# The last fraction of the days before a network's test year is held out for validation.
_VALIDATION_SHARE = 0.25


@gin.register(module="zoo.trading")
class TradingData(TrainingData):
    """The user's price table, or generated prices with a planted pattern.

    Args:
        setup: Holds at most one table.
        test_years: The most calendar years to test on, counted back from the last.
        least_days: A year is tested only if at least this many days precede it.
        episode_days: The number of days in a training episode.
    """

    def __init__(
        self, setup: Setup, test_years: int = 15, least_days: int = 500, episode_days: int = 32
    ):
        require_counts("TradingData", test_years=test_years, episode_days=episode_days)
        require(least_days >= 4 * episode_days, "TradingData.least_days must hold four episodes.")
        require(len(setup.instances) < 2, "Trading learns one asset. Give one --input.")
        require(
            setup.start is None, "--init would carry later years into earlier ones. Leave it out."
        )
        self.facts = {"generated": not setup.instances}
        self._prices = setup.instances[0] if setup.instances else _generated(setup)
        days = self._prices.days
        years = np.unique(days.astype("datetime64[D]").astype("datetime64[Y]"))
        firsts = years.astype("datetime64[D]").astype(int)
        firsts = firsts[np.searchsorted(days, firsts) >= least_days][-test_years:]
        require(
            len(firsts) > 0,
            f"{self._prices.table.source}: {len(days):,} closes are too few. A test year needs "
            f"{least_days} before it, so give at least three or four years.",
        )
        periods = [*firsts.tolist(), int(days[-1]) + 1]
        self.model_arguments = {"periods": periods}
        # A period's first position is decided LAG days ahead, so its network may see no later day.
        self._known = np.searchsorted(days, periods) - LAG + 1
        self._trained = np.round((1 - _VALIDATION_SHARE) * self._known).astype(int)
        self._features, self._days = describe_closes(self._prices.windows).numpy(), episode_days
        self.test, self.test_description = [self._prices], "walk-forward"

    def simulator(self) -> TradingSimulator:
        return TradingSimulator(self._prices.cost)

    def sample(self, draw: Draw) -> Days:
        period, start = np.divmod(draw.row_keys(), np.uint64(2**32))
        period = (period % len(self._known)).astype(np.int32)
        start = start.astype(int) % (self._trained[period] - self._days - LAG + 1)
        days = start[:, None] + np.arange(self._days)
        return Days(
            self._features[days], self._prices.changes[days + LAG].astype(np.float32), period
        )

    def validation(self, model: TradingPolicy) -> Validation:
        """Selects each period's weights separately, since a joint choice would see later years."""

        def score(period: int) -> float:
            prices, end = self._prices, self._known[period]
            past = dataclasses.replace(
                prices,
                days=prices.days[:end],
                closes=prices.closes[:end],
                start=self._trained[period],
            )
            decisions = model.decide(past, np.full(end, period), kept=False)
            return (
                100 * solution.DAYS_A_YEAR * np.log(solution.daily_growth(past, decisions)).mean()
            )

        def measure() -> np.ndarray:
            model.keep_better(np.array(list(map(score, range(len(self._known)))), np.float32))
            scores: np.ndarray = model.kept_score.numpy()
            return scores

        return Validation("best log return, % a year", measure, higher_is_better=True)


def _generated(setup: Setup) -> Prices:
    """Returns generated prices. Only the cost flag applies, since the others describe a file."""
    options = Options(cost=make_options(Options, setup.options).cost)
    return read_prices(tables.from_python(generate_prices()), options)
