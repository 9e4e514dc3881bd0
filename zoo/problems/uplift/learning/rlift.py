"""RLift (Li et al., 2018): a policy gradient on the uplift of bags of rows."""

import dataclasses
from typing import Any, NamedTuple

import gin
import keras
import numpy as np
import tensorflow as tf

from zoo.algorithms import losses
from zoo.algorithms.schedules import Schedule, value_at
from zoo.core import noise, replicas
from zoo.core.learning import Draw, Objective, Source, Validation
from zoo.core.policy import ILLEGAL_LOGIT
from zoo.core.types import Metrics, Nest, Tensor
from zoo.errors import require, require_counts
from zoo.problems.uplift.judge import estimators
from zoo.problems.uplift.learning.data import UpliftData
from zoo.problems.uplift.learning.fitting import in_parts
from zoo.problems.uplift.learning.policy import Batch, UpliftPolicy
from zoo.problems.uplift.readers.columns import Encoded


@gin.register(module="zoo.uplift")
@keras.saving.register_keras_serializable(package="zoo")
class RLiftNetwork(UpliftPolicy):
    """One hidden layer and a softmax over arms.

    It learns preferences, not gains. The gains that it reports are its logits, scaled to fit
    the validation rows: they rank the arms as it does, but are rough as amounts.

    Args:
        width: The size of the hidden layer.
        control_allowed: If False, every row is treated, as far as the budget goes.
    """

    def __init__(self, width: int = 512, control_allowed: bool = True, **kwargs: Any):
        super().__init__(**kwargs)
        require_counts("RLiftNetwork", width=width)
        self.control_allowed = control_allowed
        self.hidden = keras.layers.Dense(width, "relu", name="hidden")
        self.head = keras.layers.Dense(len(self.arms), kernel_initializer="zeros", name="head")
        self.hidden.build((None, self.features.size))
        self.head.build((None, width))
        self.gain_per_logit = self.add_weight((), "ones", trainable=False, name="gain_per_logit")
        self.finish_building()

    def logits(self, encoded: Encoded) -> Tensor:
        """Returns the logit of each arm, `[B, K]`."""
        logits = self.head(self.hidden(self.features(encoded)))
        is_legal = self.control_allowed | (np.arange(len(self.arms)) > 0)
        return tf.where(is_legal, logits, ILLEGAL_LOGIT)

    def gains(self, encoded: Encoded) -> Tensor:
        logits = self.logits(encoded)
        # Without the control, the best arm is put one logit above it.
        zero = logits[:, :1] if self.control_allowed else tf.reduce_max(logits, 1, True) - 1
        net = self.gain_per_logit * (logits - zero)[:, 1:]
        gains = (net + np.float32(self.costs[1:])) / self.experiment["outcome_value"]
        return tf.pad(gains, [[0, 0], [1, 0]])

    def held_out(self, encoded: Encoded, fold: Tensor) -> tuple[Tensor, Tensor]:
        return tf.fill(tf.shape(fold), self.experiment["outcome_mean"]), self.gains(encoded)

    def fit_units(self, gains: np.ndarray, observed_gains: np.ndarray) -> bool:
        unit = abs(self.experiment["outcome_value"]) * self.experiment["outcome_deviation"]
        logits = self.net(gains).numpy() / self.gain_per_logit.numpy()
        slope = (logits * self.net(observed_gains).numpy()).sum() / ((logits**2).sum() + 1e-12)
        # Rounded, so that fitting again from the result gives the same result.
        self.gain_per_logit.assign(float(f"{max(slope, 1e-3 * unit):.2g}"))
        return True


class Bag(NamedTuple):
    """`[bags, rows, ...]`."""

    rows: Batch
    policy: Tensor
    """The probability of each arm when the bag was drawn."""
    action: Tensor
    correction: Tensor
    """The policy's probability of the action over the exploring policy's."""


