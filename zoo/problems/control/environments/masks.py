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
        self._masks: list[Any] = []

    def note(self, observation: Any, info: Mapping[str, Any] | None, is_over: bool) -> None:
        # No action follows the end of an episode, and many environments then forbid them all.
        self._masks = [] if is_over else self._find(observation, info)
        self.has_given_mask |= bool(self._masks)

    def legal(self) -> np.ndarray:
        """Returns, for each value of each whole number in an action, whether it is allowed."""
        mask, *others = list(map(self._parsed, self._masks)) or [np.ones(self._ends[-1], bool)]
        if any((other != mask).any() for other in others):
            raise MaskError("it gave two action masks that disagree")
        if not np.logical_or.reduceat(mask, [0, *self._ends[:-1]]).all():
            raise MaskError("the action mask allows no action, though the episode goes on")
        return mask

    def nearest_legal(self, action: Any, rng: np.random.Generator) -> Any:
        """Returns the action with each forbidden value replaced by a random one that is allowed."""
        if not self._masks or not self._ranges:
            return action
        values = np.array(action).reshape(-1)
        for n, legal in enumerate(np.split(self.legal(), self._ends[:-1])):
            if not legal[values[n] - (first := self._ranges[n][0])]:
                values[n] = first + rng.choice(np.flatnonzero(legal))
        return values.reshape(np.shape(action))[()]

    def _find(self, observation: Any, info: Mapping[str, Any] | None) -> list[Any]:
        places = [x for x in (observation, info) if isinstance(x, Mapping)]
        masks = [place.get(key) for place in places for key in (MASK, _METHOD)]
        if self._has_method:
            own = self.env.get_wrapper_attr(_METHOD)
            masks.append(own() if callable(own) else own)
        return [mask for mask in masks if mask is not None]

    def _parsed(self, given: Any) -> np.ndarray:
        mask = _flat(given)
        if isinstance(self.action_space, MultiBinary) and len(mask) == len(self._ranges):
            # As `MultiBinary.sample` takes it, 0 and 1 force that value, and 2 allows both.
            mask = np.column_stack([mask != 1, mask != 0]).ravel()
        if len(mask) != self._ends[-1] or not ((mask == 0) | (mask == 1)).all():
            raise MaskError(
                f"the action mask must hold {self._ends[-1]} values of 0 or 1, one for each "
                f"choice, but is {' '.join(repr(given).split())[:80]}. To train without it, set "
                "ControlData.action_masks = False"
            )
        return mask != 0


def _flat(mask: Any) -> np.ndarray:
    """Joins the nested masks that `MultiDiscrete.sample` takes, one for each entry."""
    if isinstance(mask, tuple | list) and len(mask) and not np.isscalar(mask[0]):
        return np.concatenate([_flat(part) for part in mask])
    return np.ravel(mask)
