"""The default network, a cross-fitted ensemble of effect models, and its objective."""

import dataclasses
from typing import Any

import gin
import keras
import numpy as np
import tensorflow as tf

from zoo.core import replicas
from zoo.core.learning import Objective
from zoo.core.network import NamedWeightsLayer
from zoo.core.types import Metrics, Nest, Tensor
from zoo.errors import require_counts
from zoo.problems.uplift.instances import FOLDS, TEST
from zoo.problems.uplift.learning.policy import Batch, UpliftPolicy
from zoo.problems.uplift.learning.stacking.layer import MEMBERS, PATHS, Stack
from zoo.problems.uplift.readers.columns import Encoded, split_by_kind


class Towers(NamedWeightsLayer):
    """The towers of every member and arm, computed side by side. `EffectNetwork` explains them."""

    def __init__(
        self, members: int, arms: int, size: int, graded: int, width: int, steps: int, **kwargs: Any
    ):
        super().__init__(**kwargs)
        self.graded, self.steps = graded, steps

        def weight(name: str, *shape: int, deviation: float = 0.0) -> keras.Variable:
            start = keras.initializers.RandomNormal(0, deviation)
            return self.add_weight((members, arms, *shape), start, name=name)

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

    def call(self, x: Tensor, members: Tensor = None) -> Tensor:
        """Maps features `[B, size]`, graded ones first, to `[members, K, B]`."""

        def of(weight: keras.Variable) -> Tensor:
            return weight.value if members is None else tf.gather(weight.value, members)

        # With the rows on the last axis, nothing large is transposed, which halves the time.
        inputs = tf.transpose(x)
        first = tf.concat([of(self.from_features), of(self.first_bias)], axis=2)
        hidden = _product(tf.linalg.matrix_transpose(first), _with_ones(inputs))
        if self.graded and self.steps:
            places = of(self.step_shift) + np.linspace(-1.3, 1.3, self.steps, dtype=np.float32)
            steepness = tf.exp(tf.minimum(0.6 + 2 * of(self.step_steepness), 4.0))
            # A product of matrices is quicker than broadcasting steepness * (x - places).
            lines, graded = tf.stack([steepness, -steepness * places], -1), inputs[: self.graded]
            steps = tf.tanh(lines @ _with_ones(graded[:, None]))
            hidden += tf.matmul(_joined(of(self.from_steps)), _joined(steps), transpose_a=True)
        hidden = tf.matmul(of(self.second), tf.nn.relu(hidden), transpose_a=True)
        hidden = tf.nn.relu(hidden + tf.linalg.matrix_transpose(of(self.second_bias)))
        curved = tf.squeeze(tf.matmul(of(self.last), hidden, transpose_a=True), axis=2)
        return curved + of(self.last_bias) + _product(of(self.linear), inputs)


def _with_ones(inputs: Tensor) -> Tensor:
    """Adds a row of ones to `[..., in, B]`, for a bias to multiply."""
    return tf.concat([inputs, tf.ones_like(inputs[..., :1, :])], axis=-2)


def _joined(values: Tensor) -> Tensor:
    """Joins the axes of the features and their steps, in `[M, K, graded, steps, ...]`."""
    _, arms, graded, steps, _ = values.shape
    return tf.reshape(values, [-1, arms, graded * steps, tf.shape(values)[-1]])


def _product(weights: Tensor, inputs: Tensor) -> Tensor:
    """Multiplies `[M, ..., in]` by `[in, B]`. One product is quicker than a batch of them."""
    flat = tf.reshape(weights, [-1, weights.shape[-1]]) @ inputs
    return tf.reshape(flat, [-1, *weights.shape[1:-1], tf.shape(inputs)[1]])