@gin.register(module="zoo.uplift")
class Bags(Source):
    """`batch_size` bags of `bag_size` distinct rows, each with a sampled arm.

    `exploration` is the share of arms that are drawn evenly instead.
    """

    def __init__(
        self,
        model: RLiftNetwork,
        data: UpliftData,
        batch_size: int = 10,
        bag_size: int = 1000,
        exploration: float = 0.1,
    ):
        require_counts("Bags", bag_size=bag_size)
        require(0 <= exploration <= 1, "Bags.exploration must be from 0 to 1.")
        require(
            not data.cross_fit,
            "RLift must not train on its validation rows: set UpliftData.cross_fit = False.",
        )
        self.model, self.data, self.exploration = model, data, exploration
        self.batch_size, self.bag_size = batch_size, min(bag_size, data.rows)

    def fetch(self, draw: Draw) -> Nest:
        picks = [rng.choice(self.data.rows, self.bag_size, False) for rng in draw.row_rngs()]
        return self.data.batch(np.stack(picks)), draw.row_keys()

    def collect(self, fetched: Nest) -> Bag:
        rows, keys = fetched
        policy = tf.nn.softmax(_logits(self.model, rows))
        legal = np.float32(self.model.control_allowed | (np.arange(len(self.model.arms)) > 0))
        exploring = (1 - self.exploration) * policy + self.exploration * legal / legal.sum()
        action = noise.sample(noise.distributions().Categorical(probs=exploring), keys)
        correction = tf.gather(tf.math.divide_no_nan(policy, exploring), action, batch_dims=2)
        return Bag(rows, policy, action, correction)


@gin.register(module="zoo.uplift")
@dataclasses.dataclass
class RLift(Objective):
    """REINFORCE on each row's evidence for its sampled arm u, plus its bag's advantage.

    r = 1[a = u] (y - c_u - b) / e - 1[a = 0] (y - b) / e, so a control row with u = 0 earns 0.
    Rows with a = u or a = 0 also get R - mean R, where R is the bag's SN-UMG.

    Attributes:
        action_dependent_baseline: If set, b is the mean outcome of the bag's control rows that
            sampled the same arm; else that of all its control rows.
    """

    model: RLiftNetwork
    action_dependent_baseline: bool = True
    entropy_weight: Schedule = 0.0

    def prepare(self, batch: Bag) -> tuple[Nest, Metrics]:
        rows, experiment = batch.rows, self.model.experiment
        value = experiment["outcome_value"]
        outcome = value * (rows.outcome - experiment["outcome_mean"])
        outcome -= tf.gather(np.float32(self.model.costs), rows.arm)
        outcome /= abs(value) * experiment["outcome_deviation"]
        control = tf.cast(rows.arm == 0, tf.float32) / rows.propensity
        matched = tf.cast(rows.arm == batch.action, tf.float32) / rows.propensity

        def bag_mean(weights: Tensor) -> Tensor:
            weights = tf.reshape(weights, [tf.shape(outcome)[0], tf.shape(outcome)[1], -1])
            total = tf.reduce_sum(weights * outcome[..., None], axis=1)
            return tf.math.divide_no_nan(total, tf.reduce_sum(weights, axis=1))

        baseline = untreated = bag_mean(control)
        if self.action_dependent_baseline:
            sampled = tf.one_hot(batch.action, len(self.model.arms))
            baseline = tf.gather(bag_mean(control[..., None] * sampled), batch.action, batch_dims=1)
        followed = tf.gather(batch.policy, rows.arm, batch_dims=2) / rows.propensity
        uplift = bag_mean(followed) - untreated

        weights = replicas.mean_weights(tf.ones_like(rows.arm))
        mean_uplift = replicas.weighted_sum(uplift, weights)
        kept = tf.cast(matched + control > 0, tf.float32)
        reward = (matched - control) * (outcome - baseline)
        reward += kept * (uplift - replicas.total(mean_uplift))
        return (batch, batch.correction * reward, weights), {"bag_uplift": mean_uplift}

    def loss(self, prepared: Nest, progress: Tensor) -> tuple[Tensor, Metrics]:
        batch, reward, weights = prepared
        policy = noise.distributions().Categorical(logits=_logits(self.model, batch.rows))
        policy_loss = losses.policy_gradient(policy.log_prob(batch.action), reward)
        entropy = replicas.weighted_sum(policy.entropy(), weights)
        bonus = value_at(self.entropy_weight, progress) * entropy
        return replicas.weighted_sum(policy_loss, weights) - bonus, {"entropy": entropy}


@gin.register(module="zoo.uplift")
def policy_gain(model: UpliftPolicy, data: UpliftData) -> Validation:
    """The doubly robust net gain of the likeliest arms on the validation rows."""

    def measure() -> np.ndarray:
        found = data.fitting.held_out()
        choice = np.argmax(model.net(found.gains), axis=1)
        return in_parts(estimators.of_choice(model.net(found.observed).numpy(), choice))

    return Validation("net gain", measure, higher_is_better=True)


def _logits(model: RLiftNetwork, rows: Batch) -> Tensor:
    count = tf.size(rows.arm)
    flat = Encoded(*(tf.reshape(part, [count, part.shape[-1]]) for part in rows.encoded))
    return tf.reshape(model.logits(flat), [-1, rows.arm.shape[1], len(model.arms)])
