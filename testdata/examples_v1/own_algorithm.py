"""Another algorithm for any problem with a simulator: imitate each instance's best rollout."""

import dataclasses

import gin
import tensorflow as tf

from zoo.core import replicas
from zoo.core.learning import Objective
from zoo.core.policy import Policy


@gin.register
@dataclasses.dataclass
class BestRollout(Objective):
    model: Policy

    def prepare(self, batch):
        returns = tf.reduce_sum(batch.reward, axis=2, keepdims=True)
        is_best = returns >= tf.reduce_max(returns, axis=1, keepdims=True)
        return (batch, replicas.mean_weights(batch.valid & is_best)), {}

    def loss(self, prepared, progress):
        batch, weights = prepared
        return -replicas.weighted_sum(batch.scored_by(self.model).log_prob, weights), {}
