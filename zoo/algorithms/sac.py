"""Soft actor-critic, for actions that hold choices, real numbers or both."""

import dataclasses
import math
from typing import Any, NamedTuple, Protocol

import gin
import keras
import numpy as np
import tensorflow as tf

from zoo.algorithms import losses, returns
from zoo.algorithms.replay import Steps
from zoo.algorithms.scales import ObservationScale, ReturnScale
from zoo.core import noise, replicas
from zoo.core.hybrid import Hybrid
from zoo.core.learning import Objective
from zoo.core.policy import ILLEGAL_LOGIT, Decision, MaskedCategorical
from zoo.core.types import Metrics, Nest, Tensor
from zoo.errors import require_counts, require_number
from zoo.layers.mlp import MLP

# The critics see real numbers this many times enlarged, or a long observation would drown them.
_ACTION_GAIN = 3.0
# The log of the error that an untrained critic expects, in typical returns.
_FIRST_LOG_SCALE = -2.5
# When fine-tuning, the actor waits for the new critics for this share of the stage.
_CRITIC_HEAD_START = 0.1
# Separate random streams, for the next action, the actor's action and the order of a sequence.
_NEXT, _ACTOR, _ORDER = range(3)


class Actor(Protocol):
    """What `SAC` needs of a policy."""

    layers: list[keras.Layer]
    row_size: int
    feature_size: int
    option_count: int
    """The number of options, summed over the choices in an action."""
    real_count: int
    is_pretrained: bool

    def step(self, encoding: Nest, observation: Tensor, memory: Nest) -> tuple[Decision, Nest]: ...

    def features(self, observation: Tensor) -> Tensor: ...

    def normalize_by(self, centre: Tensor, spread: Tensor) -> None: ...


class _Proposal(NamedTuple):
    """What the actor would do. Actions are `[..., option_count + real_count]`."""

    action: Tensor
    """Each option's probability, and then a sample of the real numbers."""
    likeliest: Tensor
    """Each option's probability over that of its choice's best, and then the real numbers' mode."""
    excess_entropy: Tensor
    """How far the entropy lies above its target, `[..., 2]`: of the choices and of the reals."""


