"""The `Problem` for offloading, which ties its readers, solvers and plot together."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.core.formats import JsonLines
from zoo.core.model import TrainedModel
from zoo.core.problem import Budget, Method, Methods, Predict, Problem
from zoo.core.types import Json
from zoo.problems.offloading.generator import GraphMix
from zoo.problems.offloading.instances import Instance, Platform
from zoo.problems.offloading.learning import requests
from zoo.problems.offloading.plot import draw_schedule
from zoo.problems.offloading.readers import files
from zoo.problems.offloading.solution import Plan, describe
from zoo.problems.offloading.solvers import rules

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_TEST_STREAM = 7_002


class Offloading(Problem):
    name = "offloading"
    summary = "which tasks of an app's graph to run on an edge server"
    options = Platform
    format = JsonLines((".gv", ".dot", ".json"))
    metric = "cost"
    searches = ("exact",)

    def read(self, path: Path, options: Platform) -> Instance:
        return Instance(files.read_graph(path, options.encoding), options)

    def parse(self, content: Any, options: Platform) -> Instance:
        return Instance(files.parse_graph(content), options)

    def generate(self, count: int, seed: int, options: Platform) -> Sequence[Instance]:
        """Draws graphs of 10 to 30 tasks, with the shapes and sizes of the published sets."""
        rng, mix = np.random.default_rng([seed, _TEST_STREAM]), GraphMix(unusual_share=0)
        return [
            Instance(mix.family(rng).graph(int(rng.integers(10, 31)), rng), options)
            for _ in range(count)
        ]

    def solvers(self, model: TrainedModel) -> Methods:
        by_rule = {name: functools.partial(_by_rule, rule) for name, rule in rules.RULES.items()}
        return {**by_rule, "exact": _exact}

    def served(self, arguments: Json, predict: Predict) -> Method:
        return requests.by_export(predict)

    def plot(self, instance: Instance, answer: Json, figure: "Figure") -> None:
        draw_schedule(answer, figure)


def _by_rule(rule: Callable[[Instance], Plan]) -> Method:
    return lambda instance, _: describe(instance, rule(instance))


def _exact() -> Method:
    from zoo.problems.offloading.solvers import search

    def exact(instance: Instance, budget: Budget) -> Json:
        rounds = budget.rounds()
        plan = search.improve(instance, [rules.eft(instance)], rounds, budget.seed)
        return describe(instance, plan)

    search.compile_kernels()
    return exact
