"""An update that notes when each step ends. `benchmarks.workers` puts it into a recipe."""

import signal
import time
from pathlib import Path

import gin
import keras
import tensorflow as tf

from zoo.algorithms.minibatches import MinibatchUpdate
from zoo.core.learner import Learner
from zoo.core.learning import Draw


@gin.register(module="benchmarks")
class TimedUpdate(MinibatchUpdate):
    """The chief adds a line to `log` for each step, and stops the run after `steps` in all."""

    def __init__(self, learner: Learner, optimizer: keras.Optimizer, log: str, steps: int):
        super().__init__(learner, optimizer)
        cluster = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        self._log, self._steps, self._is_chief = Path(log), steps, not cluster.task_id

    def __call__(self, draw: Draw) -> dict[str, float]:
        metrics = super().__call__(draw)
        if self._is_chief:
            with self._log.open("a") as file:
                print(id(self), time.monotonic(), file=file)
            if self._log.read_text().count("\n") == self._steps:
                signal.raise_signal(signal.SIGTERM)
        return metrics
