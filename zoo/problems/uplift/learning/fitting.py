"""What training does besides gradient steps: the start, the validation and the calibration."""

import functools

import numpy as np

from zoo.core.learning import Validation
from zoo.problems.uplift.judge import estimators
from zoo.problems.uplift.learning import calibration, features
from zoo.problems.uplift.learning.policy import UpliftPolicy
from zoo.problems.uplift.readers.preparation import Prepared
from zoo.problems.uplift.solution import Decided

_VALIDATION_PARTS = 20


class Fitting:
    """Fits any `UpliftPolicy` to one experiment. `Stacking` extends it for an `EffectNetwork`."""

    def __init__(self, model: UpliftPolicy, prepared: Prepared):
        self._model, self._prepared = model, prepared
        self.rows = prepared.training
        """The rows that batches are drawn from."""
        # Gains that are only rough amounts may target only on significant evidence.
        self._needs_proof = True
        self._held_out = prepared.encoded.take(prepared.validation)
        self._seen = estimators.observed(prepared.trial.take(prepared.validation))
        self._compiled = functools.cache(calibration.in_passes)

    def initialize(self, start: UpliftPolicy | None) -> None:
        if start is not None:
            self._model.set_weights(start.get_weights())

    def targets(self, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """Returns the optional fields of a `Batch` of these rows."""
        return ()

    def validation(self) -> Validation:
        def measure() -> np.ndarray:
            found, seen = self.held_out(), self._seen
            error = found.control + estimators.of_choice(found.gains, seen.arm) - seen.outcome
            return in_parts(100 * (1 - error**2 / (seen.outcome.var() or 1.0)))

        return Validation("% of variance explained", measure, higher_is_better=True)

    def held_out(self) -> calibration.HeldOut:
        """Evaluates the validation rows with the current weights."""
        fold = self._prepared.fold[self._prepared.validation]
        control, gains = self._compiled(self._model.held_out)(self._held_out, fold)
        observed = estimators.doubly_robust_gains(self._seen, self._expected(control))
        return calibration.HeldOut(self._held_out, self._seen.group, control, gains, observed)

    def calibrate(self) -> None:
        model, found = self._model, self.held_out()
        if model.fit_units(found.gains, found.observed):
            found = self.held_out()
        served_gains = self._compiled(model.gains)(self._held_out)
        calibration.calibrate(model, found, served_gains, self._needs_proof)
        if model.has_own_terms:
            shown = self._compiled(model.shown)(self._held_out)
            model.targeting_rule.assign(self._fit_to_terms(shown))

    def _expected(self, control: np.ndarray) -> np.ndarray:
        """Returns each validation row's expected outcome under each arm, `[N, K]`."""
        # Use each arm's mean gain, so that the network is not scored by its own predicted gains.
        surplus, arms = self._seen.outcome - control, range(len(self._model.arms))
        return control[:, None] + np.array([surplus[self._seen.arm == arm].mean() for arm in arms])

    def _fit_to_terms(self, found: Decided) -> np.ndarray:
        prices = self._prepared.prices[self._prepared.validation]
        tickets = features.tickets(self._held_out).numpy()
        return calibration.fit_to_terms(self._model.terms, found, prices, tickets)


def in_parts(scores: np.ndarray) -> np.ndarray:
    """Averages scores in interleaved parts, since single rows are too noisy to plot."""
    parts = min(_VALIDATION_PARTS, len(scores))
    return np.array([scores[start::parts].mean() for start in range(parts)])
