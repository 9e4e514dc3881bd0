"""Cross-fitted models of the outcome and of the propensity, which the field calls nuisance models.

Each row is predicted by models that did not see it, and no model sees a test row. Training uses
the predictions to take noise and confounding out of the outcome, and the report uses them for its
doubly robust estimates.
"""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures

import numpy as np

from zoo.core.types import Json
from zoo.problems.uplift.instances import FOLDS, TEST, Caution, Trial
from zoo.problems.uplift.readers.columns import Column, Encoded, split_by_kind
from zoo.problems.uplift.solvers import boosting, ridge

LEAST_PROPENSITY = 0.01

_MOST_ROWS, _MOST_CELLS, _CHUNK_ROWS = 300_000, 30_000_000, 100_000

# Maps a fold, and rows that its models did not see, to one column per arm.
_Predict = Callable[[int, Encoded], np.ndarray]


def with_nuisance(
    trial: Trial, encoded: Encoded, columns: Sequence[Column], estimate_propensity: bool
) -> Trial:
    """Returns the trial with its `expected` outcomes and, if asked, estimated propensities."""
    models = _CrossFit(trial, encoded, columns)
    trial = dataclasses.replace(trial, expected=models.everywhere(models.outcome_model()))
    if not estimate_propensity:
        return trial
    chances = np.maximum(models.everywhere(models.propensity_model()), LEAST_PROPENSITY)
    note = "Propensities are estimated, so gains hold only if the features explain who got what."
    return dataclasses.replace(
        trial,
        propensity=chances[np.arange(len(trial)), trial.arm].astype(float),
        estimated_chances=chances,
        notes=[*trial.notes, Caution(note)],
    )


