"""The control policy: an actor and a separate critic, on normalised observations."""

from collections.abc import Mapping
from typing import Any

import gin
import keras
import numpy as np
import tensorflow as tf

from zoo.core import noise
from zoo.core.network import as_rows
from zoo.core.policy import Decision, MaskedCategorical, MemorylessPolicy, MultiCategorical
from zoo.core.types import Json, Nest, Tensor
from zoo.errors import require_counts
from zoo.layers.mlp import MLP
from zoo.problems.control.spaces import MASK, Input, Spaces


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
        states, ranges = self.spaces.states, self.spaces.action_ranges
        inputs = states[1] if states else size
        outputs = sum(count for _, count in ranges) or len(self.spaces.low)
        self.centre = self.add_weight((size,), "zeros", trainable=False, name="centre")
        self.spread = self.add_weight((size,), "ones", trainable=False, name="spread")
        self.actor = MLP(inputs, width, width, outputs, starts_at_zero=True, name="actor")
        self.critic = MLP(inputs, width, width, 1, starts_at_zero=True, name="critic")
        self.log_deviation = (
            None if ranges else self.add_weight((outputs,), "zeros", name="log_deviation")
        )
        self.finish_building()

    def call(self, observations: Tensor | Mapping[str, Tensor]) -> Tensor:
        """Maps raw observations `[B, ...]`, or the export's named inputs, to actions.

        For a `Discrete` action it returns the logits, `[B, actions]`. For any other it returns the
        likeliest action, in the environment's own units and shape.
        """
        if isinstance(observations, Mapping):
            rows = self.flatten(observations)
        else:
            size = self.spaces.observation_size + self.spaces.mask_size
            rows = as_rows("observations", observations, size)
        distribution = self.step((), rows, ())[0].distribution
        if self.spaces.choices:
            return distribution.logits
        return self.for_environment(distribution.mode())

    def flatten(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Joins named inputs into rows, as `gymnasium.spaces.flatten` does, and adds the mask."""
        pieces = []
        mask = [Input(MASK, [self.spaces.mask_size])] if self.spaces.is_masked else []
        for part in self.spaces.observed + mask:
            values = as_rows(part.name, inputs[part.name], part.size)
            if part.ranges:
                entry = np.repeat(range(part.size), [count for _, count in part.ranges])
                value = np.concatenate([first + np.arange(count) for first, count in part.ranges])
                values = tf.cast(tf.gather(values, entry, axis=1) == value, tf.float32)
            pieces.append(values)
        return tf.concat(pieces, axis=1)

    def normalize_like(self, observations: np.ndarray) -> None:
        flat = observations.reshape(len(observations), -1).astype(float)
        parts = self.spaces.observed
        # A one-hot value that random play seldom met would otherwise become a huge input.
        is_scaled = np.repeat([not part.ranges for part in parts], [x.flat_size for x in parts])
        self.centre.assign(flat.mean(axis=0) * is_scaled)
        self.spread.assign(np.where(is_scaled & (flat.std(axis=0) > 1e-8), flat.std(axis=0), 1.0))

    def step(self, encoding: Nest, observation: Tensor, memory: Nest) -> tuple[Decision, Nest]:
        """Takes the rows that `flatten` returns, with any leading axes."""
        spaces, legal = self.spaces, None
        if spaces.is_masked:
            size = spaces.observation_size
            observation, legal = observation[..., :size], observation[..., size:] != 0
        if states := spaces.states:
            features = tf.one_hot(tf.cast(observation[..., 0], tf.int32) - states[0], states[1])
        else:
            # A good policy goes where random play never did, so the far reaches are squashed.
            normal = tf.clip_by_value((observation - self.centre) / self.spread, -1e6, 1e6)
            features = normal * tf.math.rsqrt(1 + tf.abs(normal) / 4)
        outputs, value = self.actor(features), self.critic(features)[..., 0]
        if spaces.multi_choices:
            counts = [count for _, count in spaces.multi_choices]
            return Decision(MultiCategorical.of_joined(outputs, counts, legal), value), memory
        if self.log_deviation is None:
            return Decision(MaskedCategorical(outputs, legal), value), memory
        normal = noise.distributions().Normal(outputs, tf.exp(self.log_deviation) / 2)
        return Decision(noise.distributions().Independent(normal, 1), value), memory

    def for_environment(self, action: Tensor) -> Tensor:
        """Converts a batch of sampled actions to the environment's own units, bounds and shape."""
        spaces = self.spaces
        if spaces.choices:
            return action + spaces.choices[0]
        if spaces.multi_choices:
            action += [first for first, _ in spaces.multi_choices]
        else:
            action = _within_bounds(action, spaces)
        return (
            action
            if spaces.action_shape is None
            else tf.reshape(action, [-1, *spaces.action_shape])
        )


def _within_bounds(action: Tensor, spaces: Spaces) -> Tensor:
    low, high = (
        np.nan_to_num(np.array(bounds, float), nan=sign * np.inf, posinf=np.inf, neginf=-np.inf)
        for bounds, sign in ((spaces.low, -1), (spaces.high, 1))
    )
    is_bounded = (np.abs(low) < 1e30) & (np.abs(high) < 1e30)
    first, last = np.where(is_bounded, low, -1), np.where(is_bounded, high, 1)
    scaled = (first + last) / 2 + action * (last - first) / 2
    least, most = _float32_above(low), -_float32_above(-high)
    return tf.clip_by_value(scaled, np.minimum(least, most), most)


def _float32_above(bounds: np.ndarray) -> np.ndarray:
    """Rounds lower bounds up to float32, so far that their shortest decimals in JSON hold too."""
    with np.errstate(over="ignore"):
        rounded = bounds.astype(np.float32)
    for _ in range(2):
        is_below = (rounded < bounds) | (rounded.astype(str).astype(float) < bounds)
        rounded = np.where(is_below & (rounded != bounds), np.nextafter(rounded, np.inf), rounded)
    return rounded
