"""Control, as the commands see it."""

import importlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.core.judge import Judge
from zoo.core.problem import Endpoint, Method, Methods, Predict, Problem
from zoo.core.types import Json
from zoo.errors import require
from zoo.files import tables
from zoo.files.cells import Locale
from zoo.problems.control import files, methods
from zoo.problems.control.instances import Episodes, Options, Spaces

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from zoo.core.model import Model
    from zoo.problems.control.model import ControlPolicy

_TEST_STREAM = 7_031


class Control(Problem):
    name = "control"
    summary = "which action to take in a Gymnasium environment"
    options = Options
    suffixes = tables.SUFFIXES
    metric, higher_is_better = "return", True
    positional = ("spaces",)

    def register_parts(self) -> None:
        for module in ("data", "model", "sources"):
            importlib.import_module(f"{__package__}.{module}")

    def read(self, path: Path, options: Options) -> np.ndarray:
        return files.read_observations(
            tables.open_table(path, Locale(options.decimal), options.sheet)
        )

    def parse(self, content: Any, options: Options) -> np.ndarray:
        if hasattr(content, "items"):
            return files.read_observations(tables.from_python(content, Locale(options.decimal)))
        return files.parse_observations(content)

    def bind(self, instance: np.ndarray, model: "Model") -> np.ndarray:
        return files.shaped(instance, Spaces.of(model.record.arguments))

    def generate(self, count: int, seed: int, options: Options) -> Sequence[Episodes]:
        return [Episodes.drawn(options, count, _TEST_STREAM, seed)]

    def baselines(self, model: "Model") -> Methods:
        return {"random": lambda: methods.at_random(Spaces.of(model.record.arguments))}

    def learned(self, network: "ControlPolicy") -> Methods:
        """All are the same: the likeliest action."""
        method = methods.by_export(self.endpoints(network)["serving_default"].predict)
        return dict.fromkeys(self.learned_methods, lambda: method)

    def endpoints(self, network: "ControlPolicy") -> Mapping[str, Endpoint]:
        from zoo.problems.control.serving import make_endpoint

        return {"serving_default": make_endpoint(network)}

    def served(self, arguments: Json, predict: Predict) -> Method:
        return methods.by_export(predict)

    def judge(
        self,
        models: Sequence["Model"],
        instances: Sequence[Any],
        description: str,
        options: Options,
    ) -> Judge:
        require(
            description == "generated", "A control model is judged by playing. Leave out --input."
        )
        for model in models:
            require(
                Spaces.of(model.record.arguments) == Spaces.of(models[0].record.arguments),
                f"{model.name} and {models[0].name} differ in their spaces. Evaluate them apart.",
            )
        return _EpisodeJudge(self.metric, instances, f"{options.env} in Gymnasium")

    def plot(self, instance: np.ndarray, answer: Json, figure: "Figure") -> None:
        seen, done = figure.subplots(2, 1, sharex=True)
        seen.plot(instance.reshape(len(instance), -1)[:, :10], marker=".")
        done.plot(answer["actions"], marker=".", drawstyle="steps-mid")
        seen.set(ylabel="observation", title=answer["method"])
        done.xaxis.get_major_locator().set_params(integer=True)
        done.set(xlabel="row", ylabel="action")


class _EpisodeJudge(Judge):
    unit, exact_scores = "episodes", False
    skipped = ("best", "untrained export")

    def assess(self, answers: Sequence[Json]) -> tuple[np.ndarray, Json]:
        return np.array(answers[0]["returns"]), {}

    def findings(self, report: Json) -> Json:
        return {"notes": ["±: 95% interval over episodes, paired by their seeds."]}
