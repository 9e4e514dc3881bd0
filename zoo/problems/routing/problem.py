"""The `Problem` for routing, which ties its readers, solvers and plot together."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.core.formats import JsonLines
from zoo.core.judge import Judge
from zoo.core.methods import Method, Methods, Predict
from zoo.core.model import TrainedModel
from zoo.core.problem import Problem
from zoo.core.types import Json
from zoo.problems.routing import plot, signature
from zoo.problems.routing.generator import STREAMS, MissionMix, flagged_mission
from zoo.problems.routing.instances.missions import Mission, Routes
from zoo.problems.routing.instances.options import Options
from zoo.problems.routing.readers import files
from zoo.problems.routing.solution.answers import describe
from zoo.problems.routing.solution.judge import UnservedFirst
from zoo.problems.routing.solution.stops import stops_table
from zoo.problems.routing.solvers import rules
from zoo.problems.routing.solvers.dispatch import warmed_up

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Routing(Problem):
    name = "routing"
    summary = "which vehicle visits which place, and in what order"
    options = Options
    format = JsonLines(
        files.SUFFIXES, is_table=lambda content: hasattr(content, "columns"), to_table=stops_table
    )
    metric = "longest"
    searches = ("search",)

    def read(self, path: Path, options: Options) -> Mission:
        return files.read_mission(path, options)

    def parse(self, content: Any, options: Options) -> Mission:
        return files.parse_mission(content, options)

    def generate(self, count: int, seed: int, options: Options) -> Sequence[Mission]:
        """Draws up to 50 tasks in the unit square, for the flags' fleet or up to 7 vehicles."""
        rng, mix = STREAMS.test_rng(seed), MissionMix()
        return [flagged_mission(mix, (50, 7), options, rng) for _ in range(count)]

    def solvers(self, model: TrainedModel) -> Methods:
        by_rule = {name: functools.partial(_by_rule, rule) for name, rule in rules.RULES.items()}
        return {**by_rule, "search": _search}

    def served(self, arguments: Json, predict: Predict) -> Method:
        return signature.by_export(predict, arguments.get("constrained", False))

    def summarize(self, instance: Mission, answer: Json) -> str:
        return plot.summarize(instance, answer)

    def plot(self, instance: Mission, answer: Json, figure: "Figure") -> None:
        plot.draw_routes(instance, answer, figure)

    def judge(
        self,
        models: Sequence[TrainedModel],
        instances: Sequence[Mission],
        description: str,
        options: Options,
    ) -> Judge:
        if not any(mission.constraints for mission in instances):
            return super().judge(models, instances, description, options)
        return UnservedFirst(instances, description)


def _by_rule(rule: Callable[[Mission], Routes]) -> Method:
    return lambda mission, _: describe(mission, rule(mission))


def _search() -> Method:
    from zoo.problems.routing.solvers import search

    return warmed_up(search.solve, search.compile_kernels)
