"""Fitting the linear paths, and the weights of the paths, on the R-loss (Nie and Wager, 2021).

Take the rows of the control and of one arm, and let p be a row's chance of the arm among the two.
The residual is the outcome less what it is expected to be on average over both, and the contrast
is 1 - p for a treated row and -p for a control. The gain is then the function that minimises
(residual - contrast * gain)^2, whoever was more likely to be treated.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from scipy import optimize

from zoo.core.learning import Validation
from zoo.core.types import Tensor
from zoo.problems.uplift.instances import FOLDS, TEST, Trial
from zoo.problems.uplift.learning.calibration import in_passes
from zoo.problems.uplift.learning.network import EffectNetwork
from zoo.problems.uplift.learning.stacking.layer import MEMBERS, PATHS, Stack
from zoo.problems.uplift.readers.columns import Encoded, split_by_kind
from zoo.problems.uplift.solution import Decided
from zoo.problems.uplift.solvers import ridge

# The rows that are fitted on, times the width of what is held for each.
_MOST_CELLS = 60_000_000
_CENTRING_ROWS = 100_000
# The prior deviation of a path's weight, around an equal share.
_WEIGHT_DEVIATION = 0.4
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
        """Returns each tower's residual and contrast, `[N, K]`, in deviations of the outcome.

        Both are 0 for a row of another arm. The control's tower learns the expected outcome.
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
        residual[:, 0], contrast[:, 0] = expected[:, 0], 1
        return (residual / self._unit).astype(np.float32), contrast.astype(np.float32)

    def initialize(self, start: EffectNetwork | None) -> None:
        """Fits the linear paths. If `start` has them too, only their change is fitted."""
        model, stack, arms = self._model, self._stack, len(self._trial.labels)
        rows = self._rows(_MOST_CELLS // (len(stack.groups) + 4 * arms))
        encoded, fold = self._encoded.take(rows), self._fold[rows]
        basis = in_passes(lambda part: stack.basis(model.features(part)))(encoded)
        levels = [len(column.vocabulary) for column in split_by_kind(model.columns)[1]]
        design = ridge.Design(basis, stack.groups, encoded.codes, levels)
        residual, contrast = self.targets(rows)
        counts = np.count_nonzero(contrast, axis=0)
        noise = np.sqrt((residual**2).sum(axis=0) / counts)
        stack.noise.assign(np.r_[noise[1:].mean(), noise[1:]])
        stack.information.assign(np.mean(contrast**2, axis=0))

        if start is not None and start.stack is not None:
            for name in ("linear", "log_risk", "mean_risk"):
                getattr(stack, name).assign(getattr(start.stack, name))
        elif self._trial.outcome.min() >= 0:
            expected = np.maximum(residual[:, 0], 0.02 * self._trial.outcome.mean() / self._unit)
            known = np.flatnonzero(fold != TEST)
            stack.log_risk.assign(ridge.fit_log_linear(design.take(known), expected[known]))
            stack.mean_risk.assign(expected[known].mean())
        risk = stack.mean_risk.numpy() * np.exp(design.predict(stack.log_risk.numpy()).clip(-6, 6))

        linear = stack.linear.numpy()
        power = _VARIANCE_POWER[self._trial.is_binary]
        paths = [(1.0, 1.0), *([(risk, risk**power)] if risk.any() else [])]
        for path, (factor, variance) in enumerate(paths):
            for arm in range(1, arms):
                slope = contrast[:, arm] * factor
                target = np.divide(residual[:, arm], slope, out=0 * slope, where=slope != 0)
                for member in range(FOLDS + 1):
                    known = linear[member, path, arm - 1]
                    weights = _trains(member, fold) * slope**2 / variance
                    if weights.any():
                        known += ridge.fit(design, target - design.predict(known), weights)
        linear[FOLDS + 1 :] = linear[FOLDS]
        stack.linear.assign(linear)
        self._start_towers(start, rows, risk)

    def validation(self, rows: np.ndarray, in_parts: Callable[..., np.ndarray]) -> Validation:
        """Scores the towers alone, since nothing else changes while they train."""
        residual, contrast = (part[:, 1:] for part in self.targets(rows))
        unexplained = (residual**2).sum(axis=1)

        def measure() -> np.ndarray:
            error = ((residual - contrast * self._out_of_fold(rows)[:, -1]) ** 2).sum(axis=1)
            return in_parts(100 * (unexplained - error) / (unexplained.mean() or 1.0))

        return Validation("% of residual variance explained", measure, higher_is_better=True)

    def weigh_paths(self) -> None:
        """Weighs each arm's paths by how well they predicted rows that they had not seen.

        The weights need not add up to 1. Where the paths found only noise, they are small, every
        row has about the arm's mean gain, and so everyone gets the best single arm.
        """
        stack, arms = self._stack, len(self._trial.labels)
        rows = self._rows(_MOST_CELLS // (len(PATHS) * arms))
        residual, contrast = (part[:, 1:] for part in self.targets(rows))
        known = self._fold[rows] != TEST
        paths, fold = self._out_of_fold(rows[known]), self._fold[rows[known]]
        weights = [
            _weigh(paths[..., arm], residual[known, arm], contrast[known, arm], fold)
            for arm in range(arms - 1)
        ]
        stack.path_weights.assign(np.transpose(weights))

        intercepts = []
        for mean_paths, seen in zip(self._mean_paths, (known, known | True), strict=True):
            overall = _mean_gain(residual[seen], contrast[seen])
            few = np.flatnonzero(seen)[:: 1 + seen.sum() // _CENTRING_ROWS]
            mixed = (mean_paths(self._encoded.take(rows[few])) * np.transpose(weights)).sum(axis=1)
            intercepts.append(overall - _mean_gain(contrast[few] * mixed, contrast[few]))
        stack.intercepts.assign(np.array(intercepts))

    def remember(self, shown: Decided, tickets: np.ndarray) -> None:
        """Stores the estimates of some rows, so that `export` can fit another budget to them."""
        sample = self._stack.sample
        picks = np.linspace(0, len(tickets) - 1, sample.shape[0]).astype(int)
        sample.assign(np.column_stack([tickets, shown.control, shown.gains[:, 1:]])[picks])

    def _start_towers(
        self, start: EffectNetwork | None, rows: np.ndarray, risk: np.ndarray
    ) -> None:
        towers = self._model.towers
        if start is None or start.stack is None:
            known = self._fold[rows] != TEST
            residual, contrast = self.targets(rows[known])
            residual[:, 0] -= risk[known]
            means = _mean_gain(residual, contrast)
            towers.last_bias.assign(np.tile(means[:, None], (MEMBERS, 1, 1)))
        if start is not None:
            # A network without a stack has no members for all rows, and another control tower.
            first = int(start.stack is None)
            for own, theirs in zip(towers.weights, start.towers.weights, strict=True):
                values = own.numpy()
                values[:, first:] = np.resize(theirs.numpy(), values.shape)[:, first:]
                own.assign(values)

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


def _weigh(
    paths: np.ndarray, residual: np.ndarray, contrast: np.ndarray, fold: np.ndarray
) -> np.ndarray:
    """Returns the most probable weights of 0 or more for one arm's paths `[N, paths]`."""
    slopes = contrast[:, None] * paths.astype(float)
    # Each fold is centred, since a member's mean errs in the opposite direction to its fold's.
    for member in np.unique(fold):
        own = fold == member
        slopes[own] -= contrast[own, None] * _mean_gain(slopes[own], contrast[own, None])
    is_used = np.abs(paths).max(axis=0) > 0
    noise = np.sqrt(np.mean(residual[contrast != 0] ** 2)) + 1e-9
    prior = np.eye(len(PATHS)) / _WEIGHT_DEVIATION
    even = prior @ is_used / max(is_used.sum(), 1)
    return np.asarray(optimize.nnls(np.r_[slopes / noise, prior], np.r_[residual / noise, even])[0])
