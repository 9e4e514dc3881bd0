"""The contract of a network that makes one decision after another."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core import loops, noise
from zoo.core.network import Network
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
    """The predicted logit of each action being legal. Its last axis is the actions."""
    legal: Tensor
    is_favourite_legal: Tensor
    """Whether the likeliest action would be legal even without the mask."""

    @classmethod
    def of(cls, decision: Decision, action: Nest, *validity: Tensor) -> "MaskedScores":
        return cls(*Scores.of(decision, action), *validity)


class Policy(Network):
    """A network that makes a sequence of decisions.

    A rollout calls `encode` once for each instance, and then `step` once for each decision. A
    subclass must define `step`, and follows the rules of `Network`.
    """

    def call(self, inputs: Mapping[str, Nest]) -> dict[str, Nest]:
        """Makes one decision in each rollout.

        Args:
            inputs: The simulator's `instance`, `[B, ...]`, and its `observation`, `[B, R, ...]`.
                After the first step, add the `memory` that the previous call returned.

        Returns:
            The likeliest `action` and the critic's `value`, both `[B, R, ...]`. A categorical
            policy adds its `logits`, and a recurrent one its `memory`.
        """
        encoding, observation = self.encode(inputs.get("instance", ())), inputs["observation"]
        if (memory := inputs.get("memory")) is None:
            rollouts = tf.shape(tf.nest.flatten(observation)[0])[:2]
            memory = self.first_memory(encoding, tf.zeros(rollouts, tf.uint64))
        (distribution, value), memory = self.step(encoding, observation, memory)
        outputs = {"action": distribution.mode(), "value": value}
        if hasattr(distribution, "logits_parameter"):
            outputs["logits"] = distribution.logits_parameter()
        return outputs | ({"memory": memory} if tf.nest.flatten(memory) else {})

    def encode(self, instance: Nest) -> Nest:
        """Returns what can be computed once and shared by all steps and rollouts, `[B, ...]`."""
        return instance

    def initial_memory(self, batch_shape: Tensor) -> Nest:
        """Returns the recurrent state before the first step. `batch_shape` is `[B, R]`."""
        return ()

    def first_memory(self, encoding: Nest, keys: Tensor) -> Nest:
        """Override this instead if the first state depends on the instance. `keys` is `[B, R]`."""
        return self.initial_memory(tf.shape(keys))

    def step(self, encoding: Nest, observation: Nest, memory: Nest) -> tuple[Decision, Nest]:
        """Returns the next decision of each rollout, and the recurrent state after it."""
        raise NotImplementedError

    def score(self, encoding: Nest, observations: Nest, actions: Nest, memory: Nest) -> Scores:
        """Scores recorded steps, `[B, R, T, ...]`, one by one. Override it to do so in one pass."""

        def replay(memory: Nest, time: Tensor) -> tuple[Nest, Scores]:
            decision, memory = self.step(encoding, loops.at_time(observations, time), memory)
            return memory, Scores.of(decision, loops.at_time(actions, time))

        length = tf.shape(tf.nest.flatten(actions)[0])[loops.TIME_AXIS]
        scores: Scores = loops.scan(replay, memory, length)[1]
        return scores


class MemorylessPolicy(Policy):
    """A policy whose `step` takes any leading axes, so that all steps are scored in one pass."""

    def score(self, encoding: Nest, observations: Nest, actions: Nest, memory: Nest) -> Scores:
        return Scores.of(self.step(encoding, observations, memory)[0], actions)


def masked_categorical(logits: Tensor, legal: Tensor) -> Any:
    """Returns a TFP categorical distribution over the last axis, without the illegal actions."""
    return MaskedCategorical(logits, legal).as_categorical()


class MaskedCategorical:
    """A categorical distribution over the last axis, in which illegal actions have no probability.

    Unlike `masked_categorical`, it imports TensorFlow Probability only for learning. That import
    takes longer than most solves do.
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

    def total(self, values: Tensor) -> Tensor:
        """Sums values, one for each choice in an action. Here there is only one."""
        return values

    def joined(self, values: Tensor) -> Tensor:
        """Puts values that are shaped like the logits on one axis, without any padding."""
        return values

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.as_categorical(), name)

    def as_categorical(self) -> Any:
        return noise.distributions().Categorical(logits=self.logits)


class MultiCategorical(MaskedCategorical):
    """Independent choices that make one action. The logits are `[..., choices, options]`."""

    is_real: np.ndarray
    """Which of the logits are not padding, `[choices, options]`. `of_joined` sets it."""

    @classmethod
    def of_joined(
        cls, logits: Tensor, counts: Sequence[int], legal: Tensor = None
    ) -> "MultiCategorical":
        """Takes the options of all choices on one axis, and how many of them each choice has."""
        options = np.arange(max(counts))
        is_real = options < np.array(counts)[:, None]
        places = np.where(is_real, np.cumsum([0, *counts[:-1]])[:, None] + options, 0)
        choices = cls(tf.gather(MaskedCategorical(logits, legal).logits, places, axis=-1), is_real)
        choices.is_real = is_real
        return choices

    def log_prob(self, action: Tensor) -> Tensor:
        return self.total(super().log_prob(action))

    def entropy(self) -> Tensor:
        return self.total(super().entropy())

    def total(self, values: Tensor) -> Tensor:
        return tf.reduce_sum(values, axis=-1)

    def joined(self, values: Tensor) -> Tensor:
        flat = tf.reshape(values, [*tf.unstack(tf.shape(values)[:-2]), self.is_real.size])
        return tf.gather(flat, np.flatnonzero(self.is_real), axis=-1)


class PlackettLuce(MaskedCategorical):
    """A distribution over rankings, for a safety layer that may refuse the first choice.

    An action holds a preference for each option: the logits plus Gumbel noise, whose order is a
    draw without replacement. Its probability is taken to be that of its first choice alone.
    """

    def sample(self, sample_shape: Any = (), seed: Any = None) -> Tensor:
        return noise.distributions().Gumbel(self.logits, 1.0).sample(sample_shape, seed)

    def prob(self, action: Tensor) -> Tensor:
        return tf.exp(self.log_prob(action))

    def mode(self) -> Tensor:
        return self.logits

    def log_prob(self, action: Tensor) -> Tensor:
        return super().log_prob(MaskedCategorical(action).mode())


class PartialRanking(PlackettLuce):
    """A `PlackettLuce` that gives an action the probability of its whole ranking.

    The ranking ends before the options whose preference is `ILLEGAL_LOGIT`. Those with the opposite
    value are left out altogether, as if they had not been on offer.
    """

    def log_prob(self, action: Tensor) -> Tensor:
        is_left = action[..., None, :] <= action[..., None]
        left = tf.reduce_logsumexp(tf.where(is_left, self.logits[..., None, :], ILLEGAL_LOGIT), -1)
        is_ranked = tf.abs(action) < -ILLEGAL_LOGIT / 2
        return tf.reduce_sum(tf.where(is_ranked, self.logits - left, 0.0), axis=-1)


@noise.sample.register(MaskedCategorical)
def _sample_choice(choice: MaskedCategorical, keys: Tensor) -> Tensor:
    return type(choice)(noise.perturbed(choice.logits, keys)).mode()
