"""Fitting the linear paths, and the weights of the paths, on the R-loss (Nie and Wager, 2021).

Take the rows of the control and of one arm, and let p be a row's chance of the arm among the two.
The residual is the outcome less what it is expected to be on average over both, and the contrast
is 1 - p for a treated row and -p for a control. The gain is then the function that minimises
(residual - contrast * gain)^2, whoever was more likely to be treated.
"""

import itertools
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from scipy import optimize

from zoo.core.learning import Validation
from zoo.core.types import Tensor
from zoo.problems.uplift.instances import FOLDS, TEST, Trial
from zoo.problems.uplift.learning.calibration import in_passes
from zoo.problems.uplift.learning.network import EffectNetwork
from zoo.problems.uplift.learning.stacking.layer import LOG_RISK_RANGE, MEMBERS, PATHS, Stack
from zoo.problems.uplift.readers.columns import Encoded, split_by_kind
from zoo.problems.uplift.solution import Decided
from zoo.problems.uplift.solvers import ridge

# The rows that are fitted on, times the width of what is held for each.
_MOST_CELLS = 60_000_000
_CENTRING_ROWS = 100_000
_LEAST_RISK = 0.02
# The prior deviation of a path's weight around an equal share, and of the weights' sum around 1.
_WEIGHT_DEVIATION = 0.3
# A path that varies less than this, beside the liveliest, has no share.
_FLAT = 0.02
# The variance of an amount grows faster than its mean; that of a rare event, with it.
_VARIANCE_POWER = {True: 1.0, False: 1.4}


