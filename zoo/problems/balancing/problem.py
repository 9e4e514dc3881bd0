"""The `Problem` for load balancing, which ties its readers, solvers and plot together."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.core.formats import JsonLines
from zoo.core.judge import GENERATED, Judge
from zoo.core.methods import Method, Methods, Predict
from zoo.core.model import ModelInfo, TrainedModel
from zoo.core.problem import Problem
from zoo.core.types import Json
from zoo.files import tables
from zoo.problems.balancing import plot, solution
from zoo.problems.balancing.generator import PUBLISHED_JOBS, STREAMS, TraceMix, flagged_trace
from zoo.problems.balancing.instances import MAX_SERVERS, Options, Trace
from zoo.problems.balancing.judge import BalancingJudge
from zoo.problems.balancing.readers.files import read_file, read_trace
from zoo.problems.balancing.signature import IN_FLIGHT, require_in_flight, signatures_of
from zoo.problems.balancing.solvers import clients, rules

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_NEEDS_ESTIMATES = "cannot work without estimates of the sizes"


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
        if not instance.has_estimates:
            require_in_flight(model.record.arguments, _NEEDS_ESTIMATES)
        return instance

    def generate(self, count: int, seed: int, options: Options) -> Sequence[Trace]:
        """Draws from `--setting`, or varied workloads for `--rates`, or else from `ten_uniform`."""
        rng, mix = STREAMS.test_rng(seed), TraceMix()
        options = _with_a_fleet(options)
        fleet = (1, MAX_SERVERS)  # The flags have settled it.
        return [flagged_trace(mix, fleet, PUBLISHED_JOBS, options, rng) for _ in range(count)]

    def solvers(self, model: TrainedModel) -> Methods:
        return {
            name: functools.partial(solution.as_method, rule) for name, rule in rules.RULES.items()
        }

    def on_host(self, model: TrainedModel, method: str, kind: type) -> Method | None:
        from zoo.problems.balancing.solvers.policy import HostPolicy  # Numba is slow to import.

        is_live = signatures_of(model.record.arguments)[0] == IN_FLIGHT
        policy = HostPolicy.of(model) if is_live else None
        return solution.as_method(policy.replay) if policy else None

    def served(self, arguments: Json, predict: Predict) -> Method:
        client = clients.CLIENTS[signatures_of(arguments)[0]]
        return solution.as_method(functools.partial(client, predict))

    def judge(
        self,
        models: Sequence[TrainedModel],
        instances: Sequence[Trace],
        description: str,
        options: Options,
    ) -> Judge:
        if options.has_no_estimates:
            for model in models:
                require_in_flight(model.record.arguments, _NEEDS_ESTIMATES)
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
