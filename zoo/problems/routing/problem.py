"""The `Problem` for routing, which ties its readers, solvers and plot together."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.core.formats import JsonLines
from zoo.core.judge import Judge
from zoo.core.methods import Budget, Method, Methods, Predict
from zoo.core.model import TrainedModel
from zoo.core.problem import Problem
from zoo.core.types import Json
from zoo.errors import UserError
from zoo.problems.routing import plot, signature
from zoo.problems.routing.generator import STREAMS, MissionMix, flagged_mission, warm_up_mission
from zoo.problems.routing.instances.missions import Mission
from zoo.problems.routing.instances.objectives import Objective
from zoo.problems.routing.instances.options import CONSTRAINT_FLAGS, Options
from zoo.problems.routing.readers import files
from zoo.problems.routing.solution.answers import describe
from zoo.problems.routing.solution.judge import UnservedFirst
from zoo.problems.routing.solution.stops import list_stops, stops_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Routing(Problem):
    name = "routing"
    summary = "which vehicle visits which place, and in what order"
    options = Options
    format = JsonLines(
        files.SUFFIXES, is_table=lambda content: hasattr(content, "columns"), to_table=stops_table
    )
    metric = "cost"
    searches = ("search",)

    def read(self, path: Path, options: Options) -> Mission:
        return files.read_mission(path, options)

    def parse(self, content: Any, options: Options) -> Mission:
        return files.parse_mission(content, options)

    def generate(self, count: int, seed: int, options: Options) -> Sequence[Mission]:
        """Draws up to 50 tasks in the unit square, for the flags' fleet or up to 7 vehicles."""
        for name in options.without_stored().given(CONSTRAINT_FLAGS):
            raise UserError(f"Generated missions cannot take --{name}. Add --input.")
        rng, mix = STREAMS.test_rng(seed), MissionMix()
        return [flagged_mission(mix, (50, 7), options, rng) for _ in range(count)]

    def solvers(self, model: TrainedModel) -> Methods:
        names = "nearest", "insertion", "farthest", "search"
        return {name: functools.partial(_solver, name) for name in names}

    def complete(self, instance: Mission, answer: Json) -> Json:
        return answer | {"stops": list_stops(instance, answer)}

    def served(self, arguments: Json, predict: Predict) -> Method:
        return signature.by_export(predict)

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
        if any(m.limits.stated or m.longest_leg < m.legs.max() for m in instances):
            return UnservedFirst(instances, description)
        is_plain = all(mission.objective == Objective() for mission in instances)
        return Judge("longest" if is_plain else "cost", instances, description)


def _solver(name: str) -> Method:
    """Imports Numba only when a solver is wanted, and compiles it before any clock starts."""
    from zoo.problems.routing.solvers import rules, search

    def by_rule(mission: Mission, _: Budget) -> Json:
        return describe(mission, rules.RULES[name](mission))

    method: Method = search.solve if name == "search" else by_rule
    method(warm_up_mission(), Budget(iterations=1))
    return method
