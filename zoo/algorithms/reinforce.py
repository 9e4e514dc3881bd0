"""REINFORCE with other rollouts of the same instance as the baseline."""

import dataclasses

import gin

from zoo.algorithms import losses, returns
from zoo.algorithms.schedules import Schedule, value_at
from zoo.core import replicas
from zoo.core.learning import Objective
from zoo.core.policy import Policy
from zoo.core.rollout import Trajectory
from zoo.core.types import Metrics, Nest, Tensor
from zoo.errors import require


@gin.register(module="zoo")
@dataclasses.dataclass
class Reinforce(Objective):
    """Needs no critic: how hard an instance is cancels out between its rollouts."""

    model: Policy
    discount: float = 1.0
    entropy_weight: Schedule = 0.0

    def prepare(self, batch: Trajectory) -> tuple[Nest, Metrics]:
        require(
            batch.reward.shape[1] != 1,
            "Reinforce compares rollouts of one instance: set Rollouts.rollouts to at least 2.",
        )
        weights = replicas.mean_weights(batch.valid)
        to_go = returns.rewards_to_go(
            batch.reward, batch.terminated | batch.truncated, self.discount
        )
        advantage = replicas.standardize(returns.leave_one_out_advantages(to_go), weights)
        return (batch, advantage, weights), {"reward": replicas.weighted_sum(batch.reward, weights)}

    def loss(self, prepared: Nest, progress: Tensor) -> tuple[Tensor, Metrics]:
        batch, advantage, weights = prepared
        scores = batch.scored_by(self.model)
        policy_loss = losses.policy_gradient(scores.log_prob, advantage)
        entropy = replicas.weighted_sum(scores.entropy, weights)
        bonus = value_at(self.entropy_weight, progress) * entropy
        return replicas.weighted_sum(policy_loss, weights) - bonus, {"entropy": entropy}
