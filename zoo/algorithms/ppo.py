"""Proximal policy optimisation with generalised advantages and a clipped value loss."""

import dataclasses

import gin
import tensorflow as tf

from zoo.algorithms import losses, returns
from zoo.algorithms.schedules import Schedule, value_at
from zoo.core import replicas
from zoo.core.learning import Objective
from zoo.core.policy import Policy
from zoo.core.rollout import Trajectory
from zoo.core.types import Metrics, Nest, Tensor


@gin.register(module="zoo")
@dataclasses.dataclass
class Ppo(Objective):
    """The clips act from the second update on a batch, so give `Descent` several."""

    model: Policy
    discount: float = 1.0
    trace_decay: float = 0.95
    """GAE's lambda."""
    clip: float = 0.2
    value_clip: float = 0.2
    """In units of reward."""
    value_weight: float = 0.5
    entropy_weight: Schedule = 0.0

    def prepare(self, batch: Trajectory) -> tuple[Nest, Metrics]:
        weights = replicas.mean_weights(batch.valid)
        advantage = returns.generalized_advantages(
            batch.reward,
            batch.value,
            batch.next_value,
            batch.terminated,
            batch.truncated,
            self.discount,
            self.trace_decay,
        )
        target = advantage + batch.value
        prepared = batch, replicas.standardize(advantage, weights), target, weights
        return prepared, {"reward": replicas.weighted_sum(batch.reward, weights)}

    def loss(self, prepared: Nest, progress: Tensor) -> tuple[Tensor, Metrics]:
        batch, advantage, target, weights = prepared
        scores = batch.scored_by(self.model)
        log_ratio = scores.log_prob - batch.log_prob
        ratio_change = tf.math.expm1(log_ratio)
        terms = {
            "policy_loss": losses.clipped_surrogate(
                scores.log_prob, batch.log_prob, advantage, self.clip
            ),
            "value_loss": losses.clipped_value(scores.value, batch.value, target, self.value_clip),
            "entropy": scores.entropy,
            "kl": ratio_change - log_ratio,
            "clipped_share": tf.cast(tf.abs(ratio_change) > self.clip, tf.float32),
        }
        means = {name: replicas.weighted_sum(term, weights) for name, term in terms.items()}
        bonus = value_at(self.entropy_weight, progress) * means["entropy"]
        return means["policy_loss"] + self.value_weight * means["value_loss"] - bonus, means
