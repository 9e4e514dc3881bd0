"""The `Problem` for placement, which ties its readers, solvers and plot together."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from zoo.core.formats import JsonLines
from zoo.core.judge import Judge
from zoo.core.methods import Method, Methods, Predict
from zoo.core.model import ModelInfo, Predictor, TrainedModel
from zoo.core.problem import Problem
from zoo.core.types import Json
from zoo.errors import require
from zoo.files import tables, text
from zoo.files.tables.cells import column_key
from zoo.kubernetes.ranker import Ranker
from zoo.problems.placement import plot, signature
from zoo.problems.placement.generator import STREAMS
from zoo.problems.placement.instances import Batch, Cluster, Options
from zoo.problems.placement.ranking import PlacementRanker
from zoo.problems.placement.readers import files
from zoo.problems.placement.solvers import rules
from zoo.problems.placement.solvers.rates import stored as stored_rates

if TYPE_CHECKING:
    from matplotlib.figure import Figure


# Importing TensorFlow and compiling the network take about this long.
_LOADING_SECONDS = 7.0
_GENERATED = "A generated batch (give your own with --input)"


@dataclasses.dataclass(frozen=True)
class _RandomBatch:
    """A test instance that can be drawn only once the model's apps are known."""

    seed: int
    number: int
    options: Options

    def draw(self, apps: Sequence[str], slots: int) -> Batch:
        """Draws even shares of the apps that fill 20 to 80% of 27 to 81 empty nodes."""
        rng = STREAMS.test_rng(self.seed, self.number)
        nodes = int(rng.integers(27, 82))
        size = round(nodes * slots * rng.uniform(0.2, 0.8))
        counts = rng.multinomial(size, np.full(len(apps), 1 / len(apps)))
        content = {"nodes": nodes, "containers": dict(zip(apps, counts, strict=True))}
        return dataclasses.replace(files.parse_batch(content, self.options), source=_GENERATED)


def _is_profile(content: Any) -> bool:
    if isinstance(content, Mapping):
        return any(column_key(str(key)).startswith("n_") for key in content)
    return hasattr(content, "columns")


class Placement(Problem):
    name = "placement"
    summary = "which node each container of a batch should go to"
    options = Options
    format = JsonLines((".json", *tables.SUFFIXES), is_table=_is_profile)
    metric, higher_is_better = "throughput", True
    positional = ("apps",)
    searches = ("exact", "greedy_search")

    def read(self, path: Path, options: Options) -> Batch | tables.Table:
        """Returns a batch to place, or a profile to train on."""
        if path.suffix.lower() in tables.SUFFIXES or path.is_dir():
            return options.open_table(path)
        return files.read_batch(path, options)

    def parse(self, content: Any, options: Options) -> Batch | tables.Table:
        if _is_profile(content):
            return options.table_from(content, "the profile")
        return files.parse_batch(content, options)

    def bind(self, instance: Batch | tables.Table | _RandomBatch, model: ModelInfo) -> Cluster:
        from zoo.problems.placement.readers import binding

        apps, slots = model.record.arguments["apps"], model.record.arguments["slots"]
        batch = instance.draw(apps, slots) if isinstance(instance, _RandomBatch) else instance
        require(
            isinstance(batch, Batch),
            "this is a table, and tables are profiles to train on. A batch to place is JSON, as "
            f"in {files.EXAMPLE}.",
        )
        assert isinstance(batch, Batch)
        return binding.bind(batch, apps, slots)

    def generate(self, count: int, seed: int, options: Options) -> Sequence[_RandomBatch]:
        return [_RandomBatch(seed, number, options) for number in range(count)]

    def solvers(self, model: TrainedModel) -> Methods:
        rates = functools.cache(lambda: stored_rates(model) or model.network.throughput.on_host())

        def method(name: str) -> Method:
            from zoo.problems.placement.solvers import search

            if name in rules.RULES:
                rule = functools.partial(rules.RULES[name], rates=rates())
                return search.in_one_pass(rule, rates())
            require(
                name != "exact" or rates().can_list,
                "The exact program must list every mix, and this profile's apps and slots allow "
                "too many. Use --method=best.",
            )
            return search.with_search(None, rates(), use_program=name == "exact")

        names = [*rules.RULES, *self.searches[::-1]]
        return {name: functools.partial(method, name) for name in names}

    def on_host(self, model: TrainedModel, method: str, kind: type) -> Method | None:
        """Where mixes can be listed, the integer program seldom leaves the network any work."""
        if method != "best" or not (rates := stored_rates(model)) or not rates.can_list:
            return None
        from zoo.problems.placement.solvers import search

        @functools.cache
        def placer() -> search.Placer:
            task: Any = self.load_task()
            return cast(search.Placer, task.placer(model.network))

        return search.with_search(lambda x: placer()(x), rates, start_up=_LOADING_SECONDS)

    def served(self, arguments: Json, predict: Predict) -> Method:
        return signature.by_server(predict)

    def ranker(self, model: Predictor, options: Options, label: str) -> Ranker:
        return PlacementRanker(model, options, label)

    def judge(
        self,
        models: Sequence[TrainedModel],
        instances: Sequence[Any],
        description: str,
        options: Options,
    ) -> Judge:
        from zoo.problems.placement.judge import PlacementJudge

        with text.naming(_GENERATED):
            clusters = [x if isinstance(x, Cluster) else self.bind(x, models[0]) for x in instances]
        return PlacementJudge(models, clusters, description)

    def summarize(self, instance: Cluster, answer: Json) -> str:
        return plot.summarize(answer)

    def plot(self, instance: Cluster, answer: Json, figure: "Figure") -> None:
        plot.draw_placement(instance, answer, figure)
