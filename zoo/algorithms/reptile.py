"""First-order meta-learning, which finds weights that adapt to a new task in a few updates."""

import dataclasses
from collections.abc import Callable, Sequence

import gin
import keras
import numpy as np

from zoo.algorithms.minibatches import MinibatchUpdate
from zoo.algorithms.optimizers import Adam
from zoo.core.learner import Learner, Update, mean_metrics
from zoo.core.learning import Draw
from zoo.errors import require, require_counts


@gin.register(module="zoo")
class Reptile(Update):
    """The Reptile meta-learning update (Nichol et al., 2018), around any inner update.

    Each task starts from the shared weights with a fresh inner optimiser, and adapts them. The
    stage's optimiser then takes one step, using as its gradient the mean over tasks of (shared -
    adapted) / (inner learning rate * inner optimiser steps).

    Args:
        learner: Collects batches and computes gradients.
        optimizer: The stage's optimiser, which takes the outer step.
        tasks: The number of tasks per outer step. The data gets each one's seed as `Draw.task`.
        inner_steps: The number of inner updates per task.
        inner_update: Builds the inner `Update` from the learner and the inner optimiser.
        inner_optimizer: Builds the inner optimiser from a `learning_rate`.
        inner_learning_rate: The learning rate of the inner optimiser.
    """

    def __init__(
        self,
        learner: Learner,
        optimizer: keras.Optimizer,
        tasks: int = 10,
        inner_steps: int = 1,
        inner_update: Callable[[Learner, keras.Optimizer], Update] = MinibatchUpdate,
        inner_optimizer: Callable[..., keras.Optimizer] = Adam,
        inner_learning_rate: float = 5e-4,
    ):
        require_counts("Reptile", tasks=tasks, inner_steps=inner_steps)
        require(inner_learning_rate > 0, "Reptile.inner_learning_rate must be above 0.")
        self.tasks, self.inner_steps, self.inner_rate = tasks, inner_steps, inner_learning_rate
        self._weights = learner.weights
        self._inner_optimizer = inner_optimizer(learning_rate=inner_learning_rate)
        self._inner_update = inner_update(learner, self._inner_optimizer)
        self._fresh_optimizer = [v.numpy() for v in self._inner_optimizer.variables]
        self._apply = learner.applier(optimizer)

    def __call__(self, draw: Draw) -> dict[str, float]:
        shared = [weight.numpy() for weight in self._weights]
        gradients = [np.zeros_like(value) for value in shared]
        seen = []
        for task in range(self.tasks):
            _assign(self._inner_optimizer.variables, self._fresh_optimizer)
            task_seed = (*draw.stream, task)
            for step in range(self.inner_steps):
                inner = dataclasses.replace(draw, stream=(*task_seed, step), task=task_seed)
                seen.append(self._inner_update(inner))
            scale = self.inner_rate * int(self._inner_optimizer.iterations.numpy()) * self.tasks
            for gradient, start, adapted in zip(gradients, shared, self._weights, strict=True):
                gradient += (start - adapted.numpy()) / scale
            _assign(self._weights, shared)
        self._apply([keras.ops.convert_to_tensor(gradient) for gradient in gradients])
        return mean_metrics(seen)


def _assign(variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