class Stacking:
    """Fits the `Stack` of one network to one trial, which has its nuisance predictions."""

    def __init__(self, model: EffectNetwork, stack: Stack, trial: Trial, encoded: Encoded):
        self._model, self._stack, self._trial, self._encoded = model, stack, trial, encoded
        self._unit, self._fold = model.experiment["outcome_deviation"], trial.folds()
        self._order = _arms_first(trial.arm, self._fold)
        self._own_paths = in_passes(lambda rows, fold: _by_row(model.paths(rows, fold[:1])[1][0]))
        self._mean_paths = [
            in_passes(lambda rows, m=members: _by_row(tf.reduce_mean(model.paths(rows, m)[1], 0)))
            for members in np.split(np.arange(MEMBERS), [FOLDS])
        ]

    def targets(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns each arm's residual, in deviations of the outcome, and contrast; `[N, K - 1]`.

        Both are 0 for a row of another arm.
        """
        trial = self._trial
        assert trial.expected is not None
        arm, expected, chances = trial.arm[rows], trial.expected[rows], trial.chances(rows)
        chance = chances / (chances + chances[:, :1])
        given = arm[:, None] == np.arange(len(trial.labels))
        # Where only the chance of the given arm is known, rows are weighted to the arms' shares.
        balance = np.sqrt(chances[given] / trial.propensity[rows])[:, None]
        counts = balance * (given | given[:, :1])
        mixed = chance * expected + (1 - chance) * expected[:, :1]
        residual, contrast = counts * (trial.outcome[rows, None] - mixed), counts * (given - chance)
        return (residual[:, 1:] / self._unit).astype(np.float32), contrast[:, 1:].astype(np.float32)

    def initialize(self, start: EffectNetwork | None) -> None:
        """Fits the linear paths. If `start` has them too, only their change is fitted."""
        model, stack, arms = self._model, self._stack, len(self._trial.labels)
        rows = self._rows(_MOST_CELLS // (len(stack.groups) + 4 * arms))
        encoded, fold = self._encoded.take(rows), self._fold[rows]
        basis = in_passes(lambda part: stack.basis(model.features(part)))(encoded)
        levels = [len(column.vocabulary) for column in split_by_kind(model.columns)[1]]
        design = ridge.Design(basis, stack.groups, encoded.codes, levels)
        residual, contrast = self.targets(rows)

        risk = self._fit_risk(design, rows)
        linear = (start.stack if start and start.stack else stack).linear.numpy()
        power = _VARIANCE_POWER[self._trial.is_binary]
        paths = [(1.0, 1.0), *([(risk, risk**power)] if risk.any() else [])]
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
        self._start_towers(start, _mean_gain(residual, contrast))

    def validation(self, rows: np.ndarray, in_parts: Callable[..., np.ndarray]) -> Validation:
        """Scores the paths on rows that they left out, at the weights that they would then get."""
        residual, contrast = self.targets(rows)
        fold, left = self._fold[rows], residual - contrast * _mean_gain(residual, contrast)
        unexplained = (left**2).sum(axis=1)

        def measure() -> np.ndarray:
            slopes = _slopes(self._out_of_fold(rows), contrast, fold)
            fitted = (slopes * _weights(slopes, left, contrast)).sum(axis=1)
            gained = unexplained - ((left - fitted) ** 2).sum(axis=1)
            return in_parts(100 * gained / (unexplained.mean() or 1.0))

        return Validation("% of residual variance explained", measure, higher_is_better=True)

    def weigh_paths(self) -> None:
        """Weighs each arm's paths by how well they predicted rows that they had not seen.

        The weights need not add up to 1. Where the paths found only noise, they are small, every
        row has about the arm's mean gain, and so everyone gets the best single arm.
        """
        stack, arms = self._stack, len(self._trial.labels)
        rows = self._rows(_MOST_CELLS // (len(PATHS) * arms))
        residual, contrast = self.targets(rows)
        known = self._fold[rows] != TEST
        slopes = _slopes(self._out_of_fold(rows[known]), contrast[known], self._fold[rows[known]])
        left = residual[known] - contrast[known] * _mean_gain(residual[known], contrast[known])
        weights = _weights(slopes, left, contrast[known])
        stack.path_weights.assign(weights)

        intercepts = []
        for mean_paths, seen in zip(self._mean_paths, (known, known | True), strict=True):
            overall = _mean_gain(residual[seen], contrast[seen])
            few = np.flatnonzero(seen)[:: 1 + seen.sum() // _CENTRING_ROWS]
            mixed = (mean_paths(self._encoded.take(rows[few])) * weights).sum(axis=1)
            intercepts.append(overall - _mean_gain(contrast[few] * mixed, contrast[few]))
        stack.intercepts.assign(np.array(intercepts))

    def remember(self, shown: Decided, tickets: np.ndarray) -> None:
        """Stores the estimates of some rows, so that `export` can fit another budget to them."""
        sample = self._stack.sample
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

    def _start_towers(self, start: EffectNetwork | None, mean_gains: np.ndarray) -> None:
        towers = self._model.towers
        if start is None:
            towers.last_bias.assign(np.tile(mean_gains[:, None], (MEMBERS, 1, 1)))
            return
        # A network without a stack has a tower for the control, and no members for all rows.
        for own, theirs in zip(towers.weights, start.towers.weights, strict=True):
            own.assign(np.resize(theirs.numpy()[:, -len(mean_gains) :], own.shape))

    def _rows(self, most: int) -> np.ndarray:
        return np.sort(self._order[:most])

    def _out_of_fold(self, rows: np.ndarray) -> np.ndarray:
        """Returns the paths of the member that left out each row, `[N, paths, K - 1]`."""
        found = np.empty((len(rows), len(PATHS), len(self._trial.labels) - 1), np.float32)
        fold = self._fold[rows]
        for member in np.unique(fold):
            own = fold == member
            found[own] = self._own_paths(self._encoded.take(rows[own]), fold[own])
        return found


def _arms_first(arm: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Shuffles the rows, but puts a training row of every arm first, so that any sample has one."""
    known = np.flatnonzero(fold != TEST)
    keys = np.random.default_rng(0).random(len(arm))
    keys[known[np.unique(arm[known], return_index=True)[1]]] = -1
    return np.argsort(keys)


def _trains(member: int, fold: np.ndarray) -> np.ndarray:
    return (member >= FOLDS) | ((fold != member) & (fold != TEST))


def _by_row(paths: Tensor) -> Tensor:
    return tf.transpose(paths, [2, 0, 1])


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
