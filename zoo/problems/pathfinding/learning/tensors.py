"""Scenarios, robots and cells as tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.pathfinding.instances import Scenario


class RobotState(NamedTuple):
    """The robots' state. Fields are `[B, A]` in `Scenes`, and `[B, R, A]` in the simulator."""

    cell: Tensor
    last_move: Tensor
    priority: Tensor
    """The steps since the robot was last at its goal, plus a fraction that breaks ties."""
    rested: Tensor
    """The steps spent resting at the goal, which are added to the cost if the robot leaves."""
    nearest: Tensor
    """The smallest distance to its goal that the robot has reached so far."""
    stalled: Tensor
    """The steps since `nearest` last fell, not counting those that cut the tolled distance."""


class Scenes(NamedTuple):
    """A batch of same-shaped maps, with C cells and A robots each. See `Scenario` for fields."""

    free: Tensor
    moves: Tensor
    goals: Tensor
    distances: Tensor
    robots: RobotState


SCENES_SPEC = Scenes(
    tf.TensorSpec([None, None, None], tf.bool),
    tf.TensorSpec([None, None, 5], tf.int32),
    tf.TensorSpec([None, None], tf.int32),
    tf.TensorSpec([None, None, None, 2], tf.int16),
    RobotState(*[tf.TensorSpec([None, None], kind) for kind in [tf.int32] * 2 + [tf.float32] * 4]),
)


def stack(scenarios: Sequence[Scenario]) -> Scenes:
    """Stacks scenarios that have the same map shape and number of robots into one batch."""

    def joined(name: str) -> np.ndarray:
        arrays = [getattr(scenario, name) for scenario in scenarios]
        return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)

    starts, goals = (joined(name).astype(np.int32) for name in ("starts", "goals"))
    robots = setting_out(tf.constant(starts), tf.constant(joined("shortest"), tf.float32))
    return Scenes(joined("free"), joined("moves"), goals, joined("distances"), robots)


def setting_out(cell: Tensor, distance: Tensor) -> RobotState:
    """Returns the initial state of robots at `distance` from their goals. Farther ones go first."""
    zero = tf.zeros_like(distance)
    return RobotState(cell, tf.zeros_like(cell), distance / (distance + 32), zero, distance, zero)


class Surroundings(NamedTuple):
    """The cells at some offsets from each robot. Its own stands in for one that is off the map."""

    cells: Tensor
    is_inside: Tensor

    @classmethod
    def of(cls, cell: Tensor, offsets: np.ndarray, height: Tensor, width: Tensor) -> "Surroundings":
        y, x = cell[..., None] // width + offsets[:, 0], cell[..., None] % width + offsets[:, 1]
        is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        return cls(tf.where(is_inside, y * width + x, cell[..., None]), is_inside)


def to_cells(points: Tensor, height: Tensor, width: Tensor) -> Tensor:
    """Numbers the cells of `[x, y]` points. One outside the map becomes -1, like a missing goal."""
    x, y = tf.unstack(points, axis=1)
    return tf.where((x >= 0) & (x < width) & (y >= 0) & (y < height), y * width + x, -1)


def to_points(cells: Tensor, width: Tensor) -> Tensor:
    return tf.stack([cells % width, cells // width], axis=-1)
