"""Uplift's `EffectNetwork` as it was without a stack, and how it was trained."""

from typing import Any

import gin
import keras
import numpy as np
import tensorflow as tf

from zoo.core.learning import Setup
from zoo.core.types import Json, Tensor
from zoo.problems.uplift.instances import FOLDS
from zoo.problems.uplift.learning.data import UpliftData
from zoo.problems.uplift.learning.network import EffectNetwork, SparseRegression, Towers
from zoo.problems.uplift.learning.policy import Batch, UpliftPolicy
from zoo.problems.uplift.readers.columns import ONE_HOT_CATEGORIES, Encoded


@gin.register(module="zoo.uplift")
@keras.saving.register_keras_serializable(package="zoo")
class UnstackedNetwork(UpliftPolicy):
    """Has a member for each fold, with a tower for the control's outcome and one for each gain."""

    def __init__(self, width: int = 24, steps: int = 4, **kwargs: Any):
        super().__init__(**kwargs)
        size, graded = self.features.size, self.features.graded
        self.towers = Towers(FOLDS, len(self.arms), size, graded, width, steps, name="towers")
        self.finish_building()

    @classmethod
    def from_config(cls, config: Json, custom_objects: Any = None) -> Any:
        """Builds today's network if the experiment is a new run's, which fine-tunes this one."""
        return cls(**config) if "stacked" in config["experiment"] else EffectNetwork(**config)

    def for_fine_tuning(self) -> EffectNetwork:
        """Leaves out the control's towers, and repeats members for those that see all rows."""
        network = EffectNetwork(**self.get_config())
        for new, old in zip(network.towers.weights, self.towers.weights, strict=True):
            new.assign(np.resize(old.numpy()[:, 1:], new.shape))
        return network

    def gains(self, encoded: Encoded) -> Tensor:
        return self.estimates(encoded)[1]

    def estimates(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        return self._average(encoded, tf.fill([FOLDS, 1], 1 / FOLDS))

    def held_out(self, encoded: Encoded, fold: Tensor) -> tuple[Tensor, Tensor]:
        return self._average(encoded, tf.one_hot(fold, FOLDS, axis=0))

    def _average(self, encoded: Encoded, weights: Tensor) -> tuple[Tensor, Tensor]:
        towers = tf.reduce_sum(weights[:, None] * self.towers(self.features(encoded)), axis=0)
        towers *= self.experiment["outcome_deviation"]
        gains = tf.pad(tf.transpose(towers[1:]), [[0, 0], [1, 0]])
        return towers[0] + self.experiment["outcome_mean"], gains


@gin.register(module="zoo.uplift")
class UnstackedData(UpliftData):
    max_categories = ONE_HOT_CATEGORIES

    def __init__(self, setup: Setup, cross_fit: bool = True, offers_rows: int = 20_000):
        super().__init__(setup, cross_fit, offers_rows)
        self.model_arguments["experiment"]["stacked"] = False


@gin.register(module="zoo.uplift")
class UnstackedRegression(SparseRegression):
    """Fits the outcome under the arm that was given, in place of the R-loss."""

    def _errors(self, batch: Batch) -> Tensor:
        model, experiment = self.model, self.model.experiment
        towers = model.towers(model.features(batch.encoded))
        given = tf.one_hot(batch.arm, len(model.arms), axis=0)[1:]
        predicted = towers[:, 0] + tf.reduce_sum(given * towers[:, 1:], axis=1)
        target = (batch.outcome - experiment["outcome_mean"]) / experiment["outcome_deviation"]
        # Weighted as if plainly randomised, so that a rough control tower does not bias the gains.
        balance = tf.gather(tf.constant(experiment["shares"]), batch.arm) / batch.propensity
        trains = (1 - tf.one_hot(batch.fold, FOLDS, axis=0)) * FOLDS / (FOLDS - 1)
        return trains * balance * (predicted - target) ** 2

    def _noise_and_information(self) -> tuple[Tensor, Tensor]:
        return 1.0, np.array([1.0, *self.model.experiment["shares"][1:]], np.float32)
