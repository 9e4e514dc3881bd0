"""The contract of a network that makes one decision after another."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from zoo.core import loops, noise
from zoo.core.types import Nest, Tensor

# Finite, because -inf turns entropies into NaN and is not valid JSON.
ILLEGAL_LOGIT = -1e9


class Decision(NamedTuple):
    """A policy's output. The distribution's batch shape is the value's shape."""

    distribution: Any
    """One of TensorFlow Probability's, or a `MaskedCategorical`."""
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


class MaskedScores(NamedTuple):
    """`Scores` from a policy that also predicts which actions are legal."""

    log_prob: Tensor
    entropy: Tensor
    value: Tensor
    validity_logits: Tensor
    """With a last axis of actions, as has `legal`."""
    legal: Tensor
    is_favourite_legal: Tensor
    """Whether the likeliest action would be legal even without the mask."""

    @classmethod
    def of(cls, decision: Decision, action: Nest, *validity: Tensor) -> "MaskedScores":
        return cls(*Scores.of(decision, action), *validity)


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


class MemorylessPolicy(Policy):
    """Its `step` takes any leading axes, so recorded steps are scored in one pass."""

    def score(self, encoding: Nest, observations: Nest, actions: Nest, memory: Nest) -> Scores:
        return Scores.of(self.step(encoding, observations, memory)[0], actions)


def masked_categorical(logits: Tensor, legal: Tensor) -> Any:
    """A choice along the last axis that gives illegal actions no probability."""
    return MaskedCategorical(logits, legal).as_categorical()


class MaskedCategorical:
    """As `masked_categorical`, but deciding does not import TensorFlow Probability.

    That import takes longer than most solves do, and only learning needs it.
    """

    def __init__(self, logits: Tensor, legal: Tensor = None):
        self.logits = logits if legal is None else tf.where(legal, logits, ILLEGAL_LOGIT)

    def logits_parameter(self) -> Tensor:
        return self.logits

    def mode(self) -> Tensor:
        return tf.argmax(self.logits, axis=-1, output_type=tf.int32)

    def log_prob(self, action: Tensor) -> Tensor:
        return self.as_categorical().log_prob(action)

    def entropy(self) -> Tensor:
        return self.as_categorical().entropy()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.as_categorical(), name)

    def as_categorical(self) -> Any:
        return noise.distributions().Categorical(logits=self.logits)


class PlackettLuce(MaskedCategorical):
    """A choice that comes with its fallbacks, for a shield that may refuse it.

    An action is a preference for each option: the logits plus Gumbel noise, whose order is a draw
    without replacement. Its probability is that of its first choice alone.
    """

    def mode(self) -> Tensor:
        return self.logits

    def log_prob(self, action: Tensor) -> Tensor:
        return super().log_prob(MaskedCategorical(action).mode())


@noise.sample.register(MaskedCategorical)
def _sample_choice(choice: MaskedCategorical, keys: Tensor) -> Tensor:
    return type(choice)(noise.perturbed(choice.logits, keys)).mode()
