"""The control policy: an actor and a separate critic, on normalised observations."""

import gin
import keras
import numpy as np
import tensorflow as tf

from zoo.core import noise
from zoo.core.policy import Decision, MaskedCategorical, MemorylessPolicy
from zoo.core.types import Json, Nest, Tensor
from zoo.errors import require_counts
from zoo.layers.mlp import MLP
from zoo.problems.control.instances import Spaces


@gin.register(module="zoo.control")
@keras.saving.register_keras_serializable(package="zoo")
class ControlPolicy(MemorylessPolicy):
    """A continuous action is normal, in units where its bounds are -1 and 1.

    Args:
        spaces: The fields of `Spaces`, from the environment.
        width: Of each network's two hidden layers.
    """

    def __init__(self, spaces: Json, width: int = 64):
        super().__init__()
        require_counts("ControlPolicy", width=width)
        self.spaces, self.width = Spaces(**spaces), width
        size = self.spaces.observation_size
        states, choices = self.spaces.states, self.spaces.choices
        inputs = states[1] if states else size
        outputs = choices[1] if choices else len(self.spaces.low)
        self.centre = self.add_weight((size,), "zeros", trainable=False)
        self.spread = self.add_weight((size,), "ones", trainable=False)
        self.actor = MLP(inputs, width, width, outputs, starts_at_zero=True)
        self.critic = MLP(inputs, width, width, 1, starts_at_zero=True)
        self.log_deviation = None if choices else self.add_weight((outputs,), "zeros")
        self.built = True

    def get_config(self) -> Json:
        return {"spaces": dict(vars(self.spaces)), "width": self.width}

    def normalize_like(self, observations: np.ndarray) -> None:
        flat = observations.reshape(len(observations), -1).astype(float)
        self.centre.assign(flat.mean(axis=0))
        self.spread.assign(np.where(flat.std(axis=0) > 1e-8, flat.std(axis=0), 1.0))

    def step(self, encoding: Nest, observation: Tensor, memory: Nest) -> tuple[Decision, Nest]:
        """`observation` is flattened: `[..., size]`."""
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
        """A sampled action in the environment's own units, and within its bounds."""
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
