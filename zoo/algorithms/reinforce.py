"""REINFORCE, and its baselines."""

import dataclasses
from collections.abc import Callable

import gin
import tensorflow as tf

from zoo.algorithms import losses, returns
from zoo.algorithms.schedules import Schedule, value_at
from zoo.core import replicas
from zoo.core.learning import Objective
from zoo.core.policy import Policy
from zoo.core.rollout import Trajectory
from zoo.core.types import Metrics, Nest, Tensor
from zoo.errors import require


@gin.register(module="zoo")
def other_rollouts(batch: Trajectory, to_go: Tensor) -> Tensor:
    """Needs no critic: how hard an instance is cancels out between its rollouts."""
    require(
        batch.reward.shape[1] != 1,
        "Reinforce compares rollouts of one instance: set Rollouts.rollouts to at least 2.",
    )
    return returns.leave_one_out_advantages(to_go)


@gin.register(module="zoo")
def whole_episodes(batch: Trajectory, to_go: Tensor, least_spread: float = 0.05) -> Tensor:
    """As `other_rollouts`, but every step gets its episode's advantage, scaled per instance.

    This is less noisy where an early reward is mostly paid back later, so that rewards to go
    differ far more than totals do. `least_spread` is in units of reward.
    """
    advantage = other_rollouts(batch, to_go[:, :, :1])
    spread = tf.math.reduce_std(advantage, axis=1, keepdims=True)
    return tf.broadcast_to(advantage / (spread + least_spread), tf.shape(to_go))


@gin.register(module="zoo")
@dataclasses.dataclass
class Reinforce(Objective):
    """Raises the probability of each action by its standardised advantage."""

    model: Policy
    discount: float = 1.0
    entropy_weight: Schedule = 0.0
    baseline: Callable[[Trajectory, Tensor], Tensor] | None = other_rollouts
    """From the batch and its rewards to go, the advantages. With None, they are the same."""
    importance_weights: bool = False
    """Weighs an action down as far as it has become less likely since it was sampled."""

    def prepare(self, batch: Trajectory) -> tuple[Nest, Metrics]:
        weights = replicas.mean_weights(batch.valid)
        to_go = returns.rewards_to_go(
            batch.reward, batch.terminated | batch.truncated, self.discount
        )
        advantage = self.baseline(batch, to_go) if self.baseline else to_go
        advantage = replicas.standardize(advantage, weights)
        return (batch, advantage, weights), {"reward": replicas.weighted_sum(batch.reward, weights)}

    def loss(self, prepared: Nest, progress: Tensor) -> tuple[Tensor, Metrics]:
        batch, advantage, weights = prepared
        scores = batch.scored_by(self.model)
        if self.importance_weights:
            advantage *= tf.exp(tf.minimum(scores.log_prob - batch.log_prob, 0.0))
        policy_loss = losses.policy_gradient(scores.log_prob, advantage)
        entropy = replicas.weighted_sum(scores.entropy, weights)
        bonus = value_at(self.entropy_weight, progress) * entropy
        return replicas.weighted_sum(policy_loss, weights) - bonus, {"entropy": entropy}