def rough_predictions(
    trial: Trial, encoded: Encoded, columns: Sequence[Column]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a linear guess at each row's untreated outcome, and its chance of each arm."""
    models = _CrossFit(trial, encoded, columns)
    outcomes = models.everywhere(models.linear_outcome_model())
    return outcomes[:, 0], models.everywhere(models.propensity_model())


def r_loss_terms(trial: Trial, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each arm's residual and contrast, `[N, K - 1]`, for the R-loss (Nie and Wager, 2021).

    Take the rows of the control and of one arm, and let p be a row's chance of the arm among the
    two. The residual is the outcome less what it is expected to be on average over both, and the
    contrast is 1 - p for a treated row and -p for a control. Both are 0 for a row of another arm.
    The gain is then the function that minimises (residual - contrast * gain)^2, whoever was more
    likely to be treated.
    """
    assert trial.expected is not None
    arm, expected, chances = trial.arm[rows], trial.expected[rows], trial.chances(rows)
    chance = chances / (chances + chances[:, :1])
    given = arm[:, None] == np.arange(len(trial.labels))
    # Where only the chance of the given arm is known, rows are weighted to the arms' shares.
    balance = np.sqrt(chances[given] / trial.propensity[rows])[:, None]
    counts = balance * (given | given[:, :1])
    mixed = chance * expected + (1 - chance) * expected[:, :1]
    residual, contrast = counts * (trial.outcome[rows, None] - mixed), counts * (given - chance)
    return residual[:, 1:], contrast[:, 1:]


def linear_design(encoded: Encoded, columns: Sequence[Column]) -> ridge.Design:
    numeric, categorical = split_by_kind(columns)
    scaled = [c.scaled(values) for c, values in zip(numeric, encoded.numbers.T, strict=True)]
    dense = np.column_stack([np.ones(len(encoded.numbers)), *map(np.nan_to_num, scaled)])
    groups = np.array([ridge.FREE, *[0] * len(numeric)])
    return ridge.Design(dense, groups, encoded.codes, [len(c.vocabulary) for c in categorical])


class _CrossFit:
    def __init__(self, trial: Trial, encoded: Encoded, columns: Sequence[Column]):
        self._everyone, self._columns, self._arms = encoded, columns, len(trial.labels)
        fold = trial.folds()
        self._folds = np.where(fold == TEST, np.arange(len(fold)) % FOLDS, fold)
        known = np.random.default_rng(0).permutation(np.flatnonzero(fold != TEST))
        rows = np.sort(known[: min(_MOST_ROWS, _MOST_CELLS // len(columns))])
        self._encoded, self._fold, self._arm = encoded.take(rows), fold[rows], trial.arm[rows]
        self._outcome = trial.outcome[rows]

    def everywhere(self, predict: _Predict) -> np.ndarray:
        """Predicts every row of the table, `[N, K]`."""
        return self._out_of_fold(predict, self._everyone, self._folds).astype(np.float32)

    def outcome_model(self) -> _Predict:
        """Blends boosted trees with a ridge regression that other trees correct."""
        linear = self.linear_outcome_model()
        start = self._own(linear)
        matrix = np.column_stack([boosting.matrix(self._encoded), self._arm])
        mean = self._outcome.mean()
        corrections, trees = (
            self._trees(matrix, self._outcome - offset, {}) for offset in (start, mean)
        )
        corrected, plain = start + corrections.held_out, mean + trees.held_out
        apart = corrected - plain
        share = np.clip(apart @ (self._outcome - plain) / (apart @ apart + 1e-12), 0, 1)

        def predict(fold: int, encoded: Encoded) -> np.ndarray:
            found = share * linear(fold, encoded) + (1 - share) * mean
            rows = np.pad(boosting.matrix(encoded), [(0, 0), (0, 1)])
            for arm in range(self._arms):
                rows[:, -1] = arm
                for weight, boosted in ((share, corrections), (1 - share, trees)):
                    found[:, arm] += weight * boosted.predict(fold, rows) if weight else 0
            return np.asarray(found)

        return predict

    def propensity_model(self) -> _Predict:
        """Boosts small trees that also see a linear model's guess, which they could not form."""
        design = self._design(self._encoded)
        fits = [
            [ridge.fit(design, 1.0 * (self._arm == arm), trains) for arm in range(self._arms)]
            for trains in self._training_masks()
        ]

        def linear(fold: int, encoded: Encoded) -> np.ndarray:
            return np.column_stack(list(map(self._design(encoded).predict, fits[fold])))

        guesses = self._out_of_fold(linear, self._encoded, self._fold)
        settings = {"objective": "multiclass", "num_class": self._arms, "num_leaves": 4}
        trees = self._trees(
            np.hstack([boosting.matrix(self._encoded), guesses]), self._arm, settings
        )
        return lambda fold, encoded: trees.predict(
            fold, np.hstack([boosting.matrix(encoded), linear(fold, encoded)])
        )

    def linear_outcome_model(self) -> _Predict:
        """Fits slopes that all arms share, and then each arm's departures from them."""
        design, given = self._design(self._encoded), np.eye(self._arms)[self._arm]
        pooled = design._replace(
            dense=np.hstack([given[:, 1:], design.dense]),
            groups=np.r_[[ridge.FREE] * (self._arms - 1), design.groups],
        )
        fits = []
        for trains in self._training_masks():
            common = ridge.fit(pooled, self._outcome, trains)[self._arms - 1 :]
            left = self._outcome - design.predict(common)
            # With few groups, an arm may have all of its rows in one fold.
            masks = [trains * own if trains @ own else trains for own in given.T]
            fits.append([common + ridge.fit(design, left, mask) for mask in masks])
        return lambda fold, encoded: np.column_stack(
            list(map(self._design(encoded).predict, fits[fold]))
        )

    def _design(self, encoded: Encoded) -> ridge.Design:
        return linear_design(encoded, self._columns)

    def _trees(
        self, matrix: np.ndarray, target: np.ndarray, settings: Json
    ) -> boosting.CrossFitted:
        categorical = boosting.categorical_places(self._encoded)
        # Every row goes through every tree for every arm, so a huge table gets fewer trees.
        haste = float(np.clip(len(self._folds) / 1e6, 1, 4))
        return boosting.CrossFitted(matrix, categorical, target, self._fold, settings, haste)

    def _training_masks(self) -> Iterator[np.ndarray]:
        return (1.0 * (self._fold != fold) for fold in range(FOLDS))

    def _own(self, predict: _Predict) -> np.ndarray:
        """Predicts the fitting rows under the arms that they got."""
        found = self._out_of_fold(predict, self._encoded, self._fold)
        return found[np.arange(len(found)), self._arm]

    def _out_of_fold(self, predict: _Predict, encoded: Encoded, folds: np.ndarray) -> np.ndarray:
        found = np.empty((len(folds), self._arms))

        def fill(fold: int) -> None:
            rows = np.flatnonzero(folds == fold)
            for start in range(0, len(rows), _CHUNK_ROWS):
                part = rows[start : start + _CHUNK_ROWS]
                found[part] = predict(fold, encoded.take(part))

        # On millions of rows the trees take minutes, and they leave Python's lock free.
        with futures.ThreadPoolExecutor(os.cpu_count()) as threads:
            list(threads.map(fill, range(FOLDS)))
        return found
