"""Uplift, as the commands see it."""

import functools
import importlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from zoo.core.judge import GENERATED, Judge
from zoo.core.problem import Endpoint, Method, Methods, Predict, Problem
from zoo.core.types import Json
from zoo.errors import require
from zoo.files import tables
from zoo.files.tables.writer import write_table
from zoo.problems.uplift import plot
from zoo.problems.uplift.generator import generate_offers
from zoo.problems.uplift.instances import Options, Trial
from zoo.problems.uplift.judge.page import render_page
from zoo.problems.uplift.learning import requests
from zoo.problems.uplift.solution import Decisions, joined_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from zoo.core.model import Model
    from zoo.problems.uplift.learning.policy import UpliftPolicy

_TEST_STREAM = 7_004


class Uplift(Problem):
    name = "uplift"
    summary = "whom to give which offer"
    options = Options
    suffixes = tables.SUFFIXES
    metric, higher_is_better = "net gain", True
    learned_methods = ("policy", "export", "best", "targeted")
    generated_instances = 20_000
    parts = ("data", "model", "rlift")

    def read(self, path: Path, options: Options) -> tables.Table:
        return options.open_table(path)

    def parse(self, content: Any, options: Options) -> tables.Table:
        return options.table_from(content)

    def digest(self, content: Any) -> bytes:
        return tables.digest(content)

    def generate(self, count: int, seed: int, options: Options) -> Sequence[tables.Table]:
        return [
            tables.from_python(generate_offers(count, [seed, _TEST_STREAM]).table, name="Offers")
        ]

    def baselines(self, model: "Model") -> Methods:
        arms = model.record.arguments["arms"]

        def single(arm: int) -> Method:
            def decide(cells: Any) -> tuple[np.ndarray, None]:
                return np.full(len(cells), arm), None

            return lambda table, _: {"decisions": Decisions(table, arms, decide)}

        names = ["no_treatment", *(f"all_{label}" for label in arms[1:])]
        return {
            "best_arm": lambda: _methods().best_arm(model),
            "t_learner": lambda: _methods().t_learner(model),
            **{name: functools.partial(single, arm) for arm, name in enumerate(names)},
        }

    def learned(self, network: "UpliftPolicy") -> Methods:
        from zoo.problems.uplift.learning.task import by_network

        return {
            "policy": lambda: by_network(network, network.decide),
            "export": lambda: self.served(
                network.get_config(), self.endpoints(network)["serving_default"].predict
            ),
            "best": lambda: by_network(network, network.decide),
            "targeted": lambda: by_network(network, network.target),
        }

    def endpoints(self, network: "UpliftPolicy") -> Mapping[str, Endpoint]:
        from zoo.problems.uplift.learning.export import make_endpoint

        return {
            "serving_default": make_endpoint(network),
            "with_ticket": make_endpoint(network, with_ticket=True),
        }

    def served(self, arguments: Json, predict: Predict) -> Method:
        return requests.by_export(arguments, predict)

    def judge(
        self,
        models: Sequence["Model"],
        instances: Sequence[Any],
        description: str,
        options: Options,
    ) -> Judge:
        from zoo.problems.uplift.judge.scoring import UpliftJudge, unseen_rows

        if isinstance(instances[0], Trial):  # Set aside by training.
            return UpliftJudge(models[0], instances[0], description)
        require(
            description != GENERATED or all(m.record.facts["generated"] for m in models),
            "A model that was trained on your table needs an experiment to be judged on. Pass "
            "--input; the training table will do, since its training rows are left out.",
        )
        return UpliftJudge(models[0], *unseen_rows(models, instances, options, description))

    def page(self, report: Json) -> str:
        return render_page(report)

    def write_answers(self, answers: Iterable[Json], output: Path | None) -> None:
        write_table(joined_rows(answer["decisions"] for answer in answers), output)

    def to_python(self, answer: Json, given: Any) -> Any:
        """A pandas DataFrame for one, with its index and types; else an Arrow table."""
        decisions = answer["decisions"]
        if not hasattr(given, "iloc"):
            return pa.concat_tables(joined_rows([decisions]))
        new = pa.concat_tables(pa.table(decisions.new_columns(c)) for c in decisions.table.chunks())
        names = list(map(str, given.columns))
        renamed = {
            old: name
            for old, name in zip(names, decisions.input_names(names), strict=True)
            if old != name
        }
        return given.rename(columns=renamed).assign(
            **{n: new[n].to_numpy() for n in new.column_names}
        )

    def plot(self, instance: tables.Table, answer: Json, figure: "Figure") -> None:
        plot.draw_counts(answer, figure)


def _methods() -> Any:
    return importlib.import_module(f"{__package__}.methods")
