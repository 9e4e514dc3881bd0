"""Control's two networks: an actor for off-policy learning, and an actor with a critic."""

from typing import Any

import gin
import keras
import tensorflow as tf

from zoo.core import loops, noise
from zoo.core.hybrid import SquashedNormal
from zoo.core.policy import Decision, Scores
from zoo.core.types import Json, Nest, Tensor
from zoo.errors import require, require_counts, require_whole
from zoo.layers.mlp import MLP
from zoo.problems.control.learning.base import ControlNetwork
from zoo.problems.control.spaces import MEMORY

_LOG_DEVIATIONS = -5.0, 1.0


@gin.register(module="zoo.control")
@keras.saving.register_keras_serializable(package="zoo")
class SoftActor(ControlNetwork):
    """The actor that `SAC` trains. The critics belong to that objective, and are not stored.

    A continuous action is drawn from a normal distribution, and squashed into its bounds.

    Args:
        spaces: The fields of `Spaces`, which describe the environment.
        width: The size of the two hidden layers.
    """

    def __init__(self, spaces: Json, width: int = 128, **kwargs: Any):
        super().__init__(spaces, **kwargs)
        require_counts("SoftActor", width=width)
        sizes = self.feature_size, width, width, self.option_count + 2 * self.real_count
        self.actor = MLP(*sizes, starts_at_zero=True, normalizes=True, name="actor")
        self.finish_building()

    def step(self, encoding: Nest, observation: Tensor, memory: Nest) -> tuple[Decision, Nest]:
        outputs = self.actor(self.features(observation))
        logits, mean, width = tf.split(outputs, [self.option_count, *[self.real_count] * 2], -1)
        least, most = _LOG_DEVIATIONS
        # The shift makes an untrained actor's samples about uniform within the bounds.
        deviation = tf.exp(least + (most - least) * tf.sigmoid(width + 1))
        reals = SquashedNormal(mean, deviation, self.spaces.squashing_limits())
        no_value = tf.zeros_like(outputs[..., 0])
        return Decision(self.distribution(observation, logits, reals), no_value), memory


@gin.register(module="zoo.control")
@keras.saving.register_keras_serializable(package="zoo")
class ControlPolicy(ControlNetwork):
    """An actor and a separate critic, for on-policy learners such as `PPO`.

    A continuous action is drawn from a normal distribution, and clipped to its bounds.

    Args:
        spaces: The fields of `Spaces`, which describe the environment.
        width: The size of the two hidden layers, in the actor and in the critic.
        memory: The size of a GRU that sums up the episode so far, for both of them. 0 means none.
    """

    def __init__(self, spaces: Json, width: int = 64, memory: int = 0, **kwargs: Any):
        super().__init__(spaces, **kwargs)
        require_counts("ControlPolicy", width=width)
        require_whole("ControlPolicy.memory", memory, low=0)
        self.width, inputs = width, self.feature_size + memory
        outputs = self.option_count + self.real_count
        self.actor = MLP(inputs, width, width, outputs, starts_at_zero=True, name="actor")
        self.critic = MLP(inputs, width, width, 1, starts_at_zero=True, name="critic")
        self.log_deviation = None
        if self.real_count:
            self.log_deviation = self.add_weight((self.real_count,), "zeros", name="log_deviation")
        if memory:
            require(
                all(part.name != MEMORY for part in self.spaces.observed),
                f"The export needs the name '{MEMORY}'. Rename that part of the observation.",
            )
            self.cell = keras.layers.GRUCell(memory, name="cell")
            self.cell.build((None, self.feature_size + outputs))
        self.memory_size = self.spaces.memory_size(memory)
        self.finish_building()

    def initial_memory(self, batch_shape: Tensor) -> Nest:
        return tf.zeros(tf.concat([batch_shape, [self.memory_size]], axis=0))

    def step(self, encoding: Nest, observation: Tensor, memory: Nest) -> tuple[Decision, Nest]:
        features = self.features(observation)
        if self.memory_size:
            memory = self._recall(features, memory)
            features = tf.concat([features, memory], axis=-1)
        return self._decide(observation, features), memory

    def remember(self, memory: Nest, action: Nest) -> Nest:
        return tf.concat([memory, self.encode_action(action)], -1) if self.memory_size else memory

    def score(self, encoding: Nest, observations: Nest, actions: Nest, memory: Nest) -> Scores:
        """With a memory, `encoding` says which steps ended an episode, `[B, R, T]`."""
        if not self.memory_size:
            return Scores.of(self.step(encoding, observations, memory)[0], actions)
        features = self.features(observations)

        def replay(carry: Nest, time: Tensor) -> tuple[Tensor, Tensor]:
            seen, action, ended = loops.at_time((features, actions, encoding), time)
            state = self._recall(seen, carry[0])
            return tf.where(ended[..., None], 0.0, self.remember(state, action)), state

        # Under XLA, `loops.scan` cannot take the gradient of a concatenation.
        times = tf.range(tf.shape(features)[loops.TIME_AXIS])
        _, by_time = tf.scan(replay, times, (memory, memory[..., : self.cell.units]))
        states = tf.transpose(by_time, [1, 2, 0, 3])
        return Scores.of(self._decide(observations, tf.concat([features, states], -1)), actions)

    def _recall(self, features: Tensor, memory: Tensor) -> Tensor:
        """Returns the GRU's next state. There may be any number of leading axes."""
        units = self.cell.units
        inputs = tf.concat([features, memory[..., units:]], axis=-1)
        before = memory[..., :units]
        flat_inputs = tf.reshape(inputs, [-1, inputs.shape[-1]])
        state, _ = self.cell(flat_inputs, [tf.reshape(before, [-1, units])])
        return tf.ensure_shape(tf.reshape(state, tf.shape(before)), before.shape)

    def _decide(self, observation: Tensor, features: Tensor) -> Decision:
        outputs, reals = self.actor(features), None
        logits, mean = outputs[..., : self.option_count], outputs[..., self.option_count :]
        if self.log_deviation is not None:
            normal = noise.distributions().Normal(mean, tf.exp(self.log_deviation) / 2)
            reals = noise.distributions().Independent(normal, 1)
        return Decision(
            self.distribution(observation, logits, reals), self.critic(features)[..., 0]
        )
