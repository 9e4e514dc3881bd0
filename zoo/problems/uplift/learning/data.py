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
from zoo.problems.uplift.instances import TEST, HeldOutRows, Options, Trial
from zoo.problems.uplift.judge import estimators, overlap
from zoo.problems.uplift.learning import calibration, features
from zoo.problems.uplift.learning.calibration import HeldOut
from zoo.problems.uplift.learning.network import EffectNetwork
from zoo.problems.uplift.learning.policy import Batch, UpliftPolicy
from zoo.problems.uplift.learning.requests import gain_outputs
from zoo.problems.uplift.learning.stacking.fitting import Stacking
from zoo.problems.uplift.readers import columns
from zoo.problems.uplift.readers.audit import audit
from zoo.problems.uplift.readers.files import find_arm, read_trial
from zoo.problems.uplift.readers.screening import inherit, role_readings, screen
from zoo.problems.uplift.solvers import allocation
from zoo.problems.uplift.solvers.boosting import TLearner
from zoo.problems.uplift.solvers.nuisance import with_nuisance
from zoo.problems.uplift.terms import Terms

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
        stacked: If True, and with `cross_fit`, an `EffectNetwork` is stacked with linear paths and
            refitted on all rows. Without that, its gains are not calibrated, so it keeps only 50
            categories a column and targets only on significant evidence.
    """

    def __init__(
        self, setup: Setup, cross_fit: bool = True, offers_rows: int = 20_000, stacked: bool = False
    ):
        require_counts("UpliftData", offers_rows=offers_rows)
        given, self.cross_fit = setup.instances, cross_fit
        options = make_options(
            Options, setup.options if given else generator.OPTIONS | setup.options
        )
        options.refuse_limits()
        if not given:
            offers = generator.generate_offers(offers_rows, setup.seed)
            given = [tables.from_python(offers.table, name="Offers")]
        start = setup.start
        arms = start.record.arguments["arms"] if start else None
        trial = read_trial(tables.read_whole(given), options, arms)
        terms = Terms.free(len(trial.labels)).changed_by(options, trial.labels, trial.is_binary)
        prices = terms.read_trial(trial)
        was_stacked = start and start.record.arguments["experiment"].get("stacked", False)
        stacked = bool((stacked and cross_fit) or was_stacked)

        fold = trial.folds()
        known = np.flatnonzero(fold != TEST)
        self._training = known if cross_fit else np.flatnonzero(fold > 0)
        self._validation = _cap(known if cross_fit else np.flatnonzero(fold == 0), trial.arm)
        self.rows = len(self._training)
        _require_every_arm(trial, fold)

        most = columns.MAX_CATEGORIES if stacked else columns.ONE_HOT_CATEGORIES
        screening = (
            inherit(start, options) if start else screen(trial, options, self._training, most)
        )
        encoded = columns.encode(trial.cells, screening.features)
        trial = with_nuisance(trial, encoded, screening.features, options.estimate_propensity)
        faults = [*trial.faults, *_on_prices(terms, options, start)]
        trial = audit(
            dataclasses.replace(trial, faults=faults),
            options,
            screening.features,
            screening.deciding,
        )
        trial = dataclasses.replace(trial, faults=[*trial.faults, *screening.faults])
        readings = role_readings(trial, options) | screening.readings
        warnings = [*trial.notes, *screening.warnings]
        # A run that began before a check existed must still finish, and its report says so.
        if setup.resumes:
            warnings += trial.faults
        else:
            trial.refuse_faults()
        _tell(trial, readings, warnings)
        hashes = overlap.row_hashes(encoded, trial)
        self._set_test_rows(trial, np.flatnonzero(fold == TEST), hashes, start)

        self._all = Batch(
            encoded, trial.arm, np.float32(trial.outcome), np.float32(trial.propensity), fold
        )
        self._seen = estimators.observed(trial)
        self._trial, self._prices, self._options = trial, prices[self._validation], options
        self._stacking: Stacking | None = None
        experiment = self._describe_experiment(terms, prices, start) | {"stacked": stacked}
        self._compiled = functools.cache(calibration.in_passes)
        self.model_arguments = {
            "columns": [dataclasses.asdict(column) for column in screening.features],
            "arms": list(trial.labels),
            "experiment": experiment,
        }
        self.facts = {
            "generated": not setup.instances,
            "readings": readings,
            "warnings": warnings,
            "table": {"rows": len(trial), "digest": trial.digest(len(trial))},
            "sketch": overlap.sketch(hashes[known], hashes[fold == TEST]),
            "gain_outputs": dict(zip(trial.labels, gain_outputs(trial.labels), strict=True)),
            "t_learner": self._fit_t_learner(known, experiment),
        }

    def initialize(self, model: UpliftPolicy, start: UpliftPolicy | None) -> None:
        if not isinstance(model, EffectNetwork) or model.stack is None:
            super().initialize(model, start)
            return
        self._stacking = Stacking(model, model.stack, self._trial, self._all.encoded)
        self._stacking.initialize(start)
        self._training, self.rows = np.arange(len(self._trial)), len(self._trial)

    def sample(self, draw: Draw) -> Batch:
        return self.batch(draw.batch_rng().integers(self.rows, size=draw.rows.stop)[draw.rows])

    def batch(self, picks: np.ndarray) -> Batch:
        """Returns the training rows at these indices, which run from 0 to `rows` - 1."""
        rows = self._training[picks]
        encoded, *others = self._all[:5]
        targets = self._stacking.targets(rows) if self._stacking else ()
        return Batch(encoded.take(rows), *(values[rows] for values in others), *targets)

    def validation(self, model: UpliftPolicy) -> Validation:
        if self._stacking:
            return self._stacking.validation(self._validation, self.in_parts)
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
            expected = control[:, None] + offsets
            if self._stacking and self._trial.expected is not None:
                expected = self._trial.expected[rows]
            observed = estimators.doubly_robust_gains(seen, expected)
            return HeldOut(encoded, seen.group, gains, observed, error)

        return look

    def calibrate(self, model: UpliftPolicy) -> None:
        if self._stacking:
            self._stacking.weigh_paths()
        found = self.held_out(model)()
        if model.fit_units(found.gains, found.observed):
            found = self.held_out(model)()
        encoded, cautious = found.encoded, self._options.require_significance or not self._stacking
        calibration.calibrate(model, found, self._compiled(model.gains)(encoded), cautious)
        if not (model.has_own_terms or self._stacking):
            return
        tickets = features.tickets(encoded).numpy()
        shown = self._compiled(model.shown)(encoded)
        if model.has_own_terms:
            rule = calibration.fit_to_terms(model.terms, shown, self._prices, tickets)
            model.targeting_rule.assign(rule)
        if self._stacking:
            self._stacking.remember(shown, tickets)
            if model.terms.budget_per_row is not None:
                # The rule must fit the gains that it will be applied to, as `decide` does.
                view = model.before_refit()
                own = calibration.in_passes(view.shown if model.has_own_terms else view.target)
                rule = calibration.fit_to_terms(model.terms, own(encoded), self._prices, tickets)
                model.stack.rule_before_refit.assign(rule)

    def _set_test_rows(
        self, trial: Trial, rows: np.ndarray, hashes: np.ndarray, start: TrainedModel | None
    ) -> None:
        self.test_description = "neither trained nor selected on"
        if start and overlap.is_likely(start.record.facts["sketch"], hashes[rows]):
            _log.warning("%s", overlap.WARNING)
            trial = dataclasses.replace(trial, notes=[*trial.notes, overlap.WARNING])
            self.test_description = f"held out now, but {start.name} seems to have trained on them"
        self.test = [HeldOutRows(trial, rows, before_refit=True)]

    def _describe_experiment(
        self, terms: Terms, prices: np.ndarray, start: TrainedModel | None
    ) -> Json:
        trial = self._trial
        outcome = trial.outcome[self._training]
        scale = {"outcome_mean": outcome.mean(), "outcome_deviation": outcome.std() or 1.0}
        if start:  # A fine-tuned model keeps the outcome scale that its weights were trained in.
            scale = {key: start.record.arguments["experiment"][key] for key in scale}
        rates = np.bincount(trial.arm[self._training], outcome) / np.bincount(
            trial.arm[self._training]
        )
        return {
            **terms.on_average(prices[self._training].mean(axis=0), rates),
            "shares": trial.shares.tolist(),
            "rows": self.rows,
            **{key: float(value) for key, value in scale.items()},
            **({"terms": dataclasses.asdict(terms)} if terms.vary_by_row else {}),
        }

    def _fit_t_learner(self, rows: np.ndarray, experiment: Json) -> Json:
        learner = TLearner.fit(self._all.encoded, self._trial, rows)
        encoded, costs = self._all.encoded.take(self._validation), np.array(experiment["costs"])
        outcomes = learner.outcomes(encoded)
        net = experiment["outcome_value"] * (outcomes - outcomes[:, :1]) - costs
        tickets = features.tickets(encoded).numpy()
        rule = allocation.fit_rule(net, costs, experiment["budget_per_row"], tickets)
        return {"models": learner.models, "rule": list(map(float, rule))}


def _cap(rows: np.ndarray, arm: np.ndarray) -> np.ndarray:
    """Subsamples to about `_MOST_VALIDATION_ROWS` rows, keeping at least one of every arm."""
    firsts = rows[np.unique(arm[rows], return_index=True)[1]]
    return np.union1d(np.random.default_rng(0).permutation(rows)[:_MOST_VALIDATION_ROWS], firsts)


def _require_every_arm(trial: Trial, fold: np.ndarray) -> None:
    """Checks that the test rows and fold 0 hold every arm. Groups that span arms can break this."""
    for role in (TEST, 0):
        counts = np.bincount(trial.arm[fold == role], minlength=len(trial.labels))
        rarest = trial.labels[int(counts.argmin())]
        require(bool(counts.all()), f"The arm '{rarest}' is in too few groups to hold some out.")


def _on_prices(terms: Terms, options: Options, start: TrainedModel | None) -> list[str]:
    """Returns the faults in the prices that a run is given."""
    faults = []
    if options.require_significance and terms.vary_by_row:
        faults.append(
            "--require_significance can test targeting only at prices that are the same for every "
            "row. Give numbers to --cost and --outcome_value, and no --conversion_cost."
        )
    if start is None:
        return faults
    arms, before = start.record.arguments["arms"], start.network.terms
    for flag, field in (("cost", "costs"), ("conversion_cost", "conversion_costs")):
        named = {find_arm(label, arms, flag) for label in getattr(options, flag)}
        faults += [
            f"'{arms[arm]}' had a --{flag} in {start.name}. With --init, that flag replaces those "
            f"of all arms, so also pass --{flag}={arms[arm]}={cost}, or 0 if it is now free."
            for arm, cost in enumerate(getattr(before, field))
            if cost and arm not in named
        ]
    return faults


def _tell(trial: Trial, readings: dict[str, str], warnings: list[str]) -> None:
    width = min(40, max(map(len, readings)))
    lines = (f"  {name:{width}}  {reading}" for name, reading in readings.items())
    _log.info("Read %s rows of %s:\n%s", f"{len(trial):,}", trial.cells.source, "\n".join(lines))
    for warning in warnings:
        _log.warning("%s", warning)
