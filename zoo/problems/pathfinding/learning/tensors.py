"""Scenarios and robots as tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.pathfinding.instances import Scenario


class Robots(NamedTuple):
    """Each is `[B, A]` in a `Scenes`, and `[B, R, A]` as a simulator's state."""

    cell: Tensor
    last_move: Tensor
    priority: Tensor
    """The steps since it was last at its goal, plus a fraction that breaks ties."""
    rested: Tensor
    """The steps since it last arrived, which it forfeits if it leaves."""
    nearest: Tensor
    """The least distance that it has had to its goal."""
    stalled: Tensor
    """The steps since that fell, but for those of a useful detour."""


class Scenes(NamedTuple):
    """Maps of one shape, with C cells and A robots each. `Scenario` explains the fields."""

    free: Tensor
    moves: Tensor
    goals: Tensor
    distances: Tensor
    robots: Robots


SCENES_SPEC = Scenes(
    tf.TensorSpec([None, None, None], tf.bool),
    tf.TensorSpec([None, None, 5], tf.int32),
    tf.TensorSpec([None, None], tf.int32),
    tf.TensorSpec([None, None, None, 2], tf.int16),
    Robots(*[tf.TensorSpec([None, None], kind) for kind in [tf.int32] * 2 + [tf.float32] * 4]),
)


def stack(scenarios: Sequence[Scenario]) -> Scenes:
    """Of scenarios with one shape of map and one number of robots."""

    def joined(name: str) -> np.ndarray:
        arrays = [getattr(scenario, name) for scenario in scenarios]
        return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)

    starts, goals = (joined(name).astype(np.int32) for name in ("starts", "goals"))
    robots = setting_out(tf.constant(starts), tf.constant(joined("shortest"), tf.float32))
    return Scenes(joined("free"), joined("moves"), goals, joined("distances"), robots)


def setting_out(cell: Tensor, distance: Tensor) -> Robots:
    """Robots that have just been given goals at this distance. The farthest goes first."""
    zero = tf.zeros_like(distance)
    return Robots(cell, tf.zeros_like(cell), distance / (distance + 32), zero, distance, zero)
