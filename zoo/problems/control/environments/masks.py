"""Finding an environment's action mask, in the places where Gymnasium and its users put one."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, MultiBinary, Space, Tuple

from zoo.problems.control.environments import actions
from zoo.problems.control.environments.describing import branches, leaves, value_ranges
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
        space = self.action_space
        row, parts = actions.to_row(space, action), [leaf for _, leaf in leaves(space)]
        is_whole = np.repeat(
            [bool(value_ranges(part)) for part in parts], [math.prod(x.shape or ()) for x in parts]
        )
        choices = np.flatnonzero(is_whole), self._ranges, np.split(self.legal(), self._ends[:-1])
        for place, (first, _), legal in zip(*choices, strict=True):
            if not legal[int(row[place]) - first]:
                row[place] = first + rng.choice(np.flatnonzero(legal))
        return actions.from_row(space, row)

    def _find(self, observation: Any, info: Mapping[str, Any] | None) -> list[Any]:
        places = [x for x in (observation, info) if isinstance(x, Mapping)]
        masks = [place.get(key) for place in places for key in (MASK, _METHOD)]
        if self._has_method:
            own = self.env.get_wrapper_attr(_METHOD)
            masks.append(own() if callable(own) else own)
        return [mask for mask in masks if mask is not None]

    def _parsed(self, given: Any) -> np.ndarray:
        mask = _joined(self.action_space, given)
        if len(mask) != self._ends[-1] or not ((mask == 0) | (mask == 1)).all():
            raise MaskError(
                f"the action mask must hold {self._ends[-1]} values of 0 or 1, one for each "
                f"choice, but is {' '.join(repr(given).split())[:80]}. To train without it, set "
                "ControlData.action_masks = False"
            )
        return mask != 0


def _joined(space: Space[Any], mask: Any) -> np.ndarray:
    """Takes a mask that is joined already, or one in the form that the space's `sample` takes."""
    ranges = value_ranges(space)
    if mask is None:
        return np.ones(sum(count for _, count in ranges))
    if isinstance(space, Dict) and isinstance(mask, Mapping) and mask.keys() <= space.keys():
        return np.concatenate([_joined(part, mask.get(key)) for key, part in branches(space)])
    is_nested = isinstance(mask, tuple | list) and not any(map(np.isscalar, mask))
    if isinstance(space, Tuple) and is_nested and len(mask) == len(space):
        return np.concatenate(list(map(_joined, space, mask)))
    flat = _flat(mask)
    if isinstance(space, MultiBinary) and len(flat) == len(ranges):
        # There, 0 and 1 force that value, and 2 allows both.
        return np.column_stack([flat != 1, flat != 0]).ravel()
    return flat


def _flat(mask: Any) -> np.ndarray:
    """Joins the nested masks that `MultiDiscrete.sample` takes, one for each entry."""
    if isinstance(mask, tuple | list) and len(mask) and not np.isscalar(mask[0]):
        return np.concatenate([_flat(part) for part in mask])
    return np.ravel(mask)
