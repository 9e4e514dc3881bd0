"""Schedules for hyperparameters, such as the learning rate or the entropy weight.

A schedule is a function of `progress`, the fraction of the stage's steps that are done. In gin:

    Reinforce.entropy_weight = @Linear()
    Linear.start = 0.05
"""

import dataclasses
import math
from collections.abc import Callable
from typing import TypeAlias

import gin
import tensorflow as tf

from zoo.core.types import Tensor

Schedule: TypeAlias = float | Callable[[Tensor], Tensor]


def value_at(schedule: Schedule, progress: Tensor) -> Tensor:
    """Returns the schedule's value at `progress`. A plain number is a constant schedule."""
    return schedule(progress) if callable(schedule) else float(schedule)


@gin.register(module="zoo")
@dataclasses.dataclass(frozen=True)
class Linear:
    """Linear interpolation from `start` to `end` over the stage."""

    start: float
    end: float = 0.0

    def __call__(self, progress: Tensor) -> Tensor:
        return self.start + (self.end - self.start) * progress


@gin.register(module="zoo")
@dataclasses.dataclass(frozen=True)
class Cosine:
    """Cosine decay from `start` to `end`. `warmup` is the fraction spent on a linear warm-up."""

    start: float
    end: float = 0.0
    warmup: float = 0.0

    def __call__(self, progress: Tensor) -> Tensor:
        value = self.end + (self.start - self.end) * (1 + tf.cos(math.pi * progress)) / 2
        return value * tf.minimum(progress / self.warmup, 1.0) if self.warmup else value


@gin.register(module="zoo")
@dataclasses.dataclass(frozen=True)
class StepDecay:
    """Step decay: halves `start` after each fraction `every` of the stage, down to `end`."""

    start: float
    end: float = 0.0
    every: float = 0.1

    def __call__(self, progress: Tensor) -> Tensor:
        return tf.maximum(self.start * 0.5 ** tf.floor(progress / self.every), self.end)