@gin.register(module="zoo")
@dataclasses.dataclass
class SAC(Objective):
    """Soft actor-critic (Haarnoja et al., 2018), on sequences from a replay buffer.

    The targets are lambda-returns, computed once for a whole batch. A trace fades where the stored
    action is far from today's policy, so old steps count as if they were single.

    Each of the two critics sees the observation and the real numbers. It gives a base value, and a
    term for each option that is added if that option is chosen. So the expectation over the choices
    is exact, and only the real numbers are sampled. A second head predicts the size of the
    critic's own error, by which `losses.scaled_regression` weights it.
    """

    model: Actor
    discount: float | None = None
    """By default 0.99, or 0.995 if an action holds only choices."""
    trace_lambda: float = 0.7
    trace_tolerance: float = 0.1
    """The mean squared distance from the policy's real numbers at which a trace fades to 1/e."""
    width: int = 128
    """The size of each critic's two hidden layers."""
    target_rate: float = 0.5
    """How far the target critics move towards the critics before each batch."""
    choice_entropy: float = 0.2
    """The target for the choices' entropy, as a share of the most that the mask allows."""
    real_entropy: float = -0.5
    """The target for the entropy of each real number, in nats."""
    temperature: float = 0.005
    """The first weight of the entropy, which is then learned."""

    def __post_init__(self) -> None:
        require_counts("SAC", width=self.width)
        for name in ("trace_lambda", "target_rate", "choice_entropy"):
            require_number(f"SAC.{name}", getattr(self, name), 0, 1)
        usual = 0.99 if self.model.real_count else 0.995
        self._discount = usual if self.discount is None else self.discount
        require_number("SAC.discount", self._discount, 0, 0.99999)
        for name in ("trace_tolerance", "temperature"):
            require_number(f"SAC.{name}", getattr(self, name), 1e-9)
        self._critics = [self._make_critic() for _ in range(2)]
        self._targets = [self._make_critic() for _ in range(2)]
        for target, critic in zip(self._targets, self._critics, strict=True):
            target.set_weights(critic.get_weights())
        temperature = self.temperature / (10 if self.model.is_pretrained else 1)
        self._log_temperatures = keras.Variable(np.full(2, math.log(temperature), np.float32))
        self._terminations = keras.Variable("zeros", (), trainable=False)
        self._observations, self._returns = ObservationScale(self.model.row_size), ReturnScale()
        self.weights = [*_weights_of(self._critics), self._log_temperatures]
        statistics = self._terminations, *self._observations.variables, *self._returns.variables
        self.variables = [*self.weights, *_weights_of(self._targets), *statistics]
        self._compiled_examples = tf.function(self._examples, jit_compile=True, autograph=False)

    def prepare(self, batch: tuple[Steps, Tensor]) -> tuple[Nest, Metrics]:
        """Takes sequences, `[N, T, ...]`, with a key each, and returns their N * T steps."""
        steps, keys = batch
        weights = replicas.mean_weights(tf.ones([tf.size(steps.reward)]))
        if not self.model.is_pretrained:
            self.model.normalize_by(*self._observations.update(steps.observation[:, 0]))
        terminations = replicas.total(tf.reduce_sum(tf.cast(steps.terminated, tf.float32)))
        is_episodic = self._terminations + terminations > 0
        self._terminations.assign_add(terminations)
        scale = self._returns.update(steps.reward, steps.terminated, self._discount)
        scaled = steps._replace(reward=steps.reward / scale)
        examples = self._compiled_examples(scaled, keys, is_episodic)
        reward = replicas.weighted_sum(_merged(steps.reward), weights)
        return (*examples, weights), {"reward": reward}

    def loss(self, prepared: Nest, progress: Tensor) -> tuple[Tensor, Metrics]:
        observation, action, target, keys, weights = prepared
        values, error_heads = self._predict(self._critics, observation, action)
        critic_losses = losses.scaled_regression(values, target, 2 * error_heads + _FIRST_LOG_SCALE)
        value_loss = replicas.weighted_sum(tf.reduce_sum(critic_losses, axis=0), weights)

        # The actor's loss costs the most for each row, and half of them are enough.
        half = observation.shape[0] // 2
        observation, keys, weights = observation[:half], keys[:half], 2 * weights[:half]
        proposal = self._propose(observation, keys)
        # The critics are held fixed, by following their slope at the proposed action.
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(fixed := tf.stop_gradient(proposal.action))
            value = tf.reduce_mean(self._predict(self._critics, observation, fixed)[0], axis=0)
        slope = tf.stop_gradient(tape.gradient(value, fixed))
        gain = tf.reduce_sum(slope * proposal.action, axis=-1)
        excess = tf.reduce_sum(proposal.excess_entropy * weights[:, None], axis=0)
        bonus = tf.reduce_sum(tf.stop_gradient(tf.exp(self._log_temperatures)) * excess)
        policy_loss = -replicas.weighted_sum(gain, weights) - bonus
        temperature_loss = tf.reduce_sum(self._log_temperatures * tf.stop_gradient(excess))

        # These two matter only for their gradients, so they add nothing to the loss that is logged.
        has_started = progress >= (_CRITIC_HEAD_START if self.model.is_pretrained else 0.0)
        surrogate = tf.where(has_started, policy_loss + temperature_loss, 0.0)
        metrics = {
            "value": replicas.weighted_sum(value, weights),
            "excess_entropy": tf.reduce_sum(excess),
        }
        return value_loss + (surrogate - tf.stop_gradient(surrogate)), metrics

    def _make_critic(self) -> MLP:
        inputs = self.model.feature_size + self.model.real_count
        outputs = 2 * (1 + self.model.option_count)
        return MLP(inputs, self.width, self.width, outputs, starts_at_zero=True, normalizes=True)

    def _examples(self, steps: Steps, keys: Tensor, is_episodic: Tensor) -> Nest:
        """Returns each step's observation, action, target and key, in an order for minibatches."""
        for layer in (*self.model.layers, *self._critics):
            if isinstance(layer, MLP):
                layer.rescale()
        for target, weight in zip(*map(_weights_of, (self._targets, self._critics)), strict=True):
            target.assign_add(self.target_rate * (weight - target))

        keys = noise.split(keys, length := steps.reward.shape[1])
        following = self._propose(steps.next_observation, noise.fold(keys, _NEXT))
        values, _ = self._predict(self._targets, steps.next_observation, following.action)
        # Caution pays where a fall ends the episode. Elsewhere it only slows learning.
        value = tf.where(is_episodic, tf.reduce_min(values, axis=0), tf.reduce_mean(values, axis=0))
        value += tf.reduce_sum(tf.exp(self._log_temperatures) * following.excess_entropy, -1)
        agreement = self._agreement(tf.roll(steps.action, -1, axis=1), following.likeliest)
        lambdas = tf.where(steps.is_last, 0.0, self.trace_lambda * agreement)
        discounts = tf.where(steps.terminated, 0.0, self._discount)
        with_rollout_axis = (x[:, None] for x in (steps.reward, value, discounts, lambdas))
        target = returns.lambda_returns(*with_rollout_axis)[:, 0]

        # Neighbouring rows then come from different sequences, and from any place in them.
        start = tf.cast(length * noise.uniform(noise.fold(keys[:, :1], _ORDER)), tf.int32)
        order = (start + tf.range(length)) % length
        examples = steps.observation, steps.action, target, noise.fold(keys, _ACTOR)
        shuffled = (tf.gather(x, order, batch_dims=1) for x in examples)
        return tuple(_merged(tf.experimental.numpy.swapaxes(x, 0, 1)) for x in shuffled)

    def _predict(self, critics: list[MLP], observation: Tensor, action: Tensor) -> list[Tensor]:
        """Returns each critic's value and its second head, for the error, both `[2, ...]`."""
        chosen, reals = self._split(action)
        inputs = tf.concat([self.model.features(observation), _ACTION_GAIN * reals], axis=-1)
        heads = tf.split(tf.stack([critic(inputs) for critic in critics]), 2, axis=-1)
        return [head[..., 0] + tf.reduce_sum(head[..., 1:] * chosen, axis=-1) for head in heads]

    def _propose(self, observation: Tensor, keys: Tensor) -> _Proposal:
        distribution = self.model.step((), observation, ())[0].distribution
        is_hybrid = isinstance(distribution, Hybrid)
        choices, reals = distribution if is_hybrid else (distribution, distribution)
        nothing = _Proposal(observation[..., :0], observation[..., :0], tf.zeros(keys.shape))
        parts = (
            self._propose_choices(choices) if self.model.option_count else nothing,
            self._propose_reals(reals, keys) if self.model.real_count else nothing,
        )
        action, likeliest, excess = zip(*parts, strict=True)
        return _Proposal(tf.concat(action, -1), tf.concat(likeliest, -1), tf.stack(excess, -1))

    def _propose_choices(self, choices: MaskedCategorical) -> _Proposal:
        logits = choices.logits
        legal_counts = tf.reduce_sum(tf.cast(logits > ILLEGAL_LOGIT / 2, tf.float32), axis=-1)
        target = self.choice_entropy * choices.total(tf.math.log(legal_counts))
        odds = tf.exp(logits - tf.reduce_max(logits, axis=-1, keepdims=True))
        probabilities = choices.joined(tf.nn.softmax(logits))
        return _Proposal(probabilities, choices.joined(odds), choices.entropy() - target)

    def _propose_reals(self, reals: Any, keys: Tensor) -> _Proposal:
        sample, target = noise.sample(reals, keys), self.real_entropy * self.model.real_count
        return _Proposal(sample, reals.mode(), -reals.log_prob(sample) - target)

    def _agreement(self, action: Tensor, likeliest: Tensor) -> Tensor:
        """Returns how much a stored action resembles the policy's, from 0 to 1."""
        (chosen, reals), (odds, mode) = self._split(action), self._split(likeliest)
        distance = tf.reduce_sum((reals - mode) ** 2, axis=-1) / max(self.model.real_count, 1)
        odds = tf.reduce_prod(tf.where(chosen > 0, odds, 1.0), axis=-1)
        return odds * tf.exp(-distance / self.trace_tolerance)

    def _split(self, action: Tensor) -> tuple[Tensor, Tensor]:
        return action[..., : self.model.option_count], action[..., self.model.option_count :]


def _weights_of(networks: list[MLP]) -> list[keras.Variable]:
    return [weight for network in networks for weight in network.weights]


def _merged(x: Tensor) -> Tensor:
    """Joins the first two axes."""
    return tf.reshape(x, [-1, *x.shape[2:]])
