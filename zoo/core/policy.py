"""The contract of a network that makes one decision after another."""

from typing import NamedTuple

import keras
import tensorflow as tf
import tensorflow_probability as tfp

from zoo.core import loops
from zoo.core.types import Nest, Tensor

# Finite, because -inf turns entropies into NaN and is not valid JSON.
ILLEGAL_LOGIT = -1e9


class Decision(NamedTuple):
    """A policy's output. The distribution's batch shape is the value's shape."""

    distribution: tfp.distributions.Distribution
    value: Tensor
    """The return expected from here on; zeros for a policy without a critic."""


class Scores(NamedTuple):
    """A policy's view of recorded actions. Each field is `[B, R, T]` or `[B, R, T, A]`."""

    log_prob: Tensor
    entropy: Tensor
    value: Tensor

    @classmethod
    def of(cls, decision: Decision, action: Nest) -> "Scores":
        distribution = decision.distribution
        return cls(distribution.log_prob(action), distribution.entropy(), decision.value)


class Policy(keras.Model):
    """`encode` an instance once, then `step` once per decision.

    A subclass creates all its weights in its constructor and returns the constructor's arguments
    from `get_config`, so that it can be stored and loaded without gin.
    """

    def encode(self, instance: Nest) -> Nest:
        """Whatever can be computed once and shared by all steps and rollouts; `[B, ...]`."""
        return instance

    def initial_memory(self, batch_shape: Tensor) -> Nest:
        """The recurrent state before the first step. `batch_shape` is `[B, R]`."""
        return ()

    def first_memory(self, encoding: Nest, keys: Tensor) -> Nest:
        """Override this instead if the memory starts from the instance. `keys` is `[B, R]`."""
        return self.initial_memory(tf.shape(keys))

    def step(self, encoding: Nest, observation: Nest, memory: Nest) -> tuple[Decision, Nest]:
        """The next decision of each rollout, and the memory after it."""
        raise NotImplementedError

    def score(self, encoding: Nest, observations: Nest, actions: Nest, memory: Nest) -> Scores:
        """Replays recorded steps, `[B, R, T, ...]`. Override it to score all in one pass."""

        def replay(memory: Nest, time: Tensor) -> tuple[Nest, Scores]:
            decision, memory = self.step(encoding, loops.at_time(observations, time), memory)
            return memory, Scores.of(decision, loops.at_time(actions, time))

        length = tf.shape(tf.nest.flatten(actions)[0])[loops.TIME_AXIS]
        scores: Scores = loops.scan(replay, memory, length)[1]
        return scores


def masked_categorical(logits: Tensor, legal: Tensor) -> tfp.distributions.Categorical:
    """A choice along the last axis that gives illegal actions no probability."""
    return tfp.distributions.Categorical(logits=tf.where(legal, logits, ILLEGAL_LOGIT))
