"""The layer that adds two linear paths to the towers, and weighs the three."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from zoo.core.network import NamedWeightsLayer
from zoo.core.types import Tensor
from zoo.problems.uplift.instances import FOLDS
from zoo.problems.uplift.learning.features import Features
from zoo.problems.uplift.solvers import ridge
from zoo.problems.uplift.solvers.allocation import Rule

PATHS = ("additive", "multiplicative", "towers")
MEMBERS = FOLDS + 2
"""One member for each fold that is left out, then those that learn from all rows."""

_KNOTS = (-0.8, 0.0, 0.8)
_MOST_BENT_FEATURES = 100
LOG_RISK_RANGE = 6.0
_SAMPLE_ROWS = 20_000


class Stack(NamedWeightsLayer):
    """Computes each arm's gain in three ways, in standard deviations of the outcome.

    The additive path is a sum of a bent line in each number and an embedding of each category.
    The multiplicative path is such a sum times the row's outcome without treatment, its risk,
    since an offer often changes a rate by a percentage. The third path is the towers, on top of
    the additive path's embeddings. `fitting.py` sets these weights in closed form.
    """

    def __init__(
        self, features: Features, levels: Sequence[int], arms: int, rows: int, **kwargs: Any
    ):
        super().__init__(**kwargs)
        self._plain, self._starts = features.dense, np.cumsum([0, *levels], dtype=np.int32)
        self._bent = features.graded if features.graded <= _MOST_BENT_FEATURES else 0
        self.groups = np.repeat([ridge.FREE, 0, 1], [1, self._plain, len(_KNOTS) * self._bent])
        size = len(self.groups) + sum(levels)

        def weight(name: str, *shape: int, value: Any = 0, dtype: Any = None) -> keras.Variable:
            start = keras.initializers.Constant(value)
            return self.add_weight(shape, start, dtype, trainable=False, autocast=False, name=name)

        self.linear = weight("linear", MEMBERS, 2, arms - 1, size)
        self.log_risk = weight("log_risk", size)
        self.mean_risk = weight("mean_risk")
        self.path_weights = weight("path_weights", len(PATHS), arms - 1, value=1 / len(PATHS))
        # The first row is for the members that leave out a fold, and the second for the others.
        self.intercepts = weight("intercepts", 2, arms - 1)
        self.rule_before_refit = weight("rule_before_refit", len(Rule._fields), dtype="float64")
        # The noise in each tower's loss, and what one row tells about it. They scale the penalties.
        self.noise = weight("noise", arms - 1, value=1)
        self.information = weight("information", arms - 1, value=1)
        # Some training rows' ticket, control outcome and gains, for fitting another budget later.
        self.sample = weight("sample", min(rows, _SAMPLE_ROWS), arms + 1)
        self.built = True

    def basis(self, x: Tensor) -> Tensor:
        """Maps standardised features to the dense inputs of the linear paths."""
        bends = [tf.abs(x[:, : self._bent] - knot) - 1 for knot in _KNOTS]
        return tf.concat([tf.ones([tf.shape(x)[0], 1]), x[:, : self._plain], *bends], axis=1)

    def call(self, x: Tensor, codes: Tensor, towers: Tensor, members: Tensor) -> Tensor:
        """Returns the control's outcome `[B]` and each path's gains `[M, paths, K - 1, B]`.

        Args:
            x: The standardised features.
            codes: The categories.
            towers: The outputs of these members' towers, `[M, K - 1, B]`.
            members: The members' indices.
        """
        basis = self.basis(x)
        log_risk = sum(self._terms(self.log_risk.value, basis, codes))
        risk = self.mean_risk * tf.exp(tf.clip_by_value(log_risk, -LOG_RISK_RANGE, LOG_RISK_RANGE))
        dense, embedded = self._terms(tf.gather(self.linear.value, members), basis, codes)
        additive, relative = tf.unstack(dense + embedded, axis=1)
        paths = additive, risk * relative, towers + embedded[:, 0]
        return risk, tf.stack(paths, axis=1)

    def mix(self, paths: Tensor, refitted: bool) -> Tensor:
        """Weighs the paths `[paths, K - 1, B]` into one gain for each arm."""
        mixed = tf.reduce_sum(self.path_weights.value[..., None] * paths, axis=0)
        return mixed + self.intercepts.value[int(refitted), :, None]

    def _terms(self, coefficients: Tensor, basis: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the dense part and the embeddings' part of linear models, `[..., B]` each."""
        slopes, table = tf.split(coefficients, [len(self.groups), -1], axis=-1)
        table = tf.concat([table, tf.zeros_like(slopes[..., :1])], axis=-1)
        places = tf.where(codes < 0, self._starts[-1], codes + self._starts[:-1])
        # Gathering whole rows is much quicker than gathering single numbers.
        by_row = tf.reduce_sum(tf.gather(tf.transpose(table), tf.transpose(places)), axis=0)
        embedded = tf.transpose(by_row)
        return tf.tensordot(slopes, basis, [[slopes.shape.rank - 1], [1]]), embedded
