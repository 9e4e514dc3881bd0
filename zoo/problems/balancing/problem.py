"""Load balancing, as the commands see it."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.core.judge import GENERATED, Judge
from zoo.core.problem import Endpoint, Method, Methods, Predict, Problem
from zoo.core.types import Json
from zoo.files import tables
from zoo.problems.balancing.generator import PUBLISHED_JOBS, TraceMix, flagged_trace
from zoo.problems.balancing.instances import MAX_SERVERS, Options, Trace
from zoo.problems.balancing.judge import BalancingJudge
from zoo.problems.balancing.learning import requests
from zoo.problems.balancing.plot import draw_dispatch
from zoo.problems.balancing.readers.files import read_trace
from zoo.problems.balancing.solvers import rules

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from zoo.core.model import Model
    from zoo.core.policy import Policy

_TEST_STREAM = 7_021


class Balancing(Problem):
    name = "balancing"
    summary = "which server takes each arriving job"
    options = Options
    suffixes = tables.SUFFIXES
    metric = "mean_jct"
    parts = ("data", "model")

    def read(self, path: Path, options: Options) -> Trace:
        return read_trace(options.open_table(path), options)

    def parse(self, content: Any, options: Options) -> Trace:
        return read_trace(options.table_from(content, "the trace"), options)

    def digest(self, content: Any) -> bytes:
        return tables.digest(content)

    def generate(self, count: int, seed: int, options: Options) -> Sequence[Trace]:
        """Of `--setting`; else made-up workloads on `--rates`; else of `ten_uniform`."""
        rng, mix = np.random.default_rng([seed, _TEST_STREAM]), TraceMix()
        options = _with_a_fleet(options)
        fleet = (1, MAX_SERVERS)  # The flags have settled it.
        return [flagged_trace(mix, fleet, PUBLISHED_JOBS, options, rng) for _ in range(count)]

    def baselines(self, model: "Model") -> Methods:
        return {name: functools.partial(_method, rule) for name, rule in rules.RULES.items()}

    def learned(self, network: "Policy") -> Methods:
        """All are the same: an online decision leaves nothing to search."""
        from zoo.problems.balancing.learning.decoding import Dispatcher

        dispatch = Dispatcher(network)
        return dict.fromkeys(self.learned_methods, lambda: _method(lambda x: dispatch([x])[0]))

    def endpoints(self, network: "Policy") -> Mapping[str, Endpoint]:
        from zoo.problems.balancing.learning.export import make_endpoint

        return {"serving_default": make_endpoint(network)}

    def served(self, arguments: Json, predict: Predict) -> Method:
        return requests.by_export(predict)

    def judge(
        self,
        models: Sequence["Model"],
        instances: Sequence[Trace],
        description: str,
        options: Options,
    ) -> Judge:
        if description == GENERATED and (setting := _with_a_fleet(options).setting):
            description += f", {setting}"
        return BalancingJudge(instances, description)

    def plot(self, instance: Trace, answer: Json, figure: "Figure") -> None:
        draw_dispatch(instance, answer, figure)


def _with_a_fleet(options: Options) -> Options:
    has_fleet = options.server_rates() is not None
    return options if has_fleet else dataclasses.replace(options, setting="ten_uniform")


def _method(choose: Callable[[Trace], np.ndarray]) -> Method:
    return lambda trace, _: rules.describe(trace, choose(trace))
