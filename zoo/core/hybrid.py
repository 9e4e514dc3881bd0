"""Distributions over actions that hold real numbers, alone or beside choices."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core import noise
from zoo.core.policy import MaskedCategorical
from zoo.core.types import Nest, Tensor


@dataclasses.dataclass
class SquashedNormal:
    """Independent normal variables on the last axis, each squashed by tanh to within its limit.

    Like `MaskedCategorical`, it imports TensorFlow Probability only for learning.
    """

    mean: Tensor
    deviation: Tensor
    limits: np.ndarray

    def mode(self) -> Tensor:
        """Returns the squashed mean, which stands in for the mode."""
        return self.limits * tf.tanh(self.mean / self.limits)

    def log_prob(self, action: Tensor) -> Tensor:
        """Is exact for its own samples even at the limits, since bijectors cache their input."""
        return tf.reduce_sum(self.transformed.log_prob(action), axis=-1)

    @functools.cached_property
    def transformed(self) -> Any:
        tfp = noise.probability()
        squash = tfp.bijectors.Chain([tfp.bijectors.Scale(self.limits), tfp.bijectors.Tanh()])
        normal = tfp.distributions.Normal(self.mean / self.limits, self.deviation / self.limits)
        return tfp.distributions.TransformedDistribution(normal, squash)


class Hybrid(NamedTuple):
    """Choices and real numbers that are drawn independently. An action is a pair of them."""

    choices: MaskedCategorical
    reals: Any

    def mode(self) -> Nest:
        return self.choices.mode(), self.reals.mode()

    def log_prob(self, action: Nest) -> Tensor:
        return self.choices.log_prob(action[0]) + self.reals.log_prob(action[1])

    def entropy(self) -> Tensor:
        return self.choices.entropy() + self.reals.entropy()


@noise.sample.register(SquashedNormal)
def _sample_squashed(distribution: SquashedNormal, keys: Tensor) -> Tensor:
    return noise.sample(distribution.transformed, keys)


@noise.sample.register(Hybrid)
def _sample_hybrid(distribution: Hybrid, keys: Tensor) -> Nest:
    return tuple(noise.sample(x, noise.fold(keys, n)) for n, x in enumerate(distribution))
