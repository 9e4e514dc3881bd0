"""The default network, a cross-fitted ensemble of sparse effect models, and its objective."""

import dataclasses
from typing import Any

import gin
import keras
import numpy as np
import tensorflow as tf

from zoo.core import replicas
from zoo.core.learning import Objective
from zoo.core.network import NamedWeightsLayer
from zoo.core.types import Json, Metrics, Nest, Tensor
from zoo.errors import require_counts
from zoo.problems.uplift.instances import FOLDS
from zoo.problems.uplift.learning.policy import Batch, UpliftPolicy
from zoo.problems.uplift.readers.columns import Encoded


class Towers(NamedWeightsLayer):
    """The towers of every member and arm, computed side by side. `EffectNetwork` explains them."""

    def __init__(self, arms: int, size: int, graded: int, width: int, steps: int, **kwargs: Any):
        super().__init__(**kwargs)
        self.graded, self.steps = graded, steps

        def weight(name: str, *shape: int, deviation: float = 0.0) -> keras.Variable:
            start = keras.initializers.RandomNormal(0, deviation)
            return self.add_weight((FOLDS, arms, *shape), start, name=name)

        self.linear = weight("linear", size)
        self.step_shift = weight("step_shift", graded, steps, deviation=0.15)
        self.step_steepness = weight("step_steepness", graded, steps)
        self.from_features = weight("from_features", size, width, deviation=0.5 / size**0.5)
        self.from_steps = weight("from_steps", graded, steps, width, deviation=0.1 / size**0.5)
        self.first_bias = weight("first_bias", 1, width, deviation=0.5)
        self.second = weight("second", width, width, deviation=width**-0.5)
        self.second_bias = weight("second_bias", 1, width)
        self.last = weight("last", width, 1)
        self.last_bias = weight("last_bias", 1)
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        """Maps features `[B, size]`, of which the graded ones come first, to `[FOLDS, K, B]`."""
        hidden = tf.einsum("bf,mkfh->mkbh", x, self.from_features) + self.first_bias
        if self.graded and self.steps:
            places = self.step_shift + np.linspace(-1.3, 1.3, self.steps, dtype=np.float32)
            steepness = tf.exp(tf.minimum(0.6 + 2 * self.step_steepness, 4.0))
            graded = tf.transpose(x[:, : self.graded])[:, None]
            steps = tf.tanh((graded - places[..., None]) * steepness[..., None])
            hidden += tf.einsum("mkfsb,mkfsh->mkbh", steps, self.from_steps)
        hidden = tf.nn.relu(tf.nn.relu(hidden) @ self.second.value + self.second_bias)
        curved = (hidden @ self.last.value)[..., 0] + self.last_bias
        return curved + tf.einsum("bf,mkf->mkb", x, self.linear)


@gin.register(module="zoo.uplift")
@keras.saving.register_keras_serializable(package="zoo")
class EffectNetwork(UpliftPolicy):
    """An ensemble of `FOLDS` members, each with a tower for the control and one for each gain.

    Member m never trains on fold m. Every training row is thus also a validation row, and the
    mean of the members has still learned from them all.

    A tower is a linear term plus a two-layer network. Beside the features, that network sees
    soft steps in each graded one, whose places and steepness are learned: offers often work past
    a threshold, which a penalised network would otherwise smear.

    Args:
        width: The size of a tower's hidden layers.
        steps: Soft steps per graded feature and tower; 0 for none.
    """

    def __init__(self, width: int = 24, steps: int = 4, **kwargs: Any):
        super().__init__(**kwargs)
        require_counts("EffectNetwork", width=width)
        self.width, self.steps = width, steps
        size, graded = self.features.size, self.features.graded
        self.towers = Towers(len(self.arms), size, graded, width, steps, name="towers")
        self.finish_building()

    def get_config(self) -> Json:
        return super().get_config() | {"width": self.width, "steps": self.steps}

    def members(self, encoded: Encoded) -> Tensor:
        """Returns each member's standardised control outcome and gains, `[FOLDS, K, B]`."""
        return self.towers(self.features(encoded))

    def gains(self, encoded: Encoded) -> Tensor:
        return self._in_units(tf.reduce_mean(self.members(encoded), axis=0))[1]

    def held_out(self, encoded: Encoded, fold: Tensor) -> tuple[Tensor, Tensor]:
        own = tf.one_hot(fold, FOLDS, axis=0)[:, None]
        return self._in_units(tf.reduce_sum(own * self.members(encoded), axis=0))

    def _in_units(self, towers: Tensor) -> tuple[Tensor, Tensor]:
        towers = tf.transpose(towers) * self.experiment["outcome_deviation"]
        control = towers[:, 0] + self.experiment["outcome_mean"]
        return control, tf.pad(towers[:, 1:], [[0, 0], [1, 0]])


