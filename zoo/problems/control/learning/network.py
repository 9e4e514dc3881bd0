"""The control policy: an actor and a separate critic, on normalised observations."""

from typing import Any

import gin
import keras
import numpy as np
import tensorflow as tf

from zoo.core import noise
from zoo.core.network import as_rows
from zoo.core.policy import Decision, MaskedCategorical, MemorylessPolicy
from zoo.core.types import Json, Nest, Tensor
from zoo.errors import require_counts
from zoo.layers.mlp import MLP
from zoo.problems.control.instances import Spaces


@gin.register(module="zoo.control")
@keras.saving.register_keras_serializable(package="zoo")
class ControlPolicy(MemorylessPolicy):
    """Acts in a Gymnasium environment.

    A continuous action is drawn from a normal distribution, in units where its bounds are -1 and 1.

    Args:
        spaces: The fields of `Spaces`, which describe the environment.
        width: The size of the two hidden layers, in the actor and in the critic.
    """

    def __init__(self, spaces: Json, width: int = 64, **kwargs: Any):
        super().__init__(**kwargs)
        require_counts("ControlPolicy", width=width)
        self.spaces, self.width = Spaces(**spaces), width
        size = self.spaces.observation_size
        states, choices = self.spaces.states, self.spaces.choices
        inputs = states[1] if states else size
        outputs = choices[1] if choices else len(self.spaces.low)
        self.centre = self.add_weight((size,), "zeros", trainable=False, name="centre")
        self.spread = self.add_weight((size,), "ones", trainable=False, name="spread")
        self.actor = MLP(inputs, width, width, outputs, starts_at_zero=True, name="actor")
        self.critic = MLP(inputs, width, width, 1, starts_at_zero=True, name="critic")
        self.log_deviation = (
            None if choices else self.add_weight((outputs,), "zeros", name="log_deviation")
        )
        self.finish_building()

    def get_config(self) -> Json:
        return super().get_config() | {"spaces": dict(vars(self.spaces)), "width": self.width}

    def call(self, observations: Tensor) -> Tensor:
        """Maps raw observations `[B, ...]` to the logits of discrete actions, `[B, actions]`.

        For continuous actions it returns the likeliest ones, in the environment's own units.
        """
        flat = as_rows("observations", observations, self.spaces.observation_size)
        distribution = self.step((), flat, ())[0].distribution
        return (
            distribution.logits
            if self.spaces.choices
            else self.for_environment(distribution.mode())
        )

    def normalize_like(self, observations: np.ndarray) -> None:
        flat = observations.reshape(len(observations), -1).astype(float)
        self.centre.assign(flat.mean(axis=0))
        self.spread.assign(np.where(flat.std(axis=0) > 1e-8, flat.std(axis=0), 1.0))

    def step(self, encoding: Nest, observation: Tensor, memory: Nest) -> tuple[Decision, Nest]:
        """Takes flattened observations, `[..., size]`."""
        if states := self.spaces.states:
            features = tf.one_hot(tf.cast(observation[..., 0], tf.int32) - states[0], states[1])
        else:
            # A good policy goes where random play never did, so the far reaches are squashed.
            normal = tf.clip_by_value((observation - self.centre) / self.spread, -1e6, 1e6)
            features = normal * tf.math.rsqrt(1 + tf.abs(normal) / 4)
        outputs, value = self.actor(features), self.critic(features)[..., 0]
        if self.log_deviation is None:
            return Decision(MaskedCategorical(outputs), value), memory
        normal = noise.distributions().Normal(outputs, tf.exp(self.log_deviation) / 2)
        return Decision(noise.distributions().Independent(normal, 1), value), memory

    def for_environment(self, action: Tensor) -> Tensor:
        """Converts a sampled action to the environment's own units, and clips it to its bounds."""
        if self.spaces.choices:
            return action + self.spaces.choices[0]
        low, high = (
            np.nan_to_num(np.array(bounds, float), nan=sign * np.inf, posinf=np.inf, neginf=-np.inf)
            for bounds, sign in ((self.spaces.low, -1), (self.spaces.high, 1))
        )
        is_bounded = (np.abs(low) < 1e30) & (np.abs(high) < 1e30)
        first, last = np.where(is_bounded, low, -1), np.where(is_bounded, high, 1)
        scaled = (first + last) / 2 + action * (last - first) / 2
        return tf.clip_by_value(scaled, low.astype(np.float32), high.astype(np.float32))
