"""REINFORCE."""

import dataclasses

import gin
import tensorflow as tf

from zoo.algorithms import losses, returns
from zoo.algorithms.baselines import Baseline, leave_one_out
from zoo.algorithms.schedules import Schedule, value_at
from zoo.core import replicas
from zoo.core.learning import Objective
from zoo.core.policy import Policy
from zoo.core.rollout import Trajectory
from zoo.core.types import Metrics, Nest, Tensor


@gin.register(module="zoo")
@dataclasses.dataclass
class Reinforce(Objective):
    """The REINFORCE policy gradient (Williams, 1992), which needs no critic.

    The advantage of an action is its reward-to-go minus a baseline. The default baseline compares
    rollouts of the same instance, so it needs at least two of them:

        Stage.source = @Rollouts
        Stage.objective = @Reinforce
        Rollouts.rollouts = 8
    """

    model: Policy
    discount: float = 1.0
    entropy_weight: Schedule = 0.0
    baseline: Baseline | None = leave_one_out
    """Turns the rewards-to-go into advantages. With None, they are used unchanged."""
    importance_weights: bool = False
    """If True, weights each action by min(1, pi / pi_old), for replayed episodes."""
    standardize: bool = True
    """If True, standardises advantages over the batch, which couples the rows' gradients."""

    def __post_init__(self) -> None:
        self.variables = getattr(self.baseline, "variables", ())

    def prepare(self, batch: Trajectory) -> tuple[Nest, Metrics]:
        weights = replicas.mean_weights(batch.valid)
        to_go = returns.rewards_to_go(
            batch.reward, batch.terminated | batch.truncated, self.discount
        )
        advantage = self.baseline(batch, to_go) if self.baseline else to_go
        if self.standardize:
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
