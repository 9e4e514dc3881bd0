"""Boosted trees, for the T-learner and for the nuisance models."""

import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo.core.types import Json
from zoo.errors import ZooError
from zoo.problems.uplift.instances import FOLDS, Trial
from zoo.problems.uplift.readers.columns import Encoded

_MOST_ROWS = 300_000
_SETTINGS = {
    "learning_rate": 0.05,
    "num_leaves": 8,
    "verbose": -1,
    "deterministic": True,
    "force_col_wise": True,
    # OpenMP's threads spin while they wait, which is very slow on a busy machine.
    "num_threads": 1,
}
_CROSS_FIT_SETTINGS = {"max_bin": 63, "lambda_l2": 5, "feature_fraction": 0.7}


class TLearner:
    """A T-learner, with one outcome model per arm."""

    def __init__(self, models: Sequence[str]):
        self.models = list(models)
        self._boosters = [_lightgbm().Booster(model_str=model) for model in models]

    @classmethod
    def fit(cls, encoded: Encoded, trial: Trial, rows: np.ndarray) -> "TLearner":
        models = []
        for arm in range(len(trial.labels)):
            own = rows[trial.arm[rows] == arm]
            models.append(_boost(encoded, trial.outcome, own).model_to_string())
        return cls(models)

    def outcomes(self, encoded: Encoded) -> np.ndarray:
        """Returns the predicted outcome of each row under each arm, `[N, K]`."""
        if not len(encoded.numbers):
            return np.zeros((0, len(self._boosters)))
        rows = matrix(encoded)
        return np.column_stack([b.predict(rows, num_threads=1) for b in self._boosters])


class CrossFitted:
    """One booster per fold, fitted on the other folds. They stop together, when the loss does.

    With a `haste` above 1, there are so many times fewer trees, and each takes a larger step.
    """

    def __init__(
        self,
        rows: np.ndarray,
        categorical: list[int],
        target: np.ndarray,
        fold: np.ndarray,
        settings: Json,
        haste: float = 1.0,
    ):
        lightgbm = _lightgbm()
        leaf = int(np.clip(len(rows) / 400, 10, 200))
        sized = {"min_data_in_leaf": leaf, "learning_rate": 0.1 * haste}
        splits = [(np.flatnonzero(fold != n), np.flatnonzero(fold == n)) for n in range(FOLDS)]
        self._boosters = lightgbm.cv(
            _SETTINGS | _CROSS_FIT_SETTINGS | sized | settings,
            lightgbm.Dataset(rows, target, categorical_feature=categorical),
            int(500 / haste),
            folds=splits,
            callbacks=[lightgbm.early_stopping(15, verbose=False)],
            return_cvbooster=True,
        )["cvbooster"]
        parts = [self.predict(n, rows[own]) for n, (_, own) in enumerate(splits)]
        self.held_out = np.concatenate(parts)[np.argsort(np.argsort(fold, kind="stable"))]

    def predict(self, fold: int, rows: np.ndarray) -> np.ndarray:
        """Predicts by the booster that left out this fold."""
        booster, rounds = self._boosters.boosters[fold], self._boosters.best_iteration
        return np.asarray(booster.predict(rows, num_iteration=rounds, num_threads=1))


def matrix(encoded: Encoded) -> np.ndarray:
    codes = np.where(encoded.codes < 0, np.nan, encoded.codes).astype(np.float32)
    return np.hstack([encoded.numbers, codes])


def categorical_places(encoded: Encoded) -> list[int]:
    return [encoded.numbers.shape[1] + n for n in range(encoded.codes.shape[1])]


def _boost(encoded: Encoded, target: np.ndarray, rows: np.ndarray) -> Any:
    """Fits boosted trees with early stopping on a fifth of the rows, so they do not overfit."""
    lightgbm = _lightgbm()
    rows = np.random.default_rng(0).permutation(rows)[:_MOST_ROWS]
    categorical = categorical_places(encoded)
    settings = _SETTINGS | {"min_data_in_leaf": int(np.clip(len(rows) / 50, 10, 200))}
    checking, fitting = (
        lightgbm.Dataset(matrix(encoded.take(part)), target[part], categorical_feature=categorical)
        for part in np.split(rows, [len(rows) // 5])
    )
    stop = lightgbm.early_stopping(20, verbose=False)
    return lightgbm.train(settings, fitting, 300, valid_sets=[checking], callbacks=[stop])


def _lightgbm() -> types.ModuleType:
    try:
        import lightgbm
    except OSError as error:
        raise ZooError(
            f"LightGBM needs OpenMP: install libgomp1 (Linux) or libomp (macOS). {error}"
        ) from None
    return lightgbm
