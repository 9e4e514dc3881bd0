"""The `Problem` for path finding, which ties its readers, solvers and plot together."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.core.formats import JsonLines
from zoo.core.judge import Judge
from zoo.core.model import TrainedModel
from zoo.core.problem import Method, Methods, Predict, Problem
from zoo.core.types import Json
from zoo.errors import require, warn_once
from zoo.files import atomic
from zoo.problems.pathfinding import plot
from zoo.problems.pathfinding.instances import Options, Scenario
from zoo.problems.pathfinding.judge import PathfindingJudge
from zoo.problems.pathfinding.learning import requests
from zoo.problems.pathfinding.readers import files
from zoo.problems.pathfinding.solution import (
    IMPOSSIBLE,
    OUT_OF_STEPS,
    OUT_OF_TIME,
    as_visualizer_text,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_TEST_STREAM = 7_041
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
            first["solved"],
            f"{first['input']} is not solved ({first['status']}), which the visualizer's text "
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

    def read(self, path: Path, options: Options) -> Scenario:
        return files.read_scenario(path, options)

    def parse(self, content: Any, options: Options) -> Scenario:
        return files.parse_scenario(content, options)

    def generate(self, count: int, seed: int, options: Options) -> Sequence[Scenario]:
        """Puts `--agents` robots, or else 48, on 5 to 25% of the free cells of random maps."""
        from zoo.problems.pathfinding.generator import flagged_scenario

        rng = np.random.default_rng([seed, _TEST_STREAM])
        return [flagged_scenario(options, rng) for _ in range(count)]

    def solvers(self, model: TrainedModel) -> Methods:
        return {name: functools.partial(_solver, name) for name in ("pibt", *self.searches)}

    def served(self, arguments: Json, predict: Predict) -> Method:
        return requests.by_export(predict)

    def judge(
        self,
        models: Sequence[TrainedModel],
        instances: Sequence[Scenario],
        description: str,
        options: Options,
    ) -> Judge:
        return PathfindingJudge("cost ratio", instances, description)

    def plot(self, instance: Scenario, answer: Json, figure: "Figure") -> None:
        plot.draw_paths(instance, answer, figure)

    def animate(self, instance: Scenario, answer: Json, figure: "Figure") -> Iterator[None]:
        return plot.animate(instance, answer, figure)


def _warn_if_unsolved(answer: Json) -> Json:
    if why := _WHY_UNSOLVED.get(answer["status"]):
        warn_once(f"{answer.get('input', 'The scenario')} is not solved: {why}")
    return answer


def _solver(name: str) -> Method:
    from zoo.problems.pathfinding.solvers import rules, search

    search.compile_kernels()
    return rules.METHODS[name]
