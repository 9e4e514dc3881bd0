"""The `Problem` for packing, which ties its readers, solvers and plot together."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.core.formats import JsonLines
from zoo.core.judge import Judge
from zoo.core.methods import Method, Methods, Predict
from zoo.core.model import Predictor, TrainedModel
from zoo.core.problem import Problem
from zoo.core.types import Json
from zoo.files import tables
from zoo.kubernetes.ranker import Ranker
from zoo.problems.packing import generator, plot, signature, solution
from zoo.problems.packing.instances import RULES, Instance, Options
from zoo.problems.packing.readers import files

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_GENERATED_NODES = 100


class _PackingJudge(Judge):
    unit = "clusters"
    columns: Mapping[str, str] = {"pending": "pods pending"}

    def __init__(self, metric: str, instances: Sequence[Instance], description: str):
        super().__init__(metric, instances, description)
        refusing = () if all(map(signature.can_export, instances)) else ("export",)
        self.skipped = ("best", "untrained export", *refusing)

    def assess(self, answers: Sequence[Json]) -> tuple[np.ndarray, Json]:
        pending = np.mean([len(answer["pending"]) for answer in answers])
        return super().assess(answers)[0], {"pending": float(pending)}


class Packing(Problem):
    name = "packing"
    summary = "which node and which GPUs each pod gets"
    options = Options
    format = JsonLines((".json", *files.YAML_SUFFIXES, *tables.SUFFIXES), is_table=files.is_table)
    metric, higher_is_better = "placed_percent", True
    generated_instances = 30

    def read(self, path: Path, options: Options) -> Instance:
        return files.read_instance(path, options)

    def parse(self, content: Any, options: Options) -> Instance:
        return files.read_instance(content, options)

    def generate(self, count: int, seed: int, options: Options) -> Sequence[Instance]:
        rng = generator.STREAMS.test_rng(seed)
        populations = (generator.random_population(rng) for _ in range(count))
        return [
            generator.named(generator.draw_episode(x, _GENERATED_NODES, rng)) for x in populations
        ]

    def solvers(self, model: TrainedModel) -> Methods:
        def method(name: str) -> Method:
            from zoo.problems.packing.solvers import simulation  # Numba is slow to import.

            return solution.as_method(functools.partial(simulation.by_rule, name))

        return {name: functools.partial(method, name) for name in RULES}

    def on_host(self, model: TrainedModel, method: str, kind: type) -> Method | None:
        from zoo.problems.packing.solvers import potential, simulation

        weights = potential.weights_of(model)
        return (
            solution.as_method(functools.partial(simulation.by_network, weights))
            if weights
            else None
        )

    def served(self, arguments: Json, predict: Predict) -> Method:
        return signature.by_export(predict)

    def ranker(self, model: Predictor, options: Options, label: str) -> Ranker:
        from zoo.problems.packing.ranking import PackingRanker

        return PackingRanker(model, options)

    def judge(
        self,
        models: Sequence[TrainedModel],
        instances: Sequence[Instance],
        description: str,
        options: Options,
    ) -> Judge:
        return _PackingJudge(self.metric, instances, description)

    def summarize(self, instance: Instance, answer: Json) -> str:
        return plot.summarize(instance, answer)

    def plot(self, instance: Instance, answer: Json, figure: "Figure") -> None:
        plot.draw_cluster(instance, answer, figure)
