"""Fitting the linear paths, and the weights of the paths, on the R-loss."""

import itertools

import numpy as np
import tensorflow as tf
from scipy import optimize

from zoo.core.learning import Validation
from zoo.core.types import Tensor
from zoo.problems.uplift.instances import FOLDS, TEST
from zoo.problems.uplift.learning import features
from zoo.problems.uplift.learning.calibration import in_passes
from zoo.problems.uplift.learning.fitting import Fitting, in_parts
from zoo.problems.uplift.learning.network import EffectNetwork
from zoo.problems.uplift.learning.policy import UpliftPolicy
from zoo.problems.uplift.learning.stacking.layer import LOG_RISK_RANGE, MEMBERS, PATHS
from zoo.problems.uplift.readers.columns import Encoded
from zoo.problems.uplift.readers.preparation import Prepared
from zoo.problems.uplift.solvers import nuisance, ridge

# The rows that are fitted on, times the width of what is held for each.
_MOST_CELLS = 60_000_000
_CENTRING_ROWS = 100_000
_LEAST_RISK = 0.02
_COPIES_PER_CONTRAST = 20
# The prior deviation of a path's weight around an equal share, and of the weights' sum around 1.
_WEIGHT_DEVIATION = 0.3
# A path that varies less than this, beside the liveliest, has no share.
_FLAT = 0.02
# The variance of an amount grows faster than its mean; that of a rare event, with it.
_VARIANCE_POWER = {True: 1.0, False: 1.4}


