"""Describing Gymnasium's spaces as `Spaces`, and refusing those that the network cannot use."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from zoo.errors import require
from zoo.problems.control.spaces import Input, Output, Spaces, input_name

_MAX_SIZE = 10_000

Leaf = tuple[list[str | int], Space[Any]]
"""A space without parts, and the keys and positions that lead to it."""


def spaces_of(env: gymnasium.Env[Any, Any], name: str) -> Spaces:
    for needed in ("observation_space", "action_space"):
        require(hasattr(env, needed), f"{name} has no {needed}. Set one in its constructor.")
    seen, done = env.observation_space, env.action_space
    observed, acted = list(leaves(seen)), list(leaves(done))
    _check_leaves(observed, name, "observation")
    _check_leaves(acted, name, "action")
    ranges = value_ranges(done)
    sizes = gymnasium.spaces.flatdim(seen), gymnasium.spaces.flatdim(done)
    for size in (*sizes, len(ranges) * max((count for _, count in ranges), default=0)):
        require(
            size <= _MAX_SIZE,
            f"{name} has a space of {size:,} values, over the limit of {_MAX_SIZE:,}. The network "
            "has no layers for images, and each value of a whole number counts.",
        )
    is_plain, is_nested = isinstance(seen, Box | Discrete), isinstance(done, Dict | Tuple)
    is_usual = isinstance(done, Discrete) or (not ranges and len(done.shape or ()) == 1)
    boxes: list[Any] = [leaf for _, leaf in acted if not value_ranges(leaf)]
    low = [_bound(x) for box in boxes for x in box.low.flat]
    high = [_bound(x) for box in boxes for x in box.high.flat]
    outputs = [Output(path, _shape(leaf), bool(value_ranges(leaf))) for path, leaf in acted]
    return Spaces(
        observation_shape=list(seen.shape or [1]) if is_plain else [sizes[0]],
        states=value_ranges(seen)[0] if isinstance(seen, Discrete) else None,
        choices=ranges[0] if isinstance(done, Discrete) else None,
        low=low,
        high=high,
        parts=None if is_plain else [vars(_input(*leaf)) for leaf in observed],
        multi_choices=None if isinstance(done, Discrete) else ranges or None,
        action_shape=None if is_usual or is_nested else _shape(done),
        action_parts=list(map(vars, outputs)) if is_nested else None,
    )


def value_ranges(space: Space[Any]) -> list[list[int]]:
    """Returns the first value and the count of each whole number in a space, if it has any."""
    if isinstance(space, Dict | Tuple):
        return [each for _, leaf in leaves(space) for each in value_ranges(leaf)]
    if isinstance(space, Discrete):
        return [[int(space.start), int(space.n)]]
    if isinstance(space, MultiDiscrete):
        return [[int(a), int(n)] for a, n in zip(space.start.flat, space.nvec.flat, strict=True)]
    if isinstance(space, MultiBinary):
        return [[0, 2] for _ in range(gymnasium.spaces.flatdim(space))]
    if isinstance(space, Box) and not np.issubdtype(space.dtype, np.floating):
        bounds = zip(space.low.flat, space.high.flat, strict=True)
        return [[int(low), int(high) - int(low) + 1] for low, high in bounds]
    return []


def leaves(space: Space[Any]) -> Iterator[Leaf]:
    """Yields the leaves of a space, in the order in which Gymnasium flattens them."""
    if not isinstance(space, Dict | Tuple):
        yield [], space
        return
    for key, part in branches(space):
        step = str(key) if isinstance(space, Dict) else key
        yield from (([step, *path], leaf) for path, leaf in leaves(part))


def branches(space: "Dict | Tuple[Any]") -> list[tuple[Any, Space[Any]]]:
    return list(space.items() if isinstance(space, Dict) else enumerate(space))


def _check_leaves(found: Sequence[Leaf], env: str, side: str) -> None:
    require(bool(found), f"The {side}_space of {env} is empty.")
    for _, leaf in found:
        require(
            isinstance(leaf, Box | Discrete | MultiDiscrete | MultiBinary),
            f"{env} {'acts in' if side == 'action' else 'observes'} a {type(leaf).__name__} space, "
            "and only Box, Discrete, MultiDiscrete and MultiBinary are supported, alone or in a "
            f"Dict or Tuple. Register it with an {side.title()}Wrapper.",
        )
    for name, count in Counter(input_name(path) for path, _ in found).items():
        require(count == 1, f"Two parts of {env}'s {side} would both be named '{name}'.")


def _input(path: Sequence[str | int], space: Space[Any]) -> Input:
    is_one_hot = isinstance(space, Discrete | MultiDiscrete)
    return Input(input_name(path), _shape(space), value_ranges(space) if is_one_hot else None)


def _shape(space: Space[Any]) -> list[int]:
    return list(space.shape or ())


def _bound(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
