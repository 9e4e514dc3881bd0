"""Finding an environment's action mask, in the places where Gymnasium and its users put one."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import MultiBinary

from zoo.problems.control.environments.describing import value_ranges
from zoo.problems.control.spaces import MASK

_METHOD = "action_masks"


class MaskError(ValueError):
    """The environment gave a mask that cannot be used."""


class Masks(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Notes the mask after each reset and step, from the info, the observation or a method."""

    def __init__(self, env: gymnasium.Env[Any, Any]):
        super().__init__(env)
        self.has_given_mask = False
        self._has_method = env.has_wrapper_attr(_METHOD)
        self._ranges = value_ranges(env.action_space) if hasattr(env, "action_space") else []
        self._ends = np.cumsum([count for _, count in self._ranges], dtype=int)
        self._mask: Any = None

    def note(self, observation: Any, info: Mapping[str, Any] | None, is_over: bool) -> None:
        # No action follows the end of an episode, and many environments then forbid them all.
        self._mask = None if is_over else self._find(observation, info)
        self.has_given_mask |= self._mask is not None

    def legal(self) -> np.ndarray:
        """Returns, for each value of each whole number in an action, whether it is allowed."""
        if self._mask is None:
            return np.ones(self._ends[-1], bool)
        mask = _flat(self._mask)
        if isinstance(self.action_space, MultiBinary) and len(mask) == len(self._ranges):
            # As `MultiBinary.sample` takes it, 0 and 1 force that value, and 2 allows both.
            mask = np.column_stack([mask != 1, mask != 0]).ravel()
        if len(mask) != self._ends[-1] or not ((mask == 0) | (mask == 1)).all():
            raise MaskError(
                f"the action mask must hold {self._ends[-1]} values of 0 or 1, one for each "
                f"choice, but is {' '.join(repr(self._mask).split())[:80]}"
            )
        if not np.logical_or.reduceat(mask, [0, *self._ends[:-1]]).all():
            raise MaskError("the action mask allows no action, though the episode goes on")
        return mask != 0

    def nearest_legal(self, action: Any, rng: np.random.Generator) -> Any:
        """Returns the action with each forbidden value replaced by a random one that is allowed."""
        if self._mask is None or not self._ranges:
            return action
        values = np.array(action).reshape(-1)
        for n, legal in enumerate(np.split(self.legal(), self._ends[:-1])):
            if not legal[values[n] - (first := self._ranges[n][0])]:
                values[n] = first + rng.choice(np.flatnonzero(legal))
        return values.reshape(np.shape(action))[()]

    def _find(self, observation: Any, info: Mapping[str, Any] | None) -> Any:
        for place in (info, observation):
            if isinstance(place, Mapping) and place.get(MASK) is not None:
                return place[MASK]
        return self.env.get_wrapper_attr(_METHOD)() if self._has_method else None


def _flat(mask: Any) -> np.ndarray:
    """Joins the nested masks that `MultiDiscrete.sample` takes, one for each entry."""
    if isinstance(mask, tuple | list) and len(mask) and not np.isscalar(mask[0]):
        return np.concatenate([_flat(part) for part in mask])
    return np.ravel(mask)
