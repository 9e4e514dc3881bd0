"""Scenarios and robots as tensors, and the distances to the goals inside the graph."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core.types import Nest, Tensor
from zoo.problems.pathfinding.instances import GOAL_TOLL, MOVES, UNREACHABLE, Scenario

_WORD, _DISTANCE_BITS = 32, 15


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


def moves_of(free: Tensor) -> Tensor:
    """As `Scenario.moves`, for one map."""
    height, width = tf.unstack(tf.shape(free))
    walled = tf.pad(free, [[1, 1], [1, 1]])
    is_open = [free & walled[1 + y :, 1 + x :][:height, :width] for y, x in MOVES.tolist()]
    steps = MOVES[:, 0].astype(np.int32) * width + MOVES[:, 1].astype(np.int32)
    opened = tf.where(tf.reshape(tf.stack(is_open, axis=-1), [-1, 5]), steps, 0)
    return tf.range(height * width)[:, None] + opened


def flood(moves: Tensor, goals: Tensor) -> Tensor:
    """As `Scenario.distances`, for one map: a breadth-first search with one bit a robot.

    A distance is counted in Gray code, of which each step flips a single bit, so that a step
    rewrites one plane of bits rather than the whole table.
    """
    cells, robots = tf.shape(moves)[0], tf.size(goals)
    robot, words = tf.range(robots), (robots + _WORD - 1) // _WORD
    own_bit = tf.bitwise.left_shift(1, robot % _WORD)
    at_goal = tf.scatter_nd(tf.stack([goals, robot // _WORD], 1), own_bit, [cells, words])
    # The second half of the words is the search with tolls, in which goals pass the wave on late.
    wave = tf.concat([at_goal, at_goal], axis=1)
    is_tolled = tf.reduce_any(at_goal != 0, axis=1, keepdims=True) & (tf.range(2 * words) >= words)
    tolled, neighbours = tf.where(is_tolled, -1, 0), tf.unstack(moves[:, 1:], axis=1)

    def spread(step: Tensor, waves: Nest, unseen: Tensor, unsettled: Tensor, planes: Nest) -> Nest:
        plane = tf.cast(tf.raw_ops.PopulationCount(x=step ^ (step - 1)), tf.int32) - 1
        planes = planes.write(plane, planes.read(plane) ^ unsettled)
        right, down, left, up = (tf.gather(waves[0], side) for side in neighbours)
        touched = (right | down | left | up) & unseen
        held = touched & tolled
        wave = (touched ^ held) | waves[1]
        return step + 1, (wave, *waves[2:], held), unseen ^ touched, unsettled ^ wave, planes

    def is_spreading(
        step: Tensor, waves: Nest, unseen: Tensor, unsettled: Tensor, _: Nest
    ) -> Tensor:
        return tf.reduce_any((waves[0] | (unseen ^ unsettled)) != 0) & (step < UNREACHABLE)

    zeros = tf.zeros_like(wave)
    planes = tf.TensorArray(tf.int32, _DISTANCE_BITS, clear_after_read=False, infer_shape=False)
    for plane in range(_DISTANCE_BITS):
        planes = planes.write(plane, zeros)
    start = tf.constant(1), (wave, *[zeros] * GOAL_TOLL), ~wave, ~wave, planes
    steps, _, _, unsettled, planes = tf.while_loop(is_spreading, spread, start)

    def unpacked(bits: Tensor) -> Tensor:
        bits = tf.reshape(tf.transpose(bits), [2, words, 1, cells])
        return tf.cast(tf.bitwise.right_shift(bits, tf.range(_WORD)[:, None]) & 1, tf.int16)

    def decode(plane: Tensor, bit: Tensor, total: Tensor) -> Nest:
        bit = tf.ensure_shape(bit ^ planes.read(plane), [None, None])
        return plane - 1, bit, total + total + unpacked(bit)

    top = tf.reduce_sum(
        tf.cast(steps >= 2 ** np.arange(1, _DISTANCE_BITS, dtype=np.int32), tf.int32)
    )
    is_cut_off = unpacked(unsettled)
    nothing = tf.zeros_like(is_cut_off)
    total = tf.while_loop(lambda plane, *_: plane >= 0, decode, (top, zeros, nothing))[2]
    by_robot = tf.reshape(tf.maximum(total, is_cut_off * UNREACHABLE), [2, -1, cells])[:, :robots]
    return tf.transpose(by_robot, [1, 2, 0])
