"""Learning to repeat an expert's actions."""

import dataclasses

import gin
import numpy as np
import tensorflow as tf

from zoo.algorithms.sources import Demonstrations
from zoo.core import replicas
from zoo.core.learning import Draw, Objective, TrainingData, Validation
from zoo.core.policy import Policy
from zoo.core.rollout import Trajectory
from zoo.core.types import Metrics, Nest, Tensor

_VALIDATION_STREAM = 7_001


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


@gin.register(module="zoo")
def imitation_loss(model: Policy, data: TrainingData, demonstrations: int = 4) -> Validation:
    """Validates by the loss on held-out demonstrations, for use as `Stage.validation`.

    Use it where imitation only prepares a network for a later stage. By the problem's own metric,
    such a stage may not beat its starting weights, and would then be undone.
    """
    source = Demonstrations(model, data)

    @tf.function(autograph=False)
    def losses(fetched: Nest) -> Tensor:
        batch = source.collect(fetched)
        log_prob = tf.where(batch.valid, batch.scored_by(model).log_prob, 0.0)
        axes = list(range(1, log_prob.shape.rank))
        counts = tf.reduce_sum(tf.cast(batch.valid, tf.float32), axes)
        return -tf.reduce_sum(log_prob, axes) / tf.maximum(counts, 1)

    fetched = source.fetch(Draw((_VALIDATION_STREAM,), rows=range(demonstrations)))
    return Validation("imitation loss", lambda: np.asarray(losses(fetched)))
