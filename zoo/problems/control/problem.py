"""The `Problem` for control, which ties its readers, solvers and plot together."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.core.formats import JsonLines
from zoo.core.judge import GENERATED, Judge
from zoo.core.methods import Method, Methods, Predict
from zoo.core.model import ModelInfo, TrainedModel
from zoo.core.problem import Problem
from zoo.core.types import Arrays, Json
from zoo.errors import require
from zoo.files import tables
from zoo.problems.control import plot, signature
from zoo.problems.control.instances import STREAMS, Episodes, Options, draw_seeds
from zoo.problems.control.judge import EpisodeJudge
from zoo.problems.control.readers import files, named
from zoo.problems.control.solvers import actor, rules
from zoo.problems.control.spaces import Spaces

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TIMED_STEPS = 9


class Control(Problem):
    name = "control"
    summary = "which action to take in a Gymnasium environment"
    options = Options
    format = JsonLines(tables.SUFFIXES)
    metric, higher_is_better = "return", True
    positional = ("spaces",)

    def read(self, path: Path, options: Options) -> named.Columns:
        return files.read_observations(options.open_table(path, may_lack_header=True), options)

    def parse(self, content: Any, options: Options) -> np.ndarray | named.Columns:
        if (nested := named.parse_nested(content)) is not None:
            return nested
        if hasattr(content, "items") or hasattr(content, "schema"):
            return files.read_observations(options.table_from(content), options)
        return files.parse_observations(content)

    def bind(self, instance: np.ndarray | named.Columns, model: ModelInfo) -> np.ndarray | Arrays:
        return files.shaped(instance, Spaces.of(model.record.arguments))

    def generate(self, count: int, seed: int, options: Options) -> Sequence[Episodes]:
        require(not options.total_steps, "--total_steps is for train. Here, use --instances.")
        return [Episodes(options, draw_seeds(count, STREAMS.test, seed))]

    def solvers(self, model: TrainedModel) -> Methods:
        return {"random": lambda: rules.at_random(Spaces.of(model.record.arguments))}

    def on_host(self, model: TrainedModel, method: str, kind: type) -> Method | None:
        return actor.on_host(model)

    def served(self, arguments: Json, predict: Predict) -> Method:
        spaces = Spaces.of(arguments)
        return signature.by_export(predict, spaces, spaces.memory_size(arguments.get("memory", 0)))

    def judge(
        self,
        models: Sequence[TrainedModel],
        instances: Sequence[Any],
        description: str,
        options: Options,
    ) -> Judge:
        require(
            description == GENERATED, "A control model is judged by playing. Leave out --input."
        )
        from zoo.problems.control import environments

        (episodes,), known = instances, [Spaces.of(model.record.arguments) for model in models]
        with environments.make(options) as env:
            spaces = environments.spaces_of(env, options.env)
            for model, sides in zip(models, map(spaces.differs_in, known), strict=True):
                require(
                    not sides,
                    f"{options.env} has another {' and '.join(sides)} space than {model.name} was "
                    "trained for. Evaluate each model on the environment that it knows.",
                )
            if not episodes.most_steps:  # Otherwise training has timed it, within its budget.
                is_slow = environments.wander(env, _TIMED_STEPS, bool(known[0].is_masked)).is_slow
                episodes = dataclasses.replace(episodes, is_slow=is_slow)
        return EpisodeJudge(self.metric, episodes, spaces, env.time_limit)

    def summarize(self, instance: np.ndarray | Arrays, answer: Json) -> str:
        return plot.summarize(answer)

    def plot(self, instance: np.ndarray | Arrays, answer: Json, figure: "Figure") -> None:
        plot.draw_actions(instance, answer, figure)
