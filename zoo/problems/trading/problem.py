"""The `Problem` for trading, which ties its readers, solvers and plot together."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from zoo.core.formats import TableFormat
from zoo.core.judge import GENERATED, Judge
from zoo.core.methods import Method, Methods, Predict
from zoo.core.model import ModelInfo, TrainedModel
from zoo.core.problem import Problem
from zoo.core.types import Json
from zoo.errors import require, warn_once
from zoo.problems.trading import plot, readers, solution, solvers
from zoo.problems.trading.generator import generate_prices
from zoo.problems.trading.instances import LAG, Options, Prices, iso
from zoo.problems.trading.signature import decide_by_export

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_TEST_SEEDS = 2**40


class _Positions(TableFormat):
    def chunks(self, answers: Iterable[Json]) -> Iterator[pa.Table]:
        first, *others = answers
        require(not others, "Trading answers one table. Give one --input.")
        prices, decisions = first["prices"], first["decisions"]
        by_day = {"position": solution.positions(prices, decisions), "decision": decisions}
        yield readers.with_columns(prices, by_day)

    def to_frame(self, answer: Json, given: Any) -> Any:
        frame = next(self.chunks([answer])).to_pandas().set_axis(given.index)
        return frame if _with_index(given) is given else frame.iloc[:, 1:]

    def digest(self, content: Any) -> bytes:
        return super().digest(_with_index(content))


class Trading(Problem):
    name = "trading"
    summary = "whether to hold an asset, day by day"
    options = Options
    format = _Positions()
    metric, higher_is_better = "log return", True
    generated_instances = 4

    def read(self, path: Path, options: Options) -> Prices:
        return readers.read_prices(options.open_table(path), options)

    def parse(self, content: Any, options: Options) -> Prices:
        return readers.read_prices(options.table_from(_with_index(content)), options)

    def bind(self, instance: Prices, model: ModelInfo) -> Prices:
        """No position is held on the days that every network has learned from."""
        first = model.record.arguments["periods"][0]
        prices = instance.from_day(first)
        if prices.start > LAG:
            warn_once(f"Days before {iso(first)} were trained on, so they are left in cash.")
        return prices

    def generate(self, count: int, seed: int, options: Options) -> Sequence[Prices]:
        """Draws `count` years of prices that follow those of the generated training table."""
        require(
            count <= 300,
            "For trading, --instances is the number of years of prices. Give at most 300.",
        )
        table = generate_prices(count, seed=_TEST_SEEDS + seed, first_year=2020)
        return [self.parse(table, Options(cost=options.cost))]

    def solvers(self, model: TrainedModel) -> Methods:
        return {
            name: functools.partial(solution.as_method, rule)
            for name, rule in solvers.RULES.items()
        }

    def served(self, arguments: Json, predict: Predict) -> Method:
        def decide(prices: Prices) -> np.ndarray:
            if prices.days[0] < (end := arguments["periods"][-1]):
                warn_once(f"The export has seen the days before {iso(end)}, so ignore gains there.")
            return decide_by_export(predict, prices)

        return solution.as_method(decide)

    def judge(
        self,
        models: Sequence[TrainedModel],
        instances: Sequence[Prices],
        description: str,
        options: Options,
    ) -> Judge:
        from zoo.problems.trading.judge import TradingJudge

        require(
            description != GENERATED or all(m.record.facts["generated"] for m in models),
            "A model that was trained on your prices needs prices to be judged on. Pass --input; "
            "the training table will do, since each year is traded by a network that never saw it.",
        )
        return TradingJudge(models, instances, description)

    def summarize(self, instance: Prices, answer: Json) -> str:
        return plot.summarize(instance, answer)

    def plot(self, instance: Prices, answer: Json, figure: "Figure") -> None:
        plot.draw_equity(instance, answer, figure)


def _with_index(content: Any) -> Any:
    """Price libraries return a DataFrame whose named index holds the dates."""
    name = getattr(getattr(content, "index", None), "name", None)
    return content.reset_index() if name and name not in content else content
