"""What all control networks share: the way from an environment's spaces to tensors, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from zoo.core import noise
from zoo.core.hybrid import Hybrid
from zoo.core.network import as_rows
from zoo.core.policy import MaskedCategorical, MultiCategorical, Policy
from zoo.core.types import Json, Nest, Tensor
from zoo.problems.control.spaces import (
    ACTION,
    MASK,
    MEMORY,
    NEXT_MEMORY,
    Input,
    Spaces,
    one_hot_places,
)


class ControlNetwork(Policy):
    """A policy for a Gymnasium environment. Its `step` takes the rows that `flatten` returns.

    Inside the network, a continuous action is in units where its bounds are -1 and 1.

    Args:
        spaces: The fields of `Spaces`, which describe the environment.
    """

    memory_size = 0
    is_pretrained = False
    """Whether this run began from trained weights."""

    def __init__(self, spaces: Json, **kwargs: Any):
        super().__init__(**kwargs)
        self.spaces = Spaces(**spaces)
        size, states = self.spaces.observation_size, self.spaces.states
        self.row_size, self.feature_size = self.spaces.row_size, states[1] if states else size
        self.option_count, self.real_count = sum(self.spaces.option_counts), len(self.spaces.low)
        self.centre = self.add_weight((size,), "zeros", trainable=False, name="centre")
        self.spread = self.add_weight((size,), "ones", trainable=False, name="spread")

    def call(self, observations: Tensor | Mapping[str, Tensor]) -> Nest:
        """Maps raw observations `[B, ...]`, or the export's named inputs, to actions.

        For a `Discrete` action it returns the logits, `[B, actions]`. For any other it returns the
        likeliest action, in the environment's own units and shape. With a memory, or for a `Dict`
        or `Tuple` action, it returns a dict of the export's outputs.
        """
        named = observations if isinstance(observations, Mapping) else {}
        rows = (
            self.flatten(named) if named else as_rows("observations", observations, self.row_size)
        )
        if self.memory_size or self.spaces.action_parts:
            return self.answer(rows, named.get(MEMORY))
        if self.spaces.choices:
            return self.step((), rows, ())[0].distribution.logits
        return self.answer(rows)[ACTION]

    def answer(self, rows: Tensor, memory: Tensor = None) -> dict[str, Tensor]:
        """Returns the export's outputs. Without `memory`, each row begins an episode."""
        if memory is None:
            memory = self.initial_memory(tf.shape(rows)[:1])
        action, memory = self.act(rows, memory)
        return self.for_environment(action) | ({NEXT_MEMORY: memory} if self.memory_size else {})

    def act(self, rows: Tensor, memory: Nest, keys: Tensor = None) -> tuple[Nest, Nest]:
        """Returns the likeliest action, or with `keys` a sampled one, and the memory after it."""
        (distribution, _), memory = self.step((), rows, memory)
        action = distribution.mode() if keys is None else noise.sample(distribution, keys)
        return action, self.remember(memory, action)

    def remember(self, memory: Nest, action: Nest) -> Nest:
        """Adds the action that was taken to the memory that `step` returned."""
        return memory

    def flatten(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Joins named inputs into rows, as `gymnasium.spaces.flatten` does, and adds the mask."""
        pieces = []
        mask = [Input(MASK, [self.spaces.mask_size])] if self.spaces.is_masked else []
        for part in self.spaces.observed + mask:
            values = as_rows(part.name, inputs[part.name], part.size)
            pieces.append(_one_hot(values, part.ranges) if part.ranges else values)
        return tf.concat(pieces, axis=1)

    def normalize_like(self, observations: np.ndarray) -> None:
        flat = observations.reshape(len(observations), -1).astype(float)
        self.normalize_by(flat.mean(axis=0), flat.std(axis=0))

    def normalize_by(self, centre: Tensor, spread: Tensor) -> None:
        """Takes a value for each entry of a row. Those for the mask may be left out."""
        parts, size = self.spaces.observed, self.spaces.observation_size
        # A one-hot value that play seldom met would otherwise become a huge input.
        is_scaled = np.repeat([not part.ranges for part in parts], [x.flat_size for x in parts])
        centre, spread = (tf.cast(x[:size], tf.float32) for x in (centre, spread))
        self.centre.assign(tf.where(is_scaled, centre, 0.0))
        self.spread.assign(tf.where(is_scaled & (spread > 1e-8), spread, 1.0))

    def features(self, rows: Tensor) -> Tensor:
        """Returns the normalised observations, `[..., feature_size]`."""
        if states := self.spaces.states:
            return tf.one_hot(tf.cast(rows[..., 0], tf.int32) - states[0], states[1])
        observation = rows[..., : self.spaces.observation_size]
        # A good policy goes where random play never did, so the far reaches are squashed.
        normal = tf.clip_by_value((observation - self.centre) / self.spread, -1e6, 1e6)
        return normal * tf.math.rsqrt(1 + tf.abs(normal) / 4)

    def distribution(self, rows: Tensor, logits: Tensor, reals: Any) -> Any:
        """Joins the legal choices with the distribution of the real numbers, if there are any."""
        spaces = self.spaces
        if not spaces.action_ranges:
            return reals
        legal = rows[..., spaces.observation_size :] != 0 if spaces.is_masked else None
        choices = (
            MaskedCategorical(logits, legal)
            if spaces.choices
            else MultiCategorical.of_joined(logits, spaces.option_counts, legal)
        )
        return Hybrid(choices, reals) if spaces.low else choices

    def encode_action(self, action: Nest) -> Tensor:
        """Returns the one-hot choices and then the real numbers, joined on the last axis."""
        whole, real = self._split(action)
        if whole is None:
            return real
        chosen = _one_hot(whole, [(0, count) for count in self.spaces.option_counts])
        return chosen if real is None else tf.concat([chosen, real], axis=-1)

    def for_environment(self, action: Nest) -> dict[str, Tensor]:
        """Converts a batch of actions to the export's outputs, in the environment's own units."""
        spaces, (whole, real) = self.spaces, self._split(action)
        if whole is not None:
            whole += [first for first, _ in spaces.action_ranges]
        flat = spaces.name_outputs(whole, None if real is None else _within_bounds(real, spaces))
        return {x.name: tf.reshape(flat[x.name], [-1, *x.shape]) for x in spaces.outputs}

    def _split(self, action: Nest) -> tuple[Tensor, Tensor]:
        """Returns an action's whole numbers and its real ones, or None for those that it lacks."""
        if self.spaces.choices:
            return action[..., None], None
        if self.option_count and self.real_count:
            return action[0], action[1]
        return (action, None) if self.option_count else (None, action)


def _one_hot(values: Tensor, ranges: Sequence[Sequence[int]]) -> Tensor:
    entry, value = one_hot_places(ranges)
    return tf.cast(tf.gather(values, entry, axis=-1) == value, tf.float32)


def _within_bounds(action: Tensor, spaces: Spaces) -> Tensor:
    middle, half_width, least, most = spaces.action_scale()
    return tf.clip_by_value(middle + action * half_width, least, most)
