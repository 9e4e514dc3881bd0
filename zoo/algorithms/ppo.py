"""Proximal policy optimisation with generalised advantages and a clipped value loss."""

import dataclasses

import gin
import tensorflow as tf

from zoo.algorithms import losses
from zoo.algorithms.actor_critic import ActorCritic
from zoo.core.types import Metrics, Nest, Tensor


@gin.register(module="zoo")
@dataclasses.dataclass
class PPO(ActorCritic):
    """Proximal policy optimisation (Schulman et al., 2017), with the settings of `ActorCritic`.

    Clipping takes effect only from the second update on a batch, so set `MinibatchUpdate.epochs` or
    `MinibatchUpdate.minibatches` above 1:

        Stage.objective = @PPO
        MinibatchUpdate.epochs = 4
    """

    clip: float = 0.2
    value_clip: float = 0.2
    """The clipping range around the old value prediction, in units of reward."""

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
        return self._combine(terms, scores, weights, progress)
