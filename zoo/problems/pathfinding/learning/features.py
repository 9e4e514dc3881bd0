"""Each robot's observation. Training and serving both call `observe`."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.pathfinding.instances import offsets_within
from zoo.problems.pathfinding.learning.floor import Floor
from zoo.problems.pathfinding.learning.tensors import Surroundings

RADIUS = 4
_OFFSETS = offsets_within(RADIUS)
# The number of features per cell in view, and for the robot itself. Each group ends with one entry
# per direction.
_CHANNELS, _OWN = 13, 10
SIZE = len(_OFFSETS) * _CHANNELS + _OWN


class View(NamedTuple):
    features: Tensor
    """Features of the cells within `RADIUS` steps, then of the robot; `[B, R, A, SIZE]`."""
    gains: Tensor
    """How much nearer to the goal each action leads: 1, 0 or -1; `[B, R, A, 5]`."""
    legal: Tensor


def observe(floor: Floor) -> View:
    robots, by_move = floor.robots, floor.distances(floor.options)
    distance = by_move[:, 0, 0]
    gains, closeness = distance[:, None] - by_move[..., 0], 4 / (4 + distance)
    at_goal, rest = tf.cast(floor.is_at_goal, tf.float32), _saturating(robots.rested, 15)
    traits = tf.stack([1 - at_goal, at_goal, rest, closeness], axis=1)
    seen_by_others = tf.concat([traits, _heading(floor, by_move, gains)], axis=1)
    window = _window(floor, by_move[:, :1], seen_by_others, closeness * (1 - at_goal))
    times = _saturating(robots.priority, 20), _saturating(robots.stalled, 5)
    features = [
        tf.reshape(window, [-1, SIZE - _OWN]),
        tf.stack([at_goal, rest, closeness, _saturating(distance, 30), *times], axis=1),
        tf.one_hot(robots.last_move - 1, 4),
    ]
    return View(*map(floor.unflatten, (tf.concat(features, axis=1), gains, floor.legal)))


def _heading(floor: Floor, by_move: Tensor, gains: Tensor) -> Tensor:
    """Scores each direction: 0.5 if on a shortest path, plus 0.5 if best by tolled distance."""
    tolled = tf.where(floor.legal[:, 1:], by_move[:, 1:, 1], 1e9)
    is_clear = (tolled <= tf.reduce_min(tolled, axis=1, keepdims=True)) & ~floor.is_at_goal[:, None]
    return (tf.nn.relu(gains[:, 1:]) + tf.cast(is_clear, tf.float32)) / 2


def _window(floor: Floor, own_distances: Tensor, traits: Tensor, urgency: Tensor) -> Tensor:
    """Returns `_CHANNELS` features for each cell in view: distances, walls, goals and occupants.

    `traits` are the features that other robots see of each robot, and `urgency` is the value shown
    at its goal cell.
    """
    _, height, width = tf.unstack(tf.shape(floor.scenes.free))
    cells, is_inside = Surroundings.of(floor.here, np.array(_OFFSETS, np.int32), height, width)
    free = tf.cast(is_inside & floor.is_free(cells), tf.float32)
    slopes = tf.clip_by_value((floor.distances(cells) - own_distances) / 4, -2.0, 2.0)
    awaited = tf.minimum(tf.gather(floor.mark(floor.goals, urgency), floor.place(cells)), 1.0)

    others = tf.where(is_inside, floor.occupant(cells), floor.count)
    priority = floor.robots.priority
    leads = tf.gather(tf.pad(priority, [[0, 1]]), others) - priority[:, None]
    outranks = tf.where(others < floor.count, tf.sign(leads), 0.0)
    channels = [
        slopes * free[..., None],
        tf.stack([1 - free, awaited * free, outranks / 2], axis=-1),
        tf.gather(tf.pad(traits, [[0, 1], [0, 0]]), others),
    ]
    return tf.concat(channels, axis=-1)


def quarter_turn() -> np.ndarray:
    """Returns the permutation of the features that turns the view from facing right to down."""

    def turned(size: int) -> np.ndarray:
        return np.r_[: size - 4, np.roll(np.arange(size - 4, size), -1)]

    cells = np.array([_OFFSETS.index((x, -y)) for y, x in _OFFSETS])
    window = cells[:, None] * _CHANNELS + turned(_CHANNELS)
    return np.concatenate([window.ravel(), window.size + turned(_OWN)])


def _saturating(count: Tensor, half_way: float) -> Tensor:
    return count / (count + half_way)
