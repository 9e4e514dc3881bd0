"""Scoring trading methods day by day, on days that no model was trained on."""

from collections.abc import Mapping, Sequence

import numpy as np

from zoo.core.judge import Judge
from zoo.core.model import TrainedModel
from zoo.core.types import Json
from zoo.errors import require
from zoo.problems.trading import solution
from zoo.problems.trading.instances import Prices, iso

_DAYS_A_CLUSTER = 63


class TradingJudge(Judge):
    """Scores daily log returns. It skips the export, whose network has seen every test year."""

    unit, exact_scores, reference = "days", False, "buy_and_hold"
    skipped = ("export", "best", "untrained policy", "untrained export")
    columns: Mapping[str, str] = {
        "final_worth": "final worth",
        "sharpe": "Sharpe",
        "drawdown_percent": "drawdown %",
        "trades": "trades",
    }

    def __init__(self, models: Sequence[TrainedModel], tables: Sequence[Prices], description: str):
        require(len(tables) == 1, "Trading is judged on one asset. Give one --input.")
        first = max(model.record.arguments["periods"][0] for model in models)
        prices = tables[0].from_day(first)
        require(
            prices.start < len(prices),
            f"{prices.table.source}: every day is before {iso(first)}, and so was trained on.",
        )
        span = f"{iso(prices.days[prices.start])} to {iso(prices.days[-1])}"
        super().__init__("log return, % a year", [prices], f"{description}, {span}")
        self.clusters = np.arange(len(prices) - prices.start) // _DAYS_A_CLUSTER

    def assess(self, answers: Sequence[Json]) -> tuple[np.ndarray, Json]:
        prices, decisions = self.instances[0], answers[0]["decisions"]
        scores = 100 * solution.DAYS_A_YEAR * np.log(solution.daily_growth(prices, decisions))
        return scores, solution.summarize(prices, decisions)

    def findings(self, report: Json) -> Json:
        is_better = report["rows"][0]["against_best_rule"]["verdict"] == "better"
        return {
            "notes": [
                "Each year was traded by a network that knew only earlier days, at a cost of "
                f"{self.instances[0].cost:.2%} a trade. ±: 95% interval over quarters, paired.",
                "The policy beat buying and holding on these days. That is no promise for others."
                if is_better
                else "There is no evidence that the policy beats buying and holding.",
            ]
        }
