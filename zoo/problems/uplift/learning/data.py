"""Training data for uplift: the user's experiment, or the generated Offers."""

import dataclasses
import functools
import logging
from collections.abc import Callable

import gin
import numpy as np

from zoo.core.learning import Draw, Setup, TrainingData, Validation
from zoo.core.model import TrainedModel
from zoo.core.options import make_options
from zoo.core.types import Json
from zoo.errors import require, require_counts
from zoo.files import tables
from zoo.problems.uplift import generator
from zoo.problems.uplift.instances import TEST, Options, Trial
from zoo.problems.uplift.judge import estimators, overlap
from zoo.problems.uplift.learning import calibration, features
from zoo.problems.uplift.learning.calibration import HeldOut
from zoo.problems.uplift.learning.policy import Batch, UpliftPolicy
from zoo.problems.uplift.learning.requests import gain_outputs
from zoo.problems.uplift.readers import columns
from zoo.problems.uplift.readers.files import find_arm, read_trial
from zoo.problems.uplift.readers.screening import inherit, role_readings, screen
from zoo.problems.uplift.solvers import allocation
from zoo.problems.uplift.solvers.boosting import TLearner, with_estimated_propensities

_log = logging.getLogger(__name__)

_MOST_VALIDATION_ROWS = 100_000
_VALIDATION_PARTS = 20


@gin.register(module="zoo.uplift")
class UpliftData(TrainingData):
    """Holds out a fifth of the rows for the report, and splits the rest into five folds.

    Args:
        setup: The user's table. Without one, its seed generates Offers. The split ignores the seed.
        cross_fit: If True, the network cross-fits, so every fold serves both training and
            validation. Otherwise fold 0 is used for validation only.
        offers_rows: The number of rows in the generated experiment.
    """

    def __init__(self, setup: Setup, cross_fit: bool = True, offers_rows: int = 20_000):
        require_counts("UpliftData", offers_rows=offers_rows)
        given, self.cross_fit = setup.instances, cross_fit
        options = make_options(
            Options, setup.options if given else generator.OPTIONS | setup.options
        )
        if not given:
            offers = generator.generate_offers(offers_rows, setup.seed)
            given = [tables.from_python(offers.table, name="Offers")]
        start = setup.start
        arms = start.record.arguments["arms"] if start else None
        trial = read_trial(tables.read_whole(given), options, arms)
        costs = _costs(trial, options)

        fold = trial.folds()
        known = np.flatnonzero(fold != TEST)
        self._training = known if cross_fit else np.flatnonzero(fold > 0)
        self._validation = _cap(known if cross_fit else np.flatnonzero(fold == 0), trial.arm)
        self.rows = len(self._training)
        _require_every_arm(trial, fold)

        screening = inherit(start, options) if start else screen(trial, options, self._training)
        encoded = columns.encode(trial.cells, screening.features)
        if options.estimate_propensity:
            trial = with_estimated_propensities(trial, encoded)
        readings = role_readings(trial, options) | screening.readings
        warnings = [*trial.notes, *screening.warnings]
        _tell(trial, readings, warnings)
        hashes = overlap.row_hashes(encoded, trial)
        self._set_test_rows(trial.take(np.flatnonzero(fold == TEST)), hashes[fold == TEST], start)

        self._all = Batch(
            encoded, trial.arm, np.float32(trial.outcome), np.float32(trial.propensity), fold
        )
        self._seen = estimators.Observed(trial.arm, trial.outcome, trial.propensity, trial.group)
        self._compiled = functools.cache(calibration.in_passes)
        self.model_arguments = {
            "columns": [dataclasses.asdict(column) for column in screening.features],
            "arms": list(trial.labels),
            "experiment": self._describe_experiment(trial, options, costs, start),
        }
        self.facts = {
            "generated": not setup.instances,
            "readings": readings,
            "warnings": warnings,
            "table": {"rows": len(trial), "digest": trial.digest(len(trial))},
            "sketch": overlap.sketch(hashes[known], hashes[fold == TEST]),
            "gain_outputs": dict(zip(trial.labels, gain_outputs(trial.labels), strict=True)),
            "t_learner": self._fit_t_learner(trial, known, options, costs),
        }

    def sample(self, draw: Draw) -> Batch:
        return self.batch(draw.batch_rng().integers(self.rows, size=draw.rows.stop)[draw.rows])

    def batch(self, picks: np.ndarray) -> Batch:
        """Returns the training rows at these indices, which run from 0 to `rows` - 1."""
        rows = self._training[picks]
        encoded, *others = self._all
        return Batch(encoded.take(rows), *(values[rows] for values in others))

    def validation(self, model: UpliftPolicy) -> Validation:
        held_out, variance = self.held_out(model), self._seen.outcome[self._validation].var()
        return Validation(
            "% of variance explained",
            lambda: self.in_parts(100 * (1 - held_out().squared_error / (variance or 1.0))),
            higher_is_better=True,
        )

    def in_parts(self, scores: np.ndarray) -> np.ndarray:
        """Averages scores in interleaved parts, since single rows are too noisy to plot."""
        parts = min(_VALIDATION_PARTS, len(scores))
        return np.array([scores[start::parts].mean() for start in range(parts)])

    def held_out(self, model: UpliftPolicy) -> Callable[[], HeldOut]:
        """Returns a function that evaluates the validation rows with the current weights."""
        rows = self._validation
        encoded, fold = self._all.encoded.take(rows), self._all.fold[rows]
        seen = estimators.Observed._make(None if x is None else x[rows] for x in self._seen)
        predict = self._compiled(model.held_out)

        def look() -> HeldOut:
            control, gains = predict(encoded, fold)
            error = (control + estimators.of_choice(gains, seen.arm) - seen.outcome) ** 2
            # Use each arm's mean gain, so that the network is not scored by its own predicted
            # gains.
            offsets = [
                np.mean((seen.outcome - control)[seen.arm == arm]) for arm in range(gains.shape[1])
            ]
            observed = estimators.doubly_robust_gains(seen, control[:, None] + offsets)
            return HeldOut(encoded, seen.group, gains, observed, error)

        return look

    def calibrate(self, model: UpliftPolicy) -> None:
        found = self.held_out(model)()
        if model.fit_units(found.gains, found.observed):
            found = self.held_out(model)()
        calibration.calibrate(model, found, self._compiled(model.gains)(found.encoded))

    def _set_test_rows(self, test: Trial, hashes: np.ndarray, start: TrainedModel | None) -> None:
        self.test, self.test_description = [test], "neither trained nor selected on"
        if start and overlap.is_likely(start.record.facts["sketch"], hashes):
            _log.warning("%s", overlap.WARNING)
            self.test = [dataclasses.replace(test, notes=[*test.notes, overlap.WARNING])]
            self.test_description = f"held out now, but {start.name} seems to have trained on them"

    def _describe_experiment(
        self, trial: Trial, options: Options, costs: np.ndarray, start: TrainedModel | None
    ) -> Json:
        outcome = trial.outcome[self._training]
        scale = {"outcome_mean": outcome.mean(), "outcome_deviation": outcome.std() or 1.0}
        if start:  # A fine-tuned model keeps the outcome scale that its weights were trained in.
            scale = {key: start.record.arguments["experiment"][key] for key in scale}
        return {
            "costs": costs.tolist(),
            "shares": trial.shares.tolist(),
            "outcome_value": float(options.outcome_value),
            "budget_per_row": options.budget_per_row,
            "rows": self.rows,
            **{key: float(value) for key, value in scale.items()},
        }

    def _fit_t_learner(
        self, trial: Trial, rows: np.ndarray, options: Options, costs: np.ndarray
    ) -> Json:
        learner = TLearner.fit(self._all.encoded, trial, rows)
        encoded = self._all.encoded.take(self._validation)
        outcomes = learner.outcomes(encoded)
        net = options.outcome_value * (outcomes - outcomes[:, :1]) - costs
        tickets = features.tickets(encoded).numpy()
        rule = allocation.fit_rule(net, costs, options.budget_per_row, tickets)
        return {"models": learner.models, "rule": list(map(float, rule))}


