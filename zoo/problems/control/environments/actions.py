"""Converting between an action as the environment takes it, and a row of numbers."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Space, Tuple

from zoo.problems.control.environments.describing import branches, value_ranges


def from_row(space: Space[Any], row: np.ndarray) -> Any:
    return _take(space, row)[0]


def to_row(space: Space[Any], action: Any) -> np.ndarray:
    """Raises `ValueError`, `LookupError` or `TypeError` if the action does not fit the space."""
    if isinstance(space, Dict | Tuple):
        return np.concatenate([to_row(part, action[key]) for key, part in branches(space)])
    row = np.asarray(action, float).reshape(math.prod(space.shape or ()))
    is_valid = np.isfinite(row)
    if ranges := value_ranges(space):
        first, count = np.transpose(ranges)
        is_valid &= (row == row.round()) & (row >= first) & (row < first + count)
    if not is_valid.all():
        raise ValueError("out of range")
    return row


def _take(space: Space[Any], row: np.ndarray) -> tuple[Any, np.ndarray]:
    """Returns the action at the start of the row, and the rest of the row."""
    if isinstance(space, Discrete):
        return int(row[0]), row[1:]
    if isinstance(space, Dict | Tuple):
        parts = {}
        for key, part in branches(space):
            parts[key], row = _take(part, row)
        return (parts if isinstance(space, Dict) else tuple(parts.values())), row
    shape = space.shape or ()
    size = math.prod(shape)
    values = row[:size].astype(space.dtype).reshape(shape)
    if isinstance(space, Box):
        # The network's float32 cannot hit every float64 bound, such as a range of one value.
        values = np.asarray(np.minimum(np.maximum(values, space.low), space.high))
    return values, row[size:]
