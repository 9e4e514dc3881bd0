"""The `Problem` for load balancing, which ties its readers, solvers and plot together."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.core.formats import JsonLines
from zoo.core.judge import GENERATED, Judge
from zoo.core.model import ModelInfo, TrainedModel
from zoo.core.problem import Method, Methods, Predict, Problem
from zoo.core.types import Json
from zoo.errors import require
from zoo.files import tables
from zoo.problems.balancing import plot, solution
from zoo.problems.balancing.generator import PUBLISHED_JOBS, TraceMix, flagged_trace
from zoo.problems.balancing.instances import MAX_SERVERS, Options, Trace, sees_in_flight
from zoo.problems.balancing.judge import BalancingJudge
from zoo.problems.balancing.learning import requests
from zoo.problems.balancing.readers.files import read_file, read_trace
from zoo.problems.balancing.solvers import rules

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_TEST_STREAM = 7_021
_NEEDS_ESTIMATES = (
    "This model cannot work without estimates of the sizes. Use the shipped model, or train one "
    "with gin/balancing/default.gin."
)


class Balancing(Problem):
    name = "balancing"
    summary = "which server takes each arriving job"
    options = Options
    format = JsonLines(tables.SUFFIXES, is_table=lambda _: True)
    metric = "mean_jct"

    def read(self, path: Path, options: Options) -> Trace:
        return read_file(path, options)

    def parse(self, content: Any, options: Options) -> Trace:
        return read_trace(options.table_from(content, "the trace"), options)

    def bind(self, instance: Trace, model: ModelInfo) -> Trace:
        require(instance.has_estimates or sees_in_flight(model.record.arguments), _NEEDS_ESTIMATES)
        return instance

    def generate(self, count: int, seed: int, options: Options) -> Sequence[Trace]:
        """Draws from `--setting`, or varied workloads for `--rates`, or else from `ten_uniform`."""
        rng, mix = np.random.default_rng([seed, _TEST_STREAM]), TraceMix()
        options = _with_a_fleet(options)
        fleet = (1, MAX_SERVERS)  # The flags have settled it.
        return [flagged_trace(mix, fleet, PUBLISHED_JOBS, options, rng) for _ in range(count)]

    def solvers(self, model: TrainedModel) -> Methods:
        return {
            name: functools.partial(solution.as_method, rule) for name, rule in rules.RULES.items()
        }

    def served(self, arguments: Json, predict: Predict) -> Method:
        return (requests.by_proxy if sees_in_flight(arguments) else requests.by_export)(predict)

    def judge(
        self,
        models: Sequence[TrainedModel],
        instances: Sequence[Trace],
        description: str,
        options: Options,
    ) -> Judge:
        if options.has_no_estimates:
            require(all(sees_in_flight(m.record.arguments) for m in models), _NEEDS_ESTIMATES)
        if description == GENERATED and (setting := _with_a_fleet(options).setting):
            description += f", {setting}"
        if options.sets_estimates:
            description += f", noise {options.noise:g}" if options.noise else ", no estimates"
        return BalancingJudge(instances, description)

    def summarize(self, instance: Trace, answer: Json) -> str:
        return plot.summarize(instance, answer)

    def plot(self, instance: Trace, answer: Json, figure: "Figure") -> None:
        plot.draw_dispatch(instance, answer, figure)


def _with_a_fleet(options: Options) -> Options:
    has_fleet = options.server_rates() is not None
    return options if has_fleet else dataclasses.replace(options, setting="ten_uniform")