@gin.register(module="zoo.uplift", denylist=["refitted"])
@keras.saving.register_keras_serializable(package="zoo")
class EffectNetwork(UpliftPolicy):
    """An ensemble whose members each have a tower for each arm's gain.

    Member m never trains on fold m or on the test rows, so every training row is also a validation
    row. Two more members learn from all rows. Those two are served, and the report scores the
    others. A `Stack` adds linear paths to the towers.

    A tower is a linear term plus a two-layer network. Beside the features, that network sees
    soft steps in each graded one, whose places and steepness are learned: offers often work past
    a threshold, which a penalised network would otherwise smear.

    Args:
        width: The size of a tower's hidden layers.
        steps: Soft steps per graded feature and tower; 0 for none.
        refitted: If False, the members that left out the test rows answer, as for the report.
    """

    estimates_control = True

    def __init__(self, width: int = 24, steps: int = 4, refitted: bool = True, **kwargs: Any):
        super().__init__(**kwargs)
        require_counts("EffectNetwork", width=width)
        self.refitted = refitted
        size, graded, arms = self.features.size, self.features.graded, len(self.arms)
        self.towers = Towers(MEMBERS, arms - 1, size, graded, width, steps, name="towers")
        self.stack = Stack(self.features, self.levels, arms, self.experiment["rows"], name="stack")
        self.finish_building()

    @property
    def levels(self) -> list[int]:
        """The number of categories in each column that has them."""
        return [len(column.vocabulary) for column in split_by_kind(self.columns)[1]]

    def paths(self, encoded: Encoded, members: Tensor) -> tuple[Tensor, Tensor]:
        """Returns what the `Stack` does, for the members with these indices."""
        x, members = self.features(encoded), tf.convert_to_tensor(members)
        return self.stack(x, encoded.codes, self.towers(x, members), members)

    def gains(self, encoded: Encoded) -> Tensor:
        return self.estimates(encoded)[1]

    def estimates(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        members = np.arange(FOLDS, MEMBERS) if self.refitted else np.arange(FOLDS)
        return self._average(encoded, members, 1 / len(members))

    def held_out(self, encoded: Encoded, fold: Tensor) -> tuple[Tensor, Tensor]:
        return self._average(encoded, np.arange(FOLDS), tf.one_hot(fold, FOLDS, axis=0))

    def before_refit(self) -> UpliftPolicy:
        copy = self.from_config(self.get_config() | {"refitted": False})
        copy.set_weights(self.get_weights())
        copy.targeting_rule.assign(self.stack.rule_before_refit)
        return copy

    def path_weights(self) -> dict[str, dict[str, float]]:
        per_arm = zip(self.arms[1:], self.stack.path_weights.numpy().T.tolist(), strict=True)
        return {arm: dict(zip(PATHS, weights, strict=True)) for arm, weights in per_arm}

    def _average(
        self, encoded: Encoded, members: np.ndarray, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the control's outcome and the gains, for weights that broadcast to `[M, B]`."""
        weights, unit = tf.ones([len(members), 1]) * weights, self.experiment["outcome_deviation"]
        risk, paths = self.paths(encoded, members)
        mean_paths = tf.reduce_sum(weights[:, None, None] * paths, axis=0)
        gains = self.stack.mix(mean_paths, refitted=members[0] >= FOLDS)
        return risk * unit, tf.pad(tf.transpose(gains) * unit, [[0, 0], [1, 0]])


@gin.register(module="zoo.uplift")
@dataclasses.dataclass
class SparseRegression(Objective):
    """The R-loss for the towers, with penalties that switch features off.

    A tower's penalties are scaled by the size of the noise in its gradient, so the same settings
    hold for any table. They fade in over the first `warmup` of the stage, which gives a pure
    interaction time to be found.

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
        errors = self._errors(batch)
        members = errors.shape[0]
        error = replicas.weighted_sum(errors, weights)
        penalty = self._penalty() * tf.reduce_sum(weights)
        fade = tf.minimum(progress / self.warmup, 1.0) if self.warmup else 1.0
        return error + fade * penalty, {"error": error / members, "penalty": penalty / members}

    def _errors(self, batch: Batch) -> Tensor:
        """Returns each member's loss on each row, `[members, B]`, or 0 if it leaves the row out."""
        _, paths = self.model.paths(batch.encoded, np.arange(MEMBERS))
        towers = paths[:, PATHS.index("towers")]
        errors = (tf.transpose(batch.residual) - tf.transpose(batch.contrast) * towers) ** 2
        in_other_fold = 1 - tf.one_hot(batch.fold, FOLDS, axis=0)
        known = tf.cast(batch.fold != TEST, tf.float32) * in_other_fold
        # A fifth of the rows are test rows, and a member leaves out a fifth of the others.
        trains = tf.pad(known / 0.8**2, [[0, MEMBERS - FOLDS], [0, 0]], constant_values=1)
        return trains * tf.reduce_sum(errors, axis=1)

    def _noise_and_information(self) -> tuple[Tensor, Tensor]:
        """Returns the noise in each tower's loss, and what one row tells about that tower."""
        return self.model.stack.noise.value, self.model.stack.information.value

    def _penalty(self) -> Tensor:
        model, towers = self.model, self.model.towers

        def total(values: Tensor) -> Tensor:
            return tf.reduce_sum(values, axis=range(2, values.shape.rank))

        def lasso(squares: Tensor, relaxation: Tensor = self.relaxation) -> Tensor:
            return total(relaxation * tf.math.log1p(tf.sqrt(squares + 1e-8) / relaxation))

        noise, information = self._noise_and_information()
        rows = np.float32(model.experiment["rows"])
        standard_error = (noise / tf.sqrt(rows * information) + 1e-12)[:, None]
        plain = tf.reduce_sum(tf.square(towers.from_features), axis=-1)
        steps = tf.reduce_sum(tf.square(towers.from_steps), axis=-1)
        ungraded = [[0, 0], [0, 0], [0, model.features.size - model.features.graded]]
        per_tower = (
            self.linear * lasso(tf.square(towers.linear), 2 * standard_error)
            + self.per_feature * lasso(plain + tf.pad(tf.reduce_sum(steps, -1), ungraded))
            + self.per_input * (lasso(plain) + lasso(steps))
            + self.decay * (total(tf.square(towers.second)) + total(tf.square(towers.last)))
        )
        return tf.reduce_sum(per_tower * noise * tf.sqrt(information / rows))
