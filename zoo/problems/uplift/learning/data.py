"""Training data for uplift: the user's experiment, or the generated Offers."""

import dataclasses
import logging

import gin
import numpy as np

from zoo.core.learning import Draw, Setup, TrainingData, Validation
from zoo.core.model import TrainedModel
from zoo.core.types import Json
from zoo.errors import require_counts
from zoo.files import tables
from zoo.problems.uplift import generator
from zoo.problems.uplift.instances import TEST, HeldOutRows
from zoo.problems.uplift.judge import drift, overlap
from zoo.problems.uplift.learning import features
from zoo.problems.uplift.learning.fitting import Fitting
from zoo.problems.uplift.learning.network import EffectNetwork
from zoo.problems.uplift.learning.policy import Batch, UpliftPolicy
from zoo.problems.uplift.learning.stacking.fitting import Stacking
from zoo.problems.uplift.readers import columns
from zoo.problems.uplift.readers.preparation import Prepared, prepare
from zoo.problems.uplift.signature import gain_outputs
from zoo.problems.uplift.solvers import allocation
from zoo.problems.uplift.solvers.boosting import TLearner

_log = logging.getLogger(__name__)


@gin.register(module="zoo.uplift")
class UpliftData(TrainingData):
    """Holds out a fifth of the rows for the report, and splits the rest into five folds.

    Args:
        setup: The user's table. Without one, its seed generates Offers. The split ignores the seed.
        cross_fit: If True, the network cross-fits, so every fold serves both training and
            validation. Otherwise fold 0 is used for validation only, and a column keeps only the 50
            categories that a network without embeddings can see.
        offers_rows: The number of rows in the generated experiment.
    """

    max_categories = columns.MAX_CATEGORIES

    def __init__(self, setup: Setup, cross_fit: bool = True, offers_rows: int = 20_000):
        require_counts("UpliftData", offers_rows=offers_rows)
        self.cross_fit, is_generated = cross_fit, not setup.instances
        if is_generated:
            offers = generator.generate_offers(offers_rows, setup.seed)
            table = tables.from_python(offers.table, name="Offers")
            options = generator.OPTIONS | setup.options
            setup = dataclasses.replace(setup, instances=[table], options=options)
        max_categories = self.max_categories if cross_fit else columns.ONE_HOT_CATEGORIES
        prepared = self._prepared = prepare(setup, cross_fit, max_categories)

        trial, is_test = prepared.trial, prepared.fold == TEST
        hashes = overlap.row_hashes(prepared.encoded, trial)
        self._set_test_rows(np.flatnonzero(is_test), hashes, setup.start)
        experiment = _describe_experiment(prepared, setup.start)
        self.model_arguments = {
            "columns": [dataclasses.asdict(column) for column in prepared.features],
            "arms": list(trial.labels),
            "experiment": experiment,
        }
        self.facts = {
            "generated": is_generated,
            "readings": prepared.readings,
            "warnings": prepared.warnings,
            "table": prepared.given,
            "distribution": drift.summarize(prepared.features, prepared.encoded),
            "sketch": overlap.sketch(hashes[~is_test], hashes[is_test]),
            "gain_outputs": dict(zip(trial.labels, gain_outputs(trial.labels), strict=True)),
            "t_learner": _fit_t_learner(prepared, experiment),
        }

    def initialize(self, model: UpliftPolicy, start: UpliftPolicy | None) -> None:
        kind = Stacking if isinstance(model, EffectNetwork) else Fitting
        self.fitting = kind(model, self._prepared)
        self.fitting.initialize(start)
        self.rows = len(self.fitting.rows)

    def sample(self, draw: Draw) -> Batch:
        return self.batch(draw.batch_rng().integers(self.rows, size=draw.rows.stop)[draw.rows])

    def batch(self, picks: np.ndarray) -> Batch:
        """Returns the training rows at these indices, which run from 0 to `rows` - 1."""
        rows, trial = self.fitting.rows[picks], self._prepared.trial
        return Batch(
            self._prepared.encoded.take(rows),
            trial.arm[rows],
            np.float32(trial.outcome[rows]),
            np.float32(trial.propensity[rows]),
            self._prepared.fold[rows],
            *self.fitting.targets(rows),
        )

    def validation(self, model: UpliftPolicy) -> Validation:
        return self.fitting.validation()

    def calibrate(self, model: UpliftPolicy) -> None:
        self.fitting.calibrate()

    def _set_test_rows(
        self, rows: np.ndarray, hashes: np.ndarray, start: TrainedModel | None
    ) -> None:
        trial, self.test_description = self._prepared.trial, "neither trained nor selected on"
        if start and overlap.is_likely(start.record.facts["sketch"], hashes[rows]):
            _log.warning("%s", overlap.WARNING)
            trial = dataclasses.replace(trial, notes=[*trial.notes, overlap.WARNING])
            self.test_description = f"held out now, but {start.name} seems to have trained on them"
        self.test = [HeldOutRows(trial, rows, before_refit=True)]


def _describe_experiment(prepared: Prepared, start: TrainedModel | None) -> Json:
    trial, terms, rows = prepared.trial, prepared.terms, prepared.training
    arm, outcome = trial.arm[rows], trial.outcome[rows]
    scale = {
        "outcome_mean": float(outcome.mean()),
        "outcome_deviation": float(outcome.std()) or 1.0,
    }
    if start:  # A fine-tuned model keeps the outcome scale that its weights were trained in.
        scale = {key: start.record.arguments["experiment"][key] for key in scale}
    rates = np.bincount(arm, outcome) / np.bincount(arm)
    experiment = terms.on_average(prepared.prices[rows].mean(axis=0), rates)
    experiment |= {"shares": trial.shares.tolist(), "rows": len(rows), **scale}
    if terms.vary_by_row:
        experiment["terms"] = dataclasses.asdict(terms)
    return experiment


def _fit_t_learner(prepared: Prepared, experiment: Json) -> Json:
    learner = TLearner.fit(prepared.encoded, prepared.trial, np.flatnonzero(prepared.fold != TEST))
    encoded, costs = prepared.encoded.take(prepared.validation), np.array(experiment["costs"])
    outcomes = learner.outcomes(encoded)
    net = experiment["outcome_value"] * (outcomes - outcomes[:, :1]) - costs
    tickets = features.tickets(encoded).numpy()
    rule = allocation.fit_rule(net, costs, experiment["budget_per_row"], tickets)
    return {"models": learner.models, "rule": list(map(float, rule))}
