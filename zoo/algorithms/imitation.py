"""Learning to repeat an expert's actions."""

import dataclasses

import gin

from zoo.core import replicas
from zoo.core.learning import Objective
from zoo.core.policy import Policy
from zoo.core.rollout import Trajectory
from zoo.core.types import Metrics, Nest, Tensor


@gin.register(module="zoo")
@dataclasses.dataclass
class Imitation(Objective):
    """Behaviour cloning: the loss is the negative log-likelihood of the expert's actions.

    Use it with the `Demonstrations` or `DAgger` source.
    """

    model: Policy

    def prepare(self, batch: Trajectory) -> tuple[Nest, Metrics]:
        return (batch, replicas.mean_weights(batch.valid)), {}

    def loss(self, prepared: Nest, progress: Tensor) -> tuple[Tensor, Metrics]:
        batch, weights = prepared
        scores = batch.scored_by(self.model)
        entropy = replicas.weighted_sum(scores.entropy, weights)
        return -replicas.weighted_sum(scores.log_prob, weights), {"entropy": entropy}
