"""The `Problem` for offloading, which ties its readers, solvers and plot together."""

import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.core.formats import JsonLines
from zoo.core.judge import Judge
from zoo.core.methods import Budget, Method, Methods, Predict
from zoo.core.model import TrainedModel
from zoo.core.problem import Problem
from zoo.core.types import Json
from zoo.errors import warn_once
from zoo.problems.offloading import plot, signature
from zoo.problems.offloading.generator import STREAMS, GraphMix, app_family, generate_app
from zoo.problems.offloading.graphs import TaskGraph
from zoo.problems.offloading.instances import Instance, Sweep, make_instance
from zoo.problems.offloading.options import DATAFLOW, MODEL_FLAGS, Platform
from zoo.problems.offloading.judge import GENERATED_APPS, AppsJudge
from zoo.problems.offloading.readers import files
from zoo.problems.offloading.solution import Plan, describe
from zoo.problems.offloading.solvers import rules
from zoo.problems.offloading.solvers.dispatch import for_any_input

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_GRAPHS_BESIDE_APPS = 20


class Offloading(Problem):
    name = "offloading"
    summary = "which tasks of an app, or layers of a Keras model, to run on an edge server"
    options = Platform
    format = JsonLines((".gv", ".dot", ".json", ".keras"))
    metric = "cost"
    searches = ("exact",)

    def read(self, path: Path, options: Platform) -> Instance | Sweep:
        if path.suffix.lower() != ".keras":
            return _from_graph(files.read_graph(path, options.encoding), options)
        from zoo.problems.offloading.readers.keras_models import reader

        return self.parse(reader.load(path), options)

    def parse(self, content: Any, options: Platform) -> Instance | Sweep:
        # Whoever holds a Keras model has imported Keras, so this check need not.
        if not isinstance(content, getattr(sys.modules.get("keras"), "Model", ())):
            return _from_graph(files.parse_graph(content), options)
        from zoo.problems.offloading.readers.keras_models import reader

        return make_instance(reader.read_model(content, options), options)

    def generate(self, count: int, seed: int, options: Platform) -> Sequence[Instance | Sweep]:
        """Draws graphs of 10 to 30 tasks: apps for the dataflow rules, or the papers' kind."""
        rng, mix = STREAMS.test_rng(seed), GraphMix(unusual_share=0)
        family = app_family if _asks_for_apps(options) else mix.family
        return [
            _from_graph(family(rng).graph(int(rng.integers(10, 31)), seed=rng), options)
            for _ in range(count)
        ]

    def solvers(self, model: TrainedModel) -> Methods:
        by_rule = {name: functools.partial(_by_rule, rule) for name, rule in rules.RULES.items()}
        return {**by_rule, "exact": _exact}

    def served(self, arguments: Json, predict: Predict) -> Method:
        return for_any_input(signature.by_export(predict))

    def summarize(self, instance: Instance | Sweep, answer: Json) -> str:
        return plot.summarize(answer)

    def plot(self, instance: Instance | Sweep, answer: Json, figure: "Figure") -> None:
        if isinstance(instance, Sweep):
            plot.draw_sweep(instance, answer, figure)
        else:
            plot.draw_schedule(answer, figure)

    def judge(
        self,
        models: Sequence[TrainedModel],
        instances: Sequence[Instance],
        description: str,
        options: Platform,
    ) -> Judge:
        options.require_one_uplink()
        if description != GENERATED_APPS or _asks_for_apps(options):
            return super().judge(models, instances, description, options)
        graphs: Any = self.generate(_GRAPHS_BESIDE_APPS, 0, Platform())
        return AppsJudge(instances, graphs, models[0])


def _asks_for_apps(options: Platform) -> bool:
    """A round-trip delay counts only under the dataflow rules, so it implies them."""
    return options.rules == DATAFLOW or (options.rules is None and options.rtt_ms > 0)


def _from_graph(graph: TaskGraph, options: Platform) -> Instance | Sweep:
    for flag in MODEL_FLAGS:
        if getattr(options, flag) is not None:
            warn_once(f"--{flag} is ignored for a task graph. It counts only for a Keras model.")
    return make_instance(graph, options)


def _by_rule(rule: Callable[[Instance], Plan]) -> Method:
    return for_any_input(lambda instance, _: describe(instance, rule(instance)))


def _exact() -> Method:
    from zoo.problems.offloading.solvers import search

    def exact(instance: Instance, budget: Budget) -> Json:
        rounds = budget.rounds()
        plan = search.improve(instance, search.rule_plans(instance), rounds, budget.seed)
        return describe(instance, plan)

    search.compile_kernels(Instance(generate_app(2), Platform()))
    return for_any_input(exact, searches=True)
