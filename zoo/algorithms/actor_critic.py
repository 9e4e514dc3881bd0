"""Advantage actor-critic."""

import dataclasses

import gin
import keras
import tensorflow as tf

from zoo.algorithms import losses, returns
from zoo.algorithms.baselines import Baseline
from zoo.algorithms.schedules import Schedule, value_at
from zoo.core import replicas
from zoo.core.learning import Objective
from zoo.core.policy import MaskedScores, Policy, Scores
from zoo.core.rollout import Trajectory
from zoo.core.types import Metrics, Nest, Tensor
from zoo.errors import require

# Update rate of the moving average of the reward.
_AVERAGING_RATE = 0.1


@gin.register(module="zoo")
@dataclasses.dataclass
class ActorCritic(Objective):
    """Advantage actor-critic (A2C) with generalised advantage estimation (GAE).

    The critic is the `value` of the policy's `Decision`, and is trained with a Huber loss.
    Advantages are standardised over the batch. To use it in a gin file:

        Stage.source = @Rollouts
        Stage.objective = @ActorCritic
        ActorCritic.discount = 0.99
    """

    model: Policy
    discount: float = 1.0
    gae_lambda: float = 0.95
    """GAE's lambda. With 1, the advantage is the reward-to-go minus the value."""
    value_weight: float = 0.5
    entropy_weight: Schedule = 0.0
    differential: bool = False
    """If True, subtracts a moving average from each reward, for continuing tasks."""
    baseline: Baseline | None = None
    """An extra baseline, which removes noise from the instance that the critic cannot see."""
    valid_action_weight: float = dataclasses.field(default=0.0, kw_only=True)
    """Weight of the auxiliary loss for predicting legal actions. It needs `MaskedScores`."""

    def __post_init__(self) -> None:
        self.variables = list(getattr(self.baseline, "variables", ()))
        if self.differential:
            # A decayed sum and its total weight, whose ratio is a bias-corrected average.
            self._average = keras.Variable(
                "zeros", (2,), trainable=False, aggregation="only_first_replica"
            )
            self.variables.append(self._average)

    def prepare(self, batch: Trajectory) -> tuple[Nest, Metrics]:
        weights, reward = replicas.mean_weights(batch.valid), batch.reward
        mean_reward = replicas.weighted_sum(reward, weights)
        metrics = {"reward": mean_reward}
        if self.differential:
            sums = (1 - _AVERAGING_RATE) * self._average + tf.stack(
                [replicas.total(mean_reward), 1]
            )
            self._average.assign(sums)
            reward = tf.where(batch.valid, reward - sums[0] / sums[1], 0.0)
            metrics["average_reward"] = replicas.weighted_sum(sums[0] / sums[1], weights)
        advantage = returns.generalized_advantages(
            reward,
            batch.value,
            batch.next_value,
            batch.terminated,
            batch.truncated,
            self.discount,
            self.gae_lambda,
        )
        target = advantage + batch.value
        # The mean is logged before standardisation, so it shows the critic's bias.
        metrics["advantage"] = replicas.weighted_sum(advantage, weights)
        if self.baseline:
            advantage = self.baseline(batch, advantage)
        prepared = batch, replicas.standardize(advantage, weights), target, weights
        return prepared, metrics

    def loss(self, prepared: Nest, progress: Tensor) -> tuple[Tensor, Metrics]:
        batch, advantage, target, weights = prepared
        scores = batch.scored_by(self.model)
        terms = {
            "policy_loss": losses.policy_gradient(scores.log_prob, advantage),
            "value_loss": losses.huber(scores.value, target),
            "entropy": scores.entropy,
        }
        return self._combine(terms, scores, weights, progress)

    def _combine(
        self, terms: Metrics, scores: Scores | MaskedScores, weights: Tensor, progress: Tensor
    ) -> tuple[Tensor, Metrics]:
        if isinstance(scores, MaskedScores):
            terms["valid_action_loss"] = losses.valid_action(scores.validity_logits, scores.legal)
            terms["illegal_favourite_share"] = tf.cast(~scores.is_favourite_legal, tf.float32)
        require(
            not self.valid_action_weight or "valid_action_loss" in terms,
            "valid_action_weight needs a policy with a validity head. Set it to 0.",
        )
        means = {name: replicas.weighted_sum(term, weights) for name, term in terms.items()}
        entropy_weight = value_at(self.entropy_weight, progress)
        means["entropy_weight"] = replicas.weighted_sum(entropy_weight, weights)
        bonus = entropy_weight * means["entropy"]
        loss = means["policy_loss"] + self.value_weight * means["value_loss"] - bonus
        return loss + self.valid_action_weight * means.get("valid_action_loss", 0.0), means
