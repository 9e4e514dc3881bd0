"""Evolution strategies, for small policies whose episodes are long and cheap to play on the host.

Set `Stage.source` to `@Perturbations`, and `Stage.objective` to `@EvolutionStrategies`.
"""

import dataclasses

import gin
import keras
import numpy as np
import tensorflow as tf

from zoo.core import replicas
from zoo.core.learning import Draw, Objective, Source, TrainingData
from zoo.core.types import Metrics, Nest, Tensor
from zoo.errors import require, require_counts

_NOISE_STREAM = 6
_LARGEST_ADVANTAGE = 2.0


@gin.register(module="zoo")
class Perturbations(Source):
    """Plays each instance with pairs of opposite changes to the weights.

    Args:
        model: The policy.
        data: Plays the episodes, through its `returns` method.
        batch_size: The number of instances per training step.
        pairs: The number of pairs per instance.
        deviation: The standard deviation of a change in one weight.
    """

    def __init__(
        self,
        model: keras.Model,
        data: TrainingData,
        batch_size: int = 16,
        pairs: int = 2,
        deviation: float = 0.05,
    ):
        require_counts("Perturbations", pairs=pairs)
        require(deviation > 0, "Perturbations.deviation must be above 0.")
        self.model, self.data, self.batch_size = model, data, batch_size
        self.pairs, self.deviation = pairs, deviation

    def fetch(self, draw: Draw) -> Nest:
        weights = [variable.numpy() for variable in self.model.trainable_variables]
        rngs = dataclasses.replace(draw, stream=(*draw.stream, _NOISE_STREAM)).row_rngs()
        noise = [
            np.array([r.normal(size=(self.pairs, *w.shape)) for r in rngs], np.float32)
            for w in weights
        ]
        candidates = [
            [
                [
                    w + sign * self.deviation * e[row, pair]
                    for w, e in zip(weights, noise, strict=True)
                ]
                for pair in range(self.pairs)
                for sign in (1, -1)
            ]
            for row in range(len(rngs))
        ]
        returns = self.data.returns(draw, candidates).reshape(len(rngs), self.pairs, 2)
        return noise, returns.astype(np.float32)


@gin.register(module="zoo")
@dataclasses.dataclass
class EvolutionStrategies(Objective):
    """Follows the mean of A e, for each change e to the weights (Salimans et al., 2017).

    The advantage A is the return with e less that with -e. It is scaled by its root mean square
    over the batch, and clipped so that no single instance decides a step.
    """

    model: keras.Model

    def prepare(self, batch: Nest) -> tuple[Nest, Metrics]:
        noise, returns = batch
        lead = returns[..., 0] - returns[..., 1]
        weights = replicas.mean_weights(tf.ones_like(lead))
        scale = tf.sqrt(replicas.total(replicas.weighted_sum(lead**2, weights)))
        advantage = tf.clip_by_value(
            tf.math.divide_no_nan(lead, scale), -_LARGEST_ADVANTAGE, _LARGEST_ADVANTAGE
        )
        mean = replicas.weighted_sum(tf.reduce_mean(returns, axis=-1), weights)
        return (noise, advantage * weights), {"return": mean}

    def loss(self, prepared: Nest, progress: Tensor) -> tuple[Tensor, Metrics]:
        noise, advantage = prepared
        pairs = zip(self.model.trainable_variables, noise, strict=True)
        return -tf.add_n([tf.reduce_sum(w * tf.tensordot(advantage, e, 2)) for w, e in pairs]), {}
