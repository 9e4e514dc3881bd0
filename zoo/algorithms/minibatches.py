"""The usual update, which collects a batch and takes gradient steps on it."""

from collections.abc import Iterator

import gin
import keras
import numpy as np

from zoo.core.learner import Learner, Update, mean_metrics
from zoo.core.learning import Draw
from zoo.errors import require, require_counts

_SHUFFLE_STREAM = 5


@gin.configurable(module="zoo")  # Not just registered, so that bindings reach it as a default.
class MinibatchUpdate(Update):
    """Collects a batch, and takes one gradient step on each of its minibatches in each epoch.

    Args:
        learner: Collects batches and computes gradients.
        optimizer: Applies them.
        epochs: The number of passes over each batch.
        minibatches: The number of parts that a batch is split into. Instances stay whole.
        shuffle: Whether every epoch after the first deals the instances out afresh.
    """

    def __init__(
        self,
        learner: Learner,
        optimizer: keras.Optimizer,
        epochs: int = 1,
        minibatches: int = 1,
        shuffle: bool = True,
    ):
        require_counts("MinibatchUpdate", epochs=epochs, minibatches=minibatches)
        batch_size, replicas = learner.source.batch_size, learner.strategy.num_replicas_in_sync
        require(
            batch_size % (minibatches * replicas) == 0,
            f"The source's batch_size ({batch_size}) must be a multiple of "
            f"MinibatchUpdate.minibatches ({minibatches}) times the replicas ({replicas}).",
        )
        self.learner, self.epochs, self.minibatches = learner, epochs, minibatches
        self.shuffle = shuffle
        self._apply = learner.applier(optimizer)

    def __call__(self, draw: Draw) -> dict[str, float]:
        batch, batch_metrics = self.learner.collect(draw)
        seen = []
        for part in self._parts(draw):
            gradients, metrics = self.learner.gradients(
                batch, draw.progress, part, self.minibatches
            )
            self._apply(gradients)
            seen.append(metrics)
        return batch_metrics | mean_metrics(seen)

    def _parts(self, draw: Draw) -> Iterator[np.ndarray]:
        """Yields, for each place in each minibatch, the run of rows that it is taken from.

        A row keeps its place within the minibatch. It thus stays on its replica, and the updates
        are the same for any number of replicas.
        """
        size = self.learner.source.batch_size // self.minibatches
        runs = np.repeat(np.arange(self.minibatches)[:, None], size, axis=1)
        rng = np.random.default_rng([*draw.stream, _SHUFFLE_STREAM])
        for epoch in range(self.epochs):
            yield from rng.permuted(runs, axis=0) if epoch and self.shuffle else runs


@gin.register(module="zoo")
class LoopedUpdate(MinibatchUpdate):
    """Makes one pass over a batch in many small steps, all within one compiled loop.

    A Keras optimiser cannot run in such a loop on several replicas, and float16 may have to repeat
    a step. In those cases it takes the same steps one by one.

    Args:
        learner: Collects batches and computes gradients.
        optimizer: Applies them.
        minibatch_size: The number of rows for each step.
    """

    def __init__(self, learner: Learner, optimizer: keras.Optimizer, minibatch_size: int = 128):
        require_counts("LoopedUpdate", minibatch_size=minibatch_size)
        parts, rest = divmod(learner.source.batch_size, minibatch_size)
        require(
            not rest,
            f"The source's batch_size ({learner.source.batch_size}) must be a multiple of "
            f"LoopedUpdate.minibatch_size ({minibatch_size}).",
        )
        super().__init__(learner, optimizer, epochs=1, minibatches=parts, shuffle=False)
        can_loop = learner.strategy.num_replicas_in_sync == 1 and learner.precision != "float16"
        self._loop = learner.looper(optimizer, parts) if can_loop else None

    def __call__(self, draw: Draw) -> dict[str, float]:
        if self._loop is None:
            return super().__call__(draw)
        batch, batch_metrics = self.learner.collect(draw)
        return batch_metrics | self._loop(batch, draw.progress)
