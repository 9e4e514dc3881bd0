"""Values that change over a stage, as functions of the share of its steps that are done."""

import dataclasses
import math
from collections.abc import Callable
from typing import TypeAlias

import gin
import tensorflow as tf

from zoo.core.types import Tensor

Schedule: TypeAlias = float | Callable[[Tensor], Tensor]


def value_at(schedule: Schedule, progress: Tensor) -> Tensor:
    """The schedule's value; a plain number is a constant schedule."""
    return schedule(progress) if callable(schedule) else float(schedule)


@gin.register(module="zoo")
@dataclasses.dataclass(frozen=True)
class Linear:
    """A straight line from `start` to `end`."""

    start: float
    end: float = 0.0

    def __call__(self, progress: Tensor) -> Tensor:
        return self.start + (self.end - self.start) * progress


@gin.register(module="zoo")
@dataclasses.dataclass(frozen=True)
class Cosine:
    """Half a cosine wave from `start` to `end`, faded in over the first `warmup` of the stage."""

    start: float
    end: float = 0.0
    warmup: float = 0.0

    def __call__(self, progress: Tensor) -> Tensor:
        value = self.end + (self.start - self.end) * (1 + tf.cos(math.pi * progress)) / 2
        return value * tf.minimum(progress / self.warmup, 1.0) if self.warmup else value


@gin.register(module="zoo")
@dataclasses.dataclass(frozen=True)
class StepDecay:
    """From `start`, halved after `every` share of the stage, but never below `end`."""

    start: float
    end: float = 0.0
    every: float = 0.1

    def __call__(self, progress: Tensor) -> Tensor:
        return tf.maximum(self.start * 0.5 ** tf.floor(progress / self.every), self.end)
