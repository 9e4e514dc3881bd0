"""The `Problem` for path finding, which ties its readers, solvers and plot together."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.core.dispatch import ByKind
from zoo.core.judge import Judge
from zoo.core.methods import Budget, Method, Methods, Predict
from zoo.core.model import TrainedModel
from zoo.core.problem import Problem
from zoo.core.types import Json
from zoo.errors import UserError, require
from zoo.problems.pathfinding import plot, signature
from zoo.problems.pathfinding.instances import Options, Scenario, Stream
from zoo.problems.pathfinding.judge import PathfindingJudge, ThroughputJudge
from zoo.problems.pathfinding.readers import files
from zoo.problems.pathfinding.writers import Plans

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Pathfinding(Problem):
    name = "pathfinding"
    summary = "how a fleet of robots crosses a grid without collisions"
    options = Options
    format = Plans((".scen", ".json"))
    metric = "sum_of_costs"
    searches = ("lacam", "prioritized", "lns")
    generated_instances = 30
    animates = True

    def read(self, path: Path, options: Options) -> Scenario | Stream:
        return files.read_scenario(path, options)

    def parse(self, content: Any, options: Options) -> Scenario | Stream:
        return files.parse_scenario(content, options)

    def generate(self, count: int, seed: int, options: Options) -> Sequence[Scenario | Stream]:
        from zoo.problems.pathfinding import generator

        rng = generator.STREAMS.test_rng(seed)
        return [generator.test_instance(options, rng) for _ in range(count)]

    def solvers(self, model: TrainedModel) -> Methods:
        return {
            name: functools.partial(_solver, name) for name in ("pibt", "guided", *self.searches)
        }

    def spends_time_limit(self, method: str, instance: Scenario | Stream) -> bool:
        is_search = method == "lns" or isinstance(instance, Scenario)
        return is_search and super().spends_time_limit(method, instance)

    def on_host(self, model: TrainedModel, method: str, kind: type) -> Method | None:
        if kind is Scenario:
            return None
        from zoo.problems.pathfinding.fleet import networks, runs

        network = networks.stored(model)
        return runs.with_network(network) if network else None

    def served(self, arguments: Json, predict: Predict) -> Method:
        def steered() -> Method:
            from zoo.problems.pathfinding.fleet import networks, runs

            return runs.with_network(networks.through_export(arguments, predict))

        return by_kind(lambda: signature.by_export(predict), steered)

    def judge(
        self,
        models: Sequence[TrainedModel],
        instances: Sequence[Scenario | Stream],
        description: str,
        options: Options,
    ) -> Judge:
        require(
            len(set(map(type, instances))) == 1,
            "Some inputs have a stream of goals, and some one goal a robot. Evaluate them apart.",
        )
        if isinstance(instances[0], Stream):
            return ThroughputJudge("throughput", instances, description)
        return PathfindingJudge("cost ratio", instances, description)

    def summarize(self, instance: Scenario | Stream, answer: Json) -> str:
        return plot.summarize(answer)

    def plot(self, instance: Scenario | Stream, answer: Json, figure: "Figure") -> None:
        if isinstance(instance, Stream):
            plot.draw_traffic(instance, answer, figure)
        else:
            plot.draw_paths(instance, answer, figure)

    def animate(
        self, instance: Scenario | Stream, answer: Json, figure: "Figure"
    ) -> Iterator[None]:
        return plot.animate(instance, answer, figure)


def by_kind(planning: Callable[[], Method], steering: Callable[[], Method]) -> Method:
    """Joins a method that plans whole paths for fixed goals, and one that steers a stream."""
    return ByKind({Scenario: lambda: functools.partial(_plan, planning()), Stream: steering})


def _plan(method: Method, scenario: Scenario, budget: Budget) -> Json:
    if not (scenario.turning or scenario.delays):
        return method(scenario, budget)
    from zoo.problems.pathfinding.fleet import runs

    answer = method(dataclasses.replace(scenario, headings=None, delays=None), budget)
    return runs.follow(scenario, answer, budget.seed)


def _solver(name: str) -> Method:
    return by_kind(lambda: _planning(name), lambda: _steering(name))


def _planning(name: str) -> Method:
    from zoo.problems.pathfinding.solvers import rules, search

    if name not in rules.METHODS:
        return _refusal(f"'{name}' is for streams of goals. For one goal a robot, use 'pibt'.")
    search.compile_kernels()
    return rules.METHODS[name]


def _steering(name: str) -> Method:
    from zoo.problems.pathfinding.fleet import runs

    if name not in runs.PLANNERS:
        return _refusal(f"'{name}' is for one goal a robot. For a stream, use 'guided' or 'lns'.")
    return runs.as_method(runs.PLANNERS[name])


def _refusal(message: str) -> Method:
    def refuse(instance: Scenario | Stream, budget: Budget) -> Json:
        raise UserError(message)

    return refuse