def _cap(rows: np.ndarray, arm: np.ndarray) -> np.ndarray:
    """Subsamples to about `_MOST_VALIDATION_ROWS` rows, keeping at least one of every arm."""
    firsts = rows[np.unique(arm[rows], return_index=True)[1]]
    return np.union1d(np.random.default_rng(0).permutation(rows)[:_MOST_VALIDATION_ROWS], firsts)


def _costs(trial: Trial, options: Options) -> np.ndarray:
    costs = np.zeros(len(trial.labels))
    for label, cost in options.cost.items():
        costs[find_arm(label, trial.labels, "--cost")] = cost
    require(
        not costs[0], "--cost: the control costs nothing. Give the others' costs above its own."
    )
    require(
        options.budget_per_row is None or bool(costs.any()),
        "--budget_per_row needs costs. To treat at most 30% of the rows, say, give each arm the "
        "cost 1, the budget 0.3, and a large --outcome_value.",
    )
    return costs


def _require_every_arm(trial: Trial, fold: np.ndarray) -> None:
    """Checks that the test rows and fold 0 hold every arm. Groups that span arms can break this."""
    for role in (TEST, 0):
        counts = np.bincount(trial.arm[fold == role], minlength=len(trial.labels))
        rarest = trial.labels[int(counts.argmin())]
        require(bool(counts.all()), f"The arm '{rarest}' is in too few groups to hold some out.")


def _tell(trial: Trial, readings: dict[str, str], warnings: list[str]) -> None:
    width = min(40, max(map(len, readings)))
    lines = (f"  {name:{width}}  {reading}" for name, reading in readings.items())
    _log.info("Read %s rows of %s:\n%s", f"{len(trial):,}", trial.cells.source, "\n".join(lines))
    for warning in warnings:
        _log.warning("%s", warning)
