"""Distances to the goals in TensorFlow, for the export. `solvers/distances.py` uses Numba."""

import numpy as np
import tensorflow as tf

from zoo.core.types import Nest, Tensor
from zoo.problems.pathfinding.instances import MOVES
from zoo.problems.pathfinding.solvers.distances import GOAL_TOLL, UNREACHABLE

_WORD, _DISTANCE_BITS = 32, 15


def moves_of(free: Tensor) -> Tensor:
    """Computes `Scenario.moves` for one map."""
    height, width = tf.unstack(tf.shape(free))
    walled = tf.pad(free, [[1, 1], [1, 1]])
    is_open = [free & walled[1 + y :, 1 + x :][:height, :width] for y, x in MOVES.tolist()]
    steps = MOVES[:, 0].astype(np.int32) * width + MOVES[:, 1].astype(np.int32)
    opened = tf.where(tf.reshape(tf.stack(is_open, axis=-1), [-1, 5]), steps, 0)
    return tf.range(height * width)[:, None] + opened


def flood(moves: Tensor, goals: Tensor) -> Tensor:
    """Computes `Scenario.distances` for one map, by a breadth-first search with a bit per robot.

    Distances are counted in Gray code, where each increment flips a single bit. A step therefore
    rewrites one bit plane instead of the whole table.
    """
    cells, robots = tf.shape(moves)[0], tf.size(goals)
    robot, words = tf.range(robots), (robots + _WORD - 1) // _WORD
    own_bit = tf.bitwise.left_shift(1, robot % _WORD)
    at_goal = tf.scatter_nd(tf.stack([goals, robot // _WORD], 1), own_bit, [cells, words])
    # The second half of the words holds the tolled search, in which goal cells delay the wave.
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
    return _read_counters(planes, steps, unsettled, robots)


def _read_counters(planes: Nest, steps: Tensor, unsettled: Tensor, robots: Tensor) -> Tensor:
    """Decodes Gray-code bit planes, each `[cells, 2 * words]`, to int16 `[robots, cells, 2]`."""
    cells, words = tf.shape(unsettled)[0], tf.shape(unsettled)[1] // 2

    def unpacked(bits: Tensor) -> Tensor:
        bits = tf.reshape(tf.transpose(bits), [2, words, 1, cells])
        return tf.cast(tf.bitwise.right_shift(bits, tf.range(_WORD)[:, None]) & 1, tf.int16)

    def decode(plane: Tensor, bit: Tensor, total: Tensor) -> Nest:
        bit = tf.ensure_shape(bit ^ planes.read(plane), [None, None])
        return plane - 1, bit, total + total + unpacked(bit)

    is_used = steps >= 2 ** np.arange(1, _DISTANCE_BITS, dtype=np.int32)
    top, is_cut_off = tf.reduce_sum(tf.cast(is_used, tf.int32)), unpacked(unsettled)
    start = top, tf.zeros_like(unsettled), tf.zeros_like(is_cut_off)
    *_, total = tf.while_loop(lambda plane, *_: plane >= 0, decode, start)
    by_robot = tf.reshape(tf.maximum(total, is_cut_off * UNREACHABLE), [2, -1, cells])[:, :robots]
    return tf.transpose(by_robot, [1, 2, 0])
