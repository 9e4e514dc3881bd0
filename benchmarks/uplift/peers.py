"""econml's X, DR and R learners and its causal forest, each tuned on the table that it is given.

They need no TensorFlow, so they may have an environment of their own.
"""

import warnings
from typing import Any, Self

import lightgbm
import numpy as np
import pandas as pd
from econml.dml import CausalForestDML, NonParamDML
from econml.dr import DRLearner
from econml.metalearners import XLearner
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import RidgeCV

from benchmarks.uplift.cases import Case

_PENALTIES = np.logspace(-1, 6, 22)


class Tuned(RegressorMixin, BaseEstimator):
    """Ridge regression or boosted trees, whichever does best on a quarter of the rows.

    The ridge's penalty is chosen by leave-one-out error, and the number of trees by early stopping.
    The winner is then fitted on all rows.
    """

    def __init__(self, leaves: tuple[int, ...] = (2, 5, 16)):
        self.leaves = leaves

    def fit(self, x: np.ndarray, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        y, weights = np.ravel(y), np.ones(len(y)) if sample_weight is None else sample_weight
        checks = np.arange(len(y)) % 4 == 0
        fitting, checking = ((x[rows], y[rows], weights[rows]) for rows in (~checks, checks))
        candidates = [RidgeCV(_PENALTIES).fit(*fitting)]
        for leaves in self.leaves:
            trees = lightgbm.LGBMRegressor(
                n_estimators=600,
                learning_rate=0.15 if leaves == 2 else 0.06,
                num_leaves=leaves,
                min_child_samples=int(np.clip(len(y) / 500, 10, 200)),
                colsample_bytree=0.7,
                n_jobs=1,
                verbose=-1,
            )
            stop = lightgbm.early_stopping(25, verbose=False)
            check = {"eval_set": [checking[:2]], "eval_sample_weight": [checking[2]]}
            trees.fit(*fitting, **check, callbacks=[stop])
            candidates.append(trees.set_params(n_estimators=trees.best_iteration_))
        self.best_ = max(candidates, key=lambda model: model.score(*checking)).fit(x, y, weights)
        return self

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.best_.predict(x)


class TunedPropensity(ClassifierMixin, BaseEstimator):
    def fit(self, x: np.ndarray, arm: np.ndarray) -> Self:
        self.classes_, self.model_ = np.arange(2), Tuned().fit(x, arm)
        return self

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        chance = np.clip(self.model_.predict(x), 0.03, 0.97)
        return np.column_stack([1 - chance, chance])

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.predict_proba(x).argmax(axis=1)


def effects(name: str, case: Case) -> np.ndarray:
    """Fits a peer on the whole table, and returns its estimated effect on each new row."""
    warnings.simplefilter("ignore")
    arm, outcome = case.table["treatment"].to_numpy(), case.table["outcome"].to_numpy(float)
    x, new = np.split(
        _matrix(pd.concat([case.table[case.new_rows.columns], case.new_rows])), [len(arm)]
    )
    propensity = DummyClassifier() if case.randomised else TunedPropensity()
    dml = {"model_y": Tuned(), "model_t": propensity, "discrete_treatment": True, "cv": 4}
    learner: Any
    if name == "X":
        learner = XLearner(models=Tuned(), cate_models=Tuned(), propensity_model=propensity)
    elif name == "DR":
        models = {"model_regression": Tuned(), "model_final": Tuned()}
        learner = DRLearner(**models, model_propensity=propensity, cv=4, random_state=0)
    elif name == "forest":
        learner = CausalForestDML(**dml, max_features=0.5, n_jobs=1, random_state=0)
        leaves = [max(3, len(arm) // share) for share in (2000, 400, 80)]
        learner.tune(outcome, arm, X=x, params={"min_samples_leaf": leaves})
    else:
        final = Tuned(leaves=()) if name == "ridge_R" else Tuned()
        learner = NonParamDML(**dml, model_final=final, random_state=0)
    return np.ravel(learner.fit(outcome, arm, X=x).effect(new))


def _matrix(features: pd.DataFrame) -> np.ndarray:
    """Standardises the numbers, after taming long tails, and makes a flag of each category."""
    numbers = features.select_dtypes("number")
    spread = (numbers.quantile(0.75) - numbers.quantile(0.25)).replace(0, 1)
    numbers = np.arcsinh((numbers - numbers.median()) / spread)
    scaled = (numbers - numbers.mean()) / numbers.std().replace(0, 1)
    return pd.get_dummies(features.assign(**scaled)).to_numpy(float)
