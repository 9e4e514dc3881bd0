"""The `Problem` for path finding, which ties its readers, solvers and plot together."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.core.dispatch import ByKind
from zoo.core.formats import JsonLines
from zoo.core.judge import Judge
from zoo.core.methods import Budget, Method, Methods, Predict
from zoo.core.model import TrainedModel
from zoo.core.problem import Problem
from zoo.core.types import Json
from zoo.errors import UserError, require, warn_once
from zoo.files import atomic
from zoo.problems.pathfinding import plot, signature
from zoo.problems.pathfinding.instances import Options, Scenario, Stream
from zoo.problems.pathfinding.judge import PathfindingJudge, ThroughputJudge
from zoo.problems.pathfinding.readers import files
from zoo.problems.pathfinding.solution import (
    IMPOSSIBLE,
    OUT_OF_STEPS,
    OUT_OF_TIME,
    as_visualizer_text,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_WHY_UNSOLVED = {
    IMPOSSIBLE: "no plan exists, because the robots cannot get past each other.",
    OUT_OF_TIME: "even a first plan needs more time. Raise --time_limit, or --iterations.",
    OUT_OF_STEPS: "some robots were still under way at --max_steps. Raise it, or use --method=lns.",
}


class _Plans(JsonLines):
    def write(self, answers: Iterable[Json], output: Path | None) -> None:
        """Writes JSON lines, or the visualizer's text if the output ends in `.txt`."""
        if output is None or output.suffix.lower() != ".txt":
            super().write(map(_warn_if_unsolved, answers), output)
            return
        first, *others = answers
        require(not others, f"{output} can hold one plan. For several, name a .jsonl file.")
        require(
            first.get("solved", True),
            f"{first['input']} is not solved ({first.get('status')}), which the visualizer's text "
            "cannot say. Name a .json file to get the paths so far.",
        )
        atomic.write_text(output, as_visualizer_text(first))


class Pathfinding(Problem):
    name = "pathfinding"
    summary = "how a fleet of robots crosses a grid without collisions"
    options = Options
    format = _Plans((".scen", ".json"))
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

    def served(self, arguments: Json, predict: Predict) -> Method:
        return ByKind(
            {
                Scenario: lambda: signature.by_export(predict),
                Stream: lambda: signature.stream_by_export(arguments, predict),
            }
        )

    def judge(
        self,
        models: Sequence[TrainedModel],
        instances: Sequence[Scenario | Stream],
        description: str,
        options: Options,
    ) -> Judge:
        kinds = set(map(type, instances))
        require(
            len(kinds) == 1,
            "Some inputs have a stream of goals, and some one goal a robot. Evaluate them apart.",
        )
        if Stream in kinds:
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


def _warn_if_unsolved(answer: Json) -> Json:
    if why := _WHY_UNSOLVED.get(answer.get("status", "")):
        warn_once(f"{answer.get('input', 'The scenario')} is not solved: {why}")
    return answer


def _solver(name: str) -> Method:
    return ByKind(
        {Scenario: lambda: _one_shot_solver(name), Stream: lambda: _lifelong_solver(name)}
    )


def _one_shot_solver(name: str) -> Method:
    from zoo.problems.pathfinding.solvers import rules, search

    if name not in rules.METHODS:
        return _refusal(f"'{name}' is for streams of goals. For one goal a robot, use 'pibt'.")
    search.compile_kernels()
    return rules.METHODS[name]


def _lifelong_solver(name: str) -> Method:
    from zoo.problems.pathfinding.solvers.lifelong import runs

    if name not in runs.METHODS:
        return _refusal(f"'{name}' is for one goal a robot. For a stream, use 'guided' or 'lns'.")
    return runs.warmed_up(runs.METHODS[name])


def _refusal(message: str) -> Method:
    def refuse(instance: Scenario | Stream, budget: Budget) -> Json:
        raise UserError(message)

    return refuse
