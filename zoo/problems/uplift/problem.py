"""The `Problem` for uplift, which ties its readers, solvers and plot together."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from zoo.core.formats import TableFormat
from zoo.core.judge import GENERATED, Judge
from zoo.core.methods import Budget, Method, Methods, Predict
from zoo.core.model import ModelInfo, TrainedModel
from zoo.core.problem import Problem
from zoo.core.types import Json
from zoo.errors import require
from zoo.files import tables
from zoo.files.tables.cells import Cells
from zoo.problems.uplift import plot, signature
from zoo.problems.uplift.generator import generate_offers
from zoo.problems.uplift.instances import (
    STREAMS,
    Customers,
    HeldOutRows,
    Options,
    is_for_report,
    options_of,
)
from zoo.problems.uplift.readers.logs import STATUS
from zoo.problems.uplift.solution import Answer, Decisions, joined_rows
from zoo.problems.uplift.solvers.pricing import NEEDS_GAINS
from zoo.problems.uplift.terms import asked_terms, require_supported_terms

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class _DecidedRows(TableFormat):
    def chunks(self, answers: Iterable[Json]) -> Iterator[pa.Table]:
        return joined_rows(answer["decisions"] for answer in answers)

    def to_frame(self, answer: Json, given: Any) -> Any:
        """Adds the new columns to the frame itself, so that its own keep their types."""
        decisions = answer["decisions"]
        new = pa.concat_tables(pa.table(decisions.new_columns(d)) for _, d in decisions.chunks())
        names = list(map(str, given.columns))
        renamed = {
            old: name
            for old, name in zip(names, decisions.input_names(names), strict=True)
            if old != name
        }
        return given.rename(columns=renamed).assign(
            **{n: new[n].to_numpy() for n in new.column_names}
        )


class Uplift(Problem):
    name = "uplift"
    summary = "whom to give which offer"
    options = Options
    format = _DecidedRows()
    metric, higher_is_better = "net gain", True
    learned_methods = ("policy", "export", "best", "targeted")
    generated_instances = 20_000

    def read(self, path: Path, options: Options) -> tables.Table:
        return Customers.of(options.open_table(path), options)

    def parse(self, content: Any, options: Options) -> tables.Table:
        return Customers.of(options.table_from(content), options)

    def bind(self, instance: tables.Table, model: ModelInfo) -> tables.Table:
        if options := options_of(instance):
            require_supported_terms(model.record, options)
        return instance

    def generate(self, count: int, seed: int, options: Options) -> Sequence[tables.Table]:
        offers = generate_offers(count, STREAMS.test_rng(seed))
        return [tables.from_python(offers.table, name="Offers")]

    def solvers(self, model: TrainedModel) -> Methods:
        arms = model.record.arguments["arms"]

        def single(arm: int) -> Method:
            def decide(cells: Cells) -> Answer:
                statuses = pa.repeat("ok", len(cells))
                return Answer(np.full(len(cells), arm), further=[statuses])

            def method(table: tables.Table, _: Budget) -> Json:
                if options := options_of(table):
                    options.refuse_answer_flags(NEEDS_GAINS)
                terms = asked_terms(model.record.arguments, options)
                require(
                    is_for_report(table) or terms.affords_everyone(arm),
                    f"Giving '{arms[arm]}' to everyone may cost more than the budget allows. Pass "
                    "--budget_per_row=inf to lift it, or --method=best_arm to stay within it.",
                )
                return {"decisions": Decisions(table, arms, decide, [STATUS])}

            return method

        def with_network(name: str) -> Method:
            """These two see the columns and keep the budget exactly as the network does."""
            from zoo.problems.uplift.learning import task

            if name == "t_learner":
                return task.t_learner(model)
            return task.honest(task.best_arm, model.network)

        names = ["no_treatment", *(f"all_{label}" for label in arms[1:])]
        return {
            **{name: functools.partial(with_network, name) for name in ("best_arm", "t_learner")},
            **{name: functools.partial(single, arm) for arm, name in enumerate(names)},
        }

    def served(self, arguments: Json, predict: Predict) -> Method:
        return signature.by_export(arguments, predict)

    def judge(
        self,
        models: Sequence[TrainedModel],
        instances: Sequence[Any],
        description: str,
        options: Options,
    ) -> Judge:
        from zoo.problems.uplift.judge.scoring import UpliftJudge, unseen_rows

        options.refuse_answer_flags()
        if isinstance(instances[0], HeldOutRows):  # Set aside by training.
            return UpliftJudge(models[0], instances[0], description, options)
        require(
            description != GENERATED or all(m.record.facts["generated"] for m in models),
            "A model that was trained on your table needs an experiment to be judged on. Pass "
            "--input; the training table will do, since its training rows are left out.",
        )
        return UpliftJudge(
            models[0], *unseen_rows(models, instances, options, description), options
        )

    def summarize(self, instance: tables.Table, answer: Json) -> str:
        return plot.summarize(answer)

    def plot(self, instance: tables.Table, answer: Json, figure: "Figure") -> None:
        plot.draw_counts(answer, figure)