class Stacking(Fitting):
    """Also fits the `Stack` of an `EffectNetwork`, and lets its served members see every row."""

    _model: EffectNetwork

    def __init__(self, model: EffectNetwork, prepared: Prepared):
        super().__init__(model, prepared)
        self._stack, self._trial, self._encoded = model.stack, prepared.trial, prepared.encoded
        self._unit, self._fold = model.experiment["outcome_deviation"], prepared.fold
        everyone = np.arange(len(self._trial))
        self._copies = np.ones_like(everyone)
        if self._trial.is_logged.any():
            # In a log, the few explored rows tell nearly everything. Drawn evenly, they would make
            # the gradient so noisy that adding logs to an experiment gave a worse model.
            sizes = np.linalg.norm(self._r_loss_terms(everyone)[1], axis=1)
            self._copies = 1 + (_COPIES_PER_CONTRAST * sizes.clip(max=2)).astype(int)
        self.rows = np.repeat(everyone, self._copies)
        self._needs_proof = prepared.options.require_significance
        self._order = _arms_first(self._trial.arm, self._fold)

    def targets(self, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """Scales down the R-loss of a row that is drawn more often, which keeps the mean loss."""
        scale = np.sqrt(len(self.rows) / len(self._trial) / self._copies[rows, None], dtype="f4")
        return tuple(scale * term for term in self._r_loss_terms(rows))

    def _r_loss_terms(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns each arm's residual, in deviations of the outcome, and its contrast."""
        residual, contrast = nuisance.r_loss_terms(self._trial, rows)
        return (residual / self._unit).astype(np.float32), contrast.astype(np.float32)

    def initialize(self, start: UpliftPolicy | None) -> None:
        """Fits the linear paths, or only their change from those of `start`."""
        model, stack, arms = self._model, self._stack, len(self._trial.labels)
        if start is not None:
            start = start.for_fine_tuning()
            model.towers.set_weights(start.towers.get_weights())
            stack.linear.assign(start.stack.linear)
        rows = self._rows(_MOST_CELLS // (len(stack.groups) + 4 * arms))
        encoded, fold = self._encoded.take(rows), self._fold[rows]
        basis = in_passes(lambda part: stack.basis(model.features(part)))(encoded)
        design = ridge.Design(basis, stack.groups, encoded.codes, model.levels)
        residual, contrast = self._r_loss_terms(rows)

        risk = self._fit_risk(design, rows)
        linear = stack.linear.numpy()
        power = _VARIANCE_POWER[self._trial.is_binary]
        # What multiplies each linear path, and the variance of a row's noise under that path.
        paths = [(1.0, 1.0), (risk, risk**power)] if risk.any() else [(1.0, 1.0)]
        for (path, (factor, variance)), arm in itertools.product(enumerate(paths), range(arms - 1)):
            slope = contrast[:, arm] * factor
            target = np.divide(residual[:, arm], slope, out=0 * slope, where=slope != 0)
            for member, known in enumerate(linear[: FOLDS + 1, path, arm]):
                if (weights := _trains(member, fold) * slope**2 / variance).any():
                    known += ridge.fit(design, target - design.predict(known), weights)
        linear[FOLDS + 1 :] = linear[FOLDS]
        stack.linear.assign(linear)

        # The penalties of the reported members must not depend on the test rows either.
        known = np.flatnonzero(fold != TEST)
        residual, contrast, design = residual[known], contrast[known], design.take(known)
        additive = np.column_stack(list(map(design.predict, linear[:FOLDS, 0].mean(axis=0))))
        squares = ((residual - contrast * additive) ** 2).sum(axis=0)
        stack.noise.assign(np.sqrt(squares / np.count_nonzero(contrast, axis=0)) + 1e-6)
        stack.information.assign(np.mean(contrast**2, axis=0))
        if start is None:
            mean_gains = _mean_gain(residual, contrast)
            model.towers.last_bias.assign(np.tile(mean_gains[:, None], (MEMBERS, 1, 1)))

    def validation(self) -> Validation:
        """Scores the paths on rows that they left out, at the weights that they would then get."""
        rows = self._prepared.validation
        residual, contrast = self._r_loss_terms(rows)
        fold, left = self._fold[rows], residual - contrast * _mean_gain(residual, contrast)
        unexplained = (left**2).sum(axis=1)

        def measure() -> np.ndarray:
            slopes = _slopes(self._out_of_fold(rows), contrast, fold)
            fitted = (slopes * _weights(slopes, left, contrast)).sum(axis=1)
            gained = unexplained - ((left - fitted) ** 2).sum(axis=1)
            return in_parts(100 * gained / (unexplained.mean() or 1.0))

        return Validation("% of residual variance explained", measure, higher_is_better=True)

    def calibrate(self) -> None:
        self._weigh_paths()
        super().calibrate()
        model = self._model
        self._remember_estimates()
        if model.terms.budget_per_row is not None:
            # The rule must fit the gains that it will be applied to, as `decide` does.
            view = model.before_refit()
            estimate = in_passes(view.shown if model.has_own_terms else view.target)
            self._stack.rule_before_refit.assign(self._fit_to_terms(estimate(self._held_out)))

    def _expected(self, control: np.ndarray) -> np.ndarray:
        assert self._trial.expected is not None
        return np.asarray(self._trial.expected[self._prepared.validation])

    def _weigh_paths(self) -> None:
        """Weighs each arm's paths by how well they predicted rows that they had not seen.

        The weights need not add up to 1. Where the paths found only noise, they are small, every
        row has about the arm's mean gain, and so everyone gets the best single arm.
        """
        stack, arms = self._stack, len(self._trial.labels)
        rows = self._rows(_MOST_CELLS // (len(PATHS) * arms))
        residual, contrast = self._r_loss_terms(rows)
        known = self._fold[rows] != TEST
        slopes = _slopes(self._out_of_fold(rows[known]), contrast[known], self._fold[rows[known]])
        left = residual[known] - contrast[known] * _mean_gain(residual[known], contrast[known])
        weights = _weights(slopes, left, contrast[known])
        stack.path_weights.assign(weights)

        intercepts = []
        everyone = np.ones_like(known)
        for paths, seen in ((self._reported_paths, known), (self._served_paths, everyone)):
            overall = _mean_gain(residual[seen], contrast[seen])
            few = np.flatnonzero(seen)[:: 1 + seen.sum() // _CENTRING_ROWS]
            encoded = self._encoded.take(rows[few])
            mixed = (self._compiled(paths)(encoded) * weights).sum(axis=1)
            intercepts.append(overall - _mean_gain(contrast[few] * mixed, contrast[few]))
        stack.intercepts.assign(np.array(intercepts))

    def _remember_estimates(self) -> None:
        """Stores the estimates of some rows, so that `export` can fit another budget to them."""
        sample, shown = self._stack.sample, self._compiled(self._model.shown)(self._held_out)
        tickets = features.tickets(self._held_out).numpy()
        picks = np.linspace(0, len(tickets) - 1, sample.shape[0]).astype(int)
        sample.assign(np.column_stack([tickets, shown.control, shown.gains[:, 1:]])[picks])

    def _fit_risk(self, design: ridge.Design, rows: np.ndarray) -> np.ndarray:
        """Fits the outcome without treatment to the nuisance model's, unless it can be negative."""
        trial, known = self._trial, np.flatnonzero(self._fold[rows] != TEST)
        assert trial.expected is not None
        if trial.outcome.min() < 0:
            return np.zeros(len(rows))
        least = _LEAST_RISK * (trial.outcome[rows[known]].mean() or 1.0)
        expected = np.maximum(trial.expected[rows[known], 0], least) / self._unit
        log_risk = ridge.fit_log_linear(design.take(known), expected)
        self._stack.log_risk.assign(log_risk)
        self._stack.mean_risk.assign(expected.mean())
        bounded = design.predict(log_risk).clip(-LOG_RISK_RANGE, LOG_RISK_RANGE)
        return np.asarray(expected.mean() * np.exp(bounded))

    def _reported_paths(self, encoded: Encoded) -> Tensor:
        return self._mean_paths(encoded, np.arange(FOLDS))

    def _served_paths(self, encoded: Encoded) -> Tensor:
        return self._mean_paths(encoded, np.arange(FOLDS, MEMBERS))

    def _paths_of_fold(self, encoded: Encoded, fold: Tensor) -> Tensor:
        return self._mean_paths(encoded, fold[:1])

    def _mean_paths(self, encoded: Encoded, members: Tensor) -> Tensor:
        """Returns the paths' gains on average over these members, `[N, paths, K - 1]`."""
        _, paths = self._model.paths(encoded, members)
        return tf.transpose(tf.reduce_mean(paths, axis=0), [2, 0, 1])

    def _rows(self, most: int) -> np.ndarray:
        return np.sort(self._order[:most])

    def _out_of_fold(self, rows: np.ndarray) -> np.ndarray:
        """Returns the paths of the member that left out each row, `[N, paths, K - 1]`."""
        found = np.empty((len(rows), len(PATHS), len(self._trial.labels) - 1), np.float32)
        fold, paths = self._fold[rows], self._compiled(self._paths_of_fold)
        for member in np.unique(fold):
            own = fold == member
            found[own] = paths(self._encoded.take(rows[own]), fold[own])
        return found


def _arms_first(arm: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Shuffles the rows, but puts a training row of every arm first, so that any sample has one."""
    known = np.flatnonzero(fold != TEST)
    keys = np.random.default_rng(0).random(len(arm))
    keys[known[np.unique(arm[known], return_index=True)[1]]] = -1
    return np.argsort(keys)


def _trains(member: int, fold: np.ndarray) -> np.ndarray:
    return (member >= FOLDS) | ((fold != member) & (fold != TEST))


def _mean_gain(residual: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """Returns the one gain for all rows that has the least R-loss."""
    sums = [np.sum(contrast * part, axis=0, dtype=float) for part in (residual, contrast)]
    return np.asarray(sums[0] / np.maximum(sums[1], 1e-12))


def _slopes(paths: np.ndarray, contrast: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Returns what each path adds to the residual beyond a constant gain, `[N, paths, K - 1]`."""
    slopes = contrast[:, None] * paths
    # Each fold is centred, since a member's mean errs in the opposite direction to its fold's.
    for member in np.unique(fold):
        own = fold == member
        slopes[own] -= contrast[own, None] * _mean_gain(slopes[own], contrast[own, None])
    return np.asarray(slopes)


def _weights(slopes: np.ndarray, left: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """Returns the most probable weights of 0 or more, `[paths, K - 1]`, for explaining `left`."""
    found = []
    for arm, rows in enumerate(contrast.T != 0):
        own, target = slopes[rows, :, arm].astype(float), left[rows, arm]
        spreads = own.std(axis=0)
        varies = spreads > _FLAT * spreads.max()
        noise = optimize.nnls(own, target)[1] / np.sqrt(len(target)) + 1e-6
        prior = np.r_[np.eye(len(PATHS)), [varies]] / _WEIGHT_DEVIATION
        even = prior @ varies / max(varies.sum(), 1)
        found.append(optimize.nnls(np.r_[own / noise, prior], np.r_[target / noise, even])[0])
    return np.transpose(found)
