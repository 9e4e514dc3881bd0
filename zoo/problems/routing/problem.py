"""Routing, as the commands see it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.core.problem import Endpoint, Method, Methods, Predict, Problem
from zoo.core.types import Json
from zoo.files import tables
from zoo.problems.routing.generator import MissionMix, flagged_mission
from zoo.problems.routing.instances import Mission, Options, Routes
from zoo.problems.routing.learning import requests
from zoo.problems.routing.plot import draw_routes
from zoo.problems.routing.readers import files
from zoo.problems.routing.solution import describe
from zoo.problems.routing.solvers import rules

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from zoo.core.model import Model
    from zoo.core.policy import Policy

_TEST_STREAM = 7_031


class Routing(Problem):
    name = "routing"
    summary = "which vehicle visits which place, and in what order"
    options = Options
    suffixes = files.SUFFIXES
    metric = "longest"
    searches = ("search",)
    parts = ("data", "model")

    def read(self, path: Path, options: Options) -> Mission:
        return files.read_mission(path, options)

    def parse(self, content: Any, options: Options) -> Mission:
        return files.parse_mission(content, options)

    def digest(self, content: Any) -> bytes:
        return tables.digest(content) if hasattr(content, "columns") else super().digest(content)

    def generate(self, count: int, seed: int, options: Options) -> Sequence[Mission]:
        """Of up to 50 tasks in the unit square, for the flags' fleet or for up to 7 vehicles."""
        rng, mix = np.random.default_rng([seed, _TEST_STREAM]), MissionMix()
        return [flagged_mission(mix, (50, 7), options, rng) for _ in range(count)]

    def baselines(self, model: "Model") -> Methods:
        by_rule = {name: functools.partial(_by_rule, rule) for name, rule in rules.RULES.items()}
        return {**by_rule, "search": _search}

    def learned(self, network: "Policy") -> Methods:
        from zoo.problems.routing.learning.task import RoutingMethods

        return RoutingMethods(network).by_name()

    def endpoints(self, network: "Policy") -> Mapping[str, Endpoint]:
        from zoo.problems.routing.learning.export import make_endpoints

        return make_endpoints(network)

    def served(self, arguments: Json, predict: Predict) -> Method:
        return requests.by_export(predict)

    def plot(self, instance: Mission, answer: Json, figure: "Figure") -> None:
        draw_routes(instance, answer, figure)


def _by_rule(rule: Callable[[Mission], Routes]) -> Method:
    return lambda mission, _: describe(mission, rule(mission))


def _search() -> Method:
    from zoo.problems.routing.solvers import search

    search.compile_kernels()
    return lambda mission, budget: search.solve(mission, budget, rules.farthest)
