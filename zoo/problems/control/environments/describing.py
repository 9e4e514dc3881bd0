"""Describing Gymnasium's spaces as `Spaces`, and refusing those that the network cannot use."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from zoo.errors import UserError, require
from zoo.problems.control.spaces import Input, Spaces, input_name

_MAX_SIZE = 10_000


def spaces_of(env: gymnasium.Env[Any, Any], name: str) -> Spaces:
    for needed in ("observation_space", "action_space"):
        require(hasattr(env, needed), f"{name} has no {needed}. Set one in its constructor.")
    seen, done = env.observation_space, env.action_space
    parts = list(_parts(seen, (), name))
    require(bool(parts), f"{name} observes nothing: its observation_space is empty.")
    for repeated in (key for key, n in Counter(part.name for part in parts).items() if n > 1):
        raise UserError(f"Two parts of {name}'s observation would both be named '{repeated}'.")
    require(
        isinstance(done, Discrete | MultiDiscrete | MultiBinary | Box),
        f"{name} acts in a {type(done).__name__} space, and only Discrete, MultiDiscrete, "
        "MultiBinary and Box are supported. Register it with an ActionWrapper.",
    )
    ranges = value_ranges(done)
    sizes = gymnasium.spaces.flatdim(seen), gymnasium.spaces.flatdim(done)
    for size in (*sizes, len(ranges) * max((count for _, count in ranges), default=0)):
        require(
            size <= _MAX_SIZE,
            f"{name} has a space of {size:,} values, over the limit of {_MAX_SIZE:,}. The network "
            "has no layers for images, and each value of a whole number counts.",
        )
    is_plain = isinstance(seen, Box | Discrete)
    is_vector = not ranges and len(done.shape or ()) == 1
    low, high = (
        [
            float(x) if np.isfinite(x) else None
            for x in np.ravel([] if ranges else getattr(done, side))
        ]
        for side in ("low", "high")
    )
    return Spaces(
        observation_shape=list(seen.shape or [1]) if is_plain else [sizes[0]],
        states=value_ranges(seen)[0] if isinstance(seen, Discrete) else None,
        choices=ranges[0] if isinstance(done, Discrete) else None,
        low=low,
        high=high,
        parts=None if is_plain else [vars(part) for part in parts],
        multi_choices=None if isinstance(done, Discrete) else ranges or None,
        action_shape=None if isinstance(done, Discrete) or is_vector else list(done.shape or ()),
    )


def value_ranges(space: Space[Any]) -> list[list[int]]:
    """Returns the first value and the count of each whole number in a space, if it has any."""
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


def _parts(space: Space[Any], path: tuple[object, ...], env: str) -> Iterator[Input]:
    """Yields the leaves of a space, in the order in which Gymnasium flattens them."""
    if isinstance(space, Dict | Tuple):
        for key, part in space.items() if isinstance(space, Dict) else enumerate(space):
            yield from _parts(part, (*path, key), env)
        return
    require(
        isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary),
        f"{env} observes a {type(space).__name__} space, and only Box, Discrete, MultiDiscrete and "
        "MultiBinary are supported, alone or in a Dict or Tuple. Register it with an "
        "ObservationWrapper.",
    )
    is_one_hot = isinstance(space, Discrete | MultiDiscrete)
    yield Input(
        input_name(path), list(space.shape or ()), value_ranges(space) if is_one_hot else None
    )
