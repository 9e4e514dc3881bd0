"""The `Problem` for offloading, which ties its readers, solvers and plot together."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.core.formats import JsonLines
from zoo.core.judge import Judge
from zoo.core.methods import Budget, Method, Methods, Predict
from zoo.core.model import ModelInfo, TrainedModel
from zoo.core.options import Waivers
from zoo.core.problem import Problem
from zoo.core.types import Json
from zoo.errors import require
from zoo.problems.offloading import plot, signature
from zoo.problems.offloading.generator import STREAMS, GraphMix, app_family, generate_app
from zoo.problems.offloading.graphs import TaskGraph
from zoo.problems.offloading.instances import Instance, Sweep, make_instance
from zoo.problems.offloading.judge import GENERATED_APPS, AppsJudge, TraceJudge
from zoo.problems.offloading.options import DATAFLOW, MODEL_FLAGS, Platform
from zoo.problems.offloading.readers import files
from zoo.problems.offloading.readers.models import reader
from zoo.problems.offloading.solution import Plan, describe
from zoo.problems.offloading.solvers import rules
from zoo.problems.offloading.solvers.dispatch import for_any_input

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_GRAPHS_BESIDE_APPS = 20


class Offloading(Problem):
    name = "offloading"
    summary = "which tasks of an app, or layers of a neural network, to run on an edge server"
    options = Platform
    format = JsonLines((".gv", ".dot", ".json", *reader.SUFFIXES))
    metric = "cost"
    searches = ("exact",)

    def read(self, path: Path, options: Platform) -> Instance | Sweep:
        if path.suffix.lower() in reader.SUFFIXES:
            return make_instance(reader.read(path, options), options)
        return _from_graph(files.read_graph(path, options.encoding, options.ignore), options)

    def parse(self, content: Any, options: Platform) -> Instance | Sweep:
        if reader.is_model(content):
            return make_instance(reader.read(content, options), options)
        return _from_graph(files.parse_graph(content, options.ignore), options)

    def bind(self, instance: Instance | Sweep, model: ModelInfo) -> Instance | Sweep:
        """Refuses flags that would have no effect, unless they are the model's stored defaults."""
        one = _first(instance)
        reason = "every layer has a measured time" if one.graph.model else "this is a task graph"
        for flag in _unused_flags(one):
            if getattr(one.platform, flag) != model.record.options.get(flag):
                doubt = f"--{flag} would have no effect, since {reason}. Leave it out."
                Waivers(one.platform.ignore).require(flag, doubt, "it is meant for other inputs")
        return instance

    def complete(self, instance: Instance | Sweep, answer: Json) -> Json:
        one = _first(instance)
        waived = [flag for flag in _unused_flags(one) if flag in Waivers(one.platform.ignore)]
        if ignored := [*one.graph.ignored, *waived]:
            answer = answer | {"ignored": ignored}
        return answer | (one.graph.model.write(answer, one.platform) if one.graph.model else {})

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
        return for_any_input(signature.by_export(predict), searches=True)

    def summarize(self, instance: Instance | Sweep, answer: Json) -> str:
        return "\n  ".join([plot.summarize(answer), *reader.summarize(answer)])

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
        options.refuse_flags_of_solve()
        if options.link_trace is not None:
            return TraceJudge(instances, models[0])
        if description != GENERATED_APPS or _asks_for_apps(options):
            return super().judge(models, instances, description, options)
        graphs: Any = self.generate(_GRAPHS_BESIDE_APPS, 0, Platform())
        return AppsJudge(instances, graphs, models[0])


def _asks_for_apps(options: Platform) -> bool:
    """A round-trip delay counts only under the dataflow rules, so it implies them."""
    return options.rules == DATAFLOW or (options.rules is None and options.rtt_ms > 0)


def _from_graph(graph: TaskGraph, options: Platform) -> Instance | Sweep:
    for flag in ("profile", "split"):
        message = f"--{flag} needs a Keras or an ONNX model, but this is a task graph."
        require(getattr(options, flag) is None, message)
    return make_instance(graph, options)


def _first(instance: Instance | Sweep) -> Instance:
    return instance.instances[0] if isinstance(instance, Sweep) else instance


def _unused_flags(instance: Instance) -> list[str]:
    flags = instance.graph.model.unused_flags if instance.graph.model else MODEL_FLAGS
    return [flag for flag in flags if getattr(instance.platform, flag) is not None]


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
