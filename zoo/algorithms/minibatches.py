"""The usual update: collect a batch, then descend on it."""

import gin
import keras

from zoo.core.learner import Learner, Update, mean_metrics
from zoo.core.learning import Draw
from zoo.errors import require, require_counts


@gin.configurable(module="zoo")  # Not just registered, so that bindings reach it as a default.
class MinibatchUpdate(Update):
    """Passes over each batch `epochs` times, in `minibatches` parts of whole instances."""

    def __init__(
        self, learner: Learner, optimizer: keras.Optimizer, epochs: int = 1, minibatches: int = 1
    ):
        require_counts("MinibatchUpdate", epochs=epochs, minibatches=minibatches)
        batch_size, replicas = learner.source.batch_size, learner.strategy.num_replicas_in_sync
        require(
            batch_size % (minibatches * replicas) == 0,
            f"The source's batch_size ({batch_size}) must be a multiple of "
            f"MinibatchUpdate.minibatches ({minibatches}) times the replicas ({replicas}).",
        )
        self.learner, self.epochs, self.minibatches = learner, epochs, minibatches
        self._apply = learner.applier(optimizer)

    def __call__(self, draw: Draw) -> dict[str, float]:
        batch, batch_metrics = self.learner.collect(draw)
        seen = []
        for part in self.epochs * list(range(self.minibatches)):
            gradients, metrics = self.learner.gradients(
                batch, draw.progress, part, self.minibatches
            )
            self._apply(gradients)
            seen.append(metrics)
        return batch_metrics | mean_metrics(seen)
