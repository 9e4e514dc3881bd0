"""Trading, as the commands see it."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from zoo.core.judge import GENERATED, Judge
from zoo.core.problem import Endpoint, Method, Methods, Predict, Problem
from zoo.core.types import Json
from zoo.errors import require, warn_once
from zoo.files import tables
from zoo.files.tables.writer import write_table
from zoo.problems.trading import readers, solution, solvers
from zoo.problems.trading.generator import generate_prices
from zoo.problems.trading.instances import LAG, Options, Prices, iso
from zoo.problems.trading.learning.requests import decide_by_export
from zoo.problems.trading.plot import draw_equity

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from zoo.core.model import Model
    from zoo.problems.trading.learning.network import TradingPolicy

_TEST_SEEDS = 2**40


class Trading(Problem):
    name = "trading"
    summary = "whether to hold an asset, day by day"
    options = Options
    suffixes = tables.SUFFIXES
    metric, higher_is_better = "log return", True
    generated_instances = 4
    parts = ("data", "model")

    def read(self, path: Path, options: Options) -> Prices:
        return readers.read_prices(options.open_table(path), options)

    def parse(self, content: Any, options: Options) -> Prices:
        return readers.read_prices(options.table_from(_with_index(content)), options)

    def digest(self, content: Any) -> bytes:
        return tables.digest(_with_index(content))

    def bind(self, instance: Prices, model: "Model") -> Prices:
        """No position is held on the days that every network has learned from."""
        first = model.record.arguments["periods"][0]
        prices = instance.from_day(first)
        if prices.start > LAG:
            warn_once(f"Days before {iso(first)} were trained on, so they are left in cash.")
        return prices

    def generate(self, count: int, seed: int, options: Options) -> Sequence[Prices]:
        """So many years that follow those of the generated training table."""
        require(count <= 300, "instances counts years of prices here. Give at most 300.")
        table = generate_prices(count, seed=_TEST_SEEDS + seed, first_year=2020)
        return [self.parse(table, Options(cost=options.cost))]

    def baselines(self, model: "Model") -> Methods:
        return {name: functools.partial(_method, rule) for name, rule in solvers.RULES.items()}

    def learned(self, network: "TradingPolicy") -> Methods:
        walk = functools.partial(_method, network.walk_forward)
        predict = self.endpoints(network)["serving_default"].predict
        return {
            "policy": walk,
            "export": lambda: self.served(network.get_config(), predict),
            "best": walk,
        }

    def endpoints(self, network: "TradingPolicy") -> Mapping[str, Endpoint]:
        from zoo.problems.trading.learning.export import make_endpoint

        return {"serving_default": make_endpoint(network)}

    def served(self, arguments: Json, predict: Predict) -> Method:
        def decide(prices: Prices) -> np.ndarray:
            if prices.days[0] < (end := arguments["periods"][-1]):
                warn_once(f"The export has seen the days before {iso(end)}, so ignore gains there.")
            return decide_by_export(predict, prices)

        return _method(decide)

    def judge(
        self,
        models: Sequence["Model"],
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

    def write_answers(self, answers: Iterable[Json], output: Path | None) -> None:
        first, *others = answers
        require(not others, "Trading answers one table. Give one --input.")
        write_table(iter([_as_table(first)]), output)

    def to_python(self, answer: Json, given: Any) -> Any:
        """A pandas DataFrame for one; else an Arrow table."""
        table = _as_table(answer)
        if not hasattr(given, "iloc"):
            return table
        frame = table.to_pandas().set_axis(given.index)
        return frame if _with_index(given) is given else frame.iloc[:, 1:]

    def plot(self, instance: Prices, answer: Json, figure: "Figure") -> None:
        draw_equity(instance, answer, figure)


def _with_index(content: Any) -> Any:
    """Price libraries return a DataFrame whose named index holds the dates."""
    name = getattr(getattr(content, "index", None), "name", None)
    return content.reset_index() if name and name not in content else content


def _method(decide: Callable[[Prices], np.ndarray]) -> Method:
    return lambda prices, _: {"prices": prices, "decisions": decide(prices)}


def _as_table(answer: Json) -> pa.Table:
    prices, decisions = answer["prices"], answer["decisions"]
    by_day = {"position": solution.positions(prices, decisions), "decision": decisions}
    return readers.with_columns(prices, by_day)