@gin.register(module="zoo.uplift")
@dataclasses.dataclass
class SparseRegression(Objective):
    """Squared error on the arm that was given, with penalties that switch features off.

    A tower's penalties are scaled by sqrt(its arm's share / rows), the size of the noise in its
    gradient, so the same settings hold for any table. They fade in over the first `warmup` of the
    stage, which gives a pure interaction time to be found.

    Attributes:
        linear: The lasso on the linear term. 6 ignores what is within about three standard errors
            of 0, and shrinks less and less beyond two.
        per_feature: The group lasso on all that leaves one feature.
        per_input: The group lasso on what leaves each step, and each feature itself.
        relaxation: Group norms far above this are hardly shrunk any more.
        decay: The ridge penalty on the later layers.
    """

    model: EffectNetwork
    linear: float = 6.0
    per_feature: float = 0.3
    per_input: float = 0.7
    relaxation: float = 0.5
    decay: float = 0.03
    warmup: float = 0.3

    def prepare(self, batch: Batch) -> tuple[Nest, Metrics]:
        return (batch, replicas.mean_weights(tf.ones_like(batch.arm))), {}

    def loss(self, prepared: Nest, progress: Tensor) -> tuple[Tensor, Metrics]:
        batch, weights = prepared
        experiment = self.model.experiment
        towers = self.model.members(batch.encoded)
        given = tf.one_hot(batch.arm, len(self.model.arms), axis=0)[1:]
        predicted = towers[:, 0] + tf.reduce_sum(given * towers[:, 1:], axis=1)
        target = (batch.outcome - experiment["outcome_mean"]) / experiment["outcome_deviation"]

        # Weighted as if plainly randomised, so that a rough control tower does not bias the gains.
        balance = tf.gather(tf.constant(experiment["shares"]), batch.arm) / batch.propensity
        trains = (1 - tf.one_hot(batch.fold, FOLDS, axis=0)) * FOLDS / (FOLDS - 1)
        error = replicas.weighted_sum(trains * balance * (predicted - target) ** 2, weights)
        penalty = self._penalty() * tf.reduce_sum(weights)
        fade = tf.minimum(progress / self.warmup, 1.0) if self.warmup else 1.0
        return error + fade * penalty, {"error": error / FOLDS, "penalty": penalty / FOLDS}

    def _penalty(self) -> Tensor:
        model, towers = self.model, self.model.towers

        def total(values: Tensor) -> Tensor:
            return tf.reduce_sum(values, axis=range(2, values.shape.rank))

        def lasso(squares: Tensor, relaxation: Tensor = self.relaxation) -> Tensor:
            return total(relaxation * tf.math.log1p(tf.sqrt(squares + 1e-8) / relaxation))

        shares = np.array([1.0, *model.experiment["shares"][1:]], np.float32)
        rows = np.float32(model.experiment["rows"])
        standard_error = 1 / np.sqrt(rows * shares)[:, None]
        plain = tf.reduce_sum(tf.square(towers.from_features), axis=-1)
        steps = tf.reduce_sum(tf.square(towers.from_steps), axis=-1)
        ungraded = [[0, 0], [0, 0], [0, model.features.size - model.features.graded]]
        per_tower = (
            self.linear * lasso(tf.square(towers.linear), 2 * standard_error)
            + self.per_feature * lasso(plain + tf.pad(tf.reduce_sum(steps, -1), ungraded))
            + self.per_input * (lasso(plain) + lasso(steps))
            + self.decay * (total(tf.square(towers.second)) + total(tf.square(towers.last)))
        )
        return tf.reduce_sum(per_tower * np.sqrt(shares / rows))
