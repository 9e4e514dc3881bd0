"""Boosted trees, for the T-learner and for estimating propensities."""

import dataclasses
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo.core.types import Json
from zoo.errors import ZooError
from zoo.problems.uplift.instances import FOLDS, Trial
from zoo.problems.uplift.readers.columns import Encoded

LEAST_PROPENSITY = 0.01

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


class TLearner:
    """A T-learner, with one outcome model per arm. The doubly robust scores also use these."""

    def __init__(self, models: Sequence[str]):
        self.models = list(models)
        self._boosters = [_lightgbm().Booster(model_str=model) for model in models]

    @classmethod
    def fit(cls, encoded: Encoded, trial: Trial, rows: np.ndarray) -> "TLearner":
        models = []
        for arm in range(len(trial.labels)):
            own = rows[trial.arm[rows] == arm]
            models.append(_boost(encoded, trial.outcome, own, {}).model_to_string())
        return cls(models)

    def outcomes(self, encoded: Encoded) -> np.ndarray:
        """Returns the predicted outcome of each row under each arm, `[N, K]`."""
        if not len(encoded.numbers):
            return np.zeros((0, len(self._boosters)))
        matrix = _matrix(encoded)
        return np.column_stack([b.predict(matrix, num_threads=1) for b in self._boosters])


def with_estimated_propensities(trial: Trial, encoded: Encoded) -> Trial:
    """Returns the trial with propensities estimated by models that did not see the row."""
    fold = (np.arange(len(trial)) if trial.group is None else trial.group) % FOLDS
    settings = {"objective": "multiclass", "num_class": len(trial.labels)}
    estimates = np.empty(len(trial))
    for held_out in range(FOLDS):
        rows = np.flatnonzero(fold == held_out)
        booster = _boost(encoded, trial.arm, np.flatnonzero(fold != held_out), settings)
        predicted = booster.predict(_matrix(encoded.take(rows)), num_threads=1)
        estimates[rows] = predicted[np.arange(len(rows)), trial.arm[rows]]
    notes = ["Propensities are estimated, so gains hold only if the features explain who got what."]
    if (certain := np.mean(estimates > 1 - LEAST_PROPENSITY)) > 0.01:
        notes.append(f"{certain:.0%} of the rows could hardly have got another arm.")
    propensity = np.maximum(estimates, LEAST_PROPENSITY)
    return dataclasses.replace(trial, propensity=propensity, notes=[*trial.notes, *notes])


def _boost(encoded: Encoded, target: np.ndarray, rows: np.ndarray, settings: Json) -> Any:
    """Fits boosted trees with early stopping on a fifth of the rows, so they do not overfit."""
    lightgbm = _lightgbm()
    rows = np.random.default_rng(0).permutation(rows)[:_MOST_ROWS]
    categorical = [encoded.numbers.shape[1] + n for n in range(encoded.codes.shape[1])]
    settings = _SETTINGS | settings | {"min_data_in_leaf": int(np.clip(len(rows) / 50, 10, 200))}
    checking, fitting = (
        lightgbm.Dataset(_matrix(encoded.take(part)), target[part], categorical_feature=categorical)
        for part in np.split(rows, [len(rows) // 5])
    )
    stop = lightgbm.early_stopping(20, verbose=False)
    return lightgbm.train(settings, fitting, 300, valid_sets=[checking], callbacks=[stop])


def _matrix(encoded: Encoded) -> np.ndarray:
    codes = np.where(encoded.codes < 0, np.nan, encoded.codes).astype(np.float32)
    return np.hstack([encoded.numbers, codes])


def _lightgbm() -> types.ModuleType:
    try:
        import lightgbm
    except OSError as error:
        raise ZooError(
            f"LightGBM needs OpenMP: install libgomp1 (Linux) or libomp (macOS). {error}"
        ) from None
    return lightgbm
