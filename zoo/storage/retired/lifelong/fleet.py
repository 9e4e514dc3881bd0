"""What each robot knows at the start of a step. Training and serving both call `arrive`."""

from typing import NamedTuple

import tensorflow as tf

from zoo.core import noise
from zoo.core.types import Tensor
from zoo.problems.pathfinding.fleet.guidance import NO_WAY, WAIT_COST
from zoo.problems.pathfinding.instances import OPPOSITE
from zoo.problems.pathfinding.learning.tensors import Surroundings
from zoo.storage.retired.lifelong.pibt import KNOCKING, LONGEST_WALK

_FORBIDDEN = 1e4


class PibtState(NamedTuple):
    """What is kept from one step to the next; int32 `[B, R, A]`. It is all zeros at first."""

    cell: Tensor
    """Counted from 1, as `goal` is."""
    goal: Tensor
    rank: Tensor
    """A robot of a higher rank may push one of a lower rank aside."""
    nearest: Tensor
    """The lowest cost-to-go that the robot has had for this goal."""
    stalled: Tensor
    """The steps since `nearest` last fell."""
    walking: Tensor
    """The steps for which a resting robot still walks off, to let another pass."""


class Sensed(NamedTuple):
    """What each robot is told of the map. `Fleet` describes the last two fields."""

    around: Surroundings
    """The cells at `signature.OFFSETS`."""
    goal: Tensor
    to_go: Tensor
    costs: Tensor


class Fleet(NamedTuple):
    """The robots and what they see. Every field begins with the axes `[B, R, A]`."""

    robots: PibtState
    cells: Tensor
    """The cells in view. The first five are where the moves lead."""
    to_go: Tensor
    """Their cost-to-go for this robot's goal, or `NO_WAY`."""
    near: Tensor
    """The robot on each of them, or A."""
    costs: Tensor
    """The cost of each move."""
    regret: Tensor
    """How much dearer each move is than the cheapest way."""
    last_move: Tensor

    @property
    def legal(self) -> Tensor:
        return self.to_go[..., :5] != NO_WAY

    @property
    def is_resting(self) -> Tensor:
        """Whether each robot is idle, at its goal, or walking off from there."""
        return (self.to_go[..., 0] == 0) | (self.robots.walking > 0)


def arrive(before: PibtState, sensed: Sensed, map_size: Tensor, keys: Tensor) -> Fleet:
    """Takes stock of where the robots really are, which need not be where they were sent.

    `keys` is `[B, R]`.
    """
    around, goal, to_go, costs = sensed
    cells, count = around.cells, tf.shape(goal)[-1]
    to_go, places = tf.where(around.is_inside, to_go, NO_WAY), flat_index(cells, map_size)
    grid = tf.scatter_nd(
        places[..., :1], count - tf.range(count) + 0 * goal, [tf.size(keys) * map_size]
    )
    near = tf.where(to_go == NO_WAY, count, count - tf.gather(grid, places))

    is_wall, is_wait = to_go[..., :5] == NO_WAY, tf.range(5) == 0
    regret = tf.nn.relu(tf.cast(costs + to_go[..., :5] - to_go[..., :1], tf.float32))
    regret = tf.where(is_wall, _FORBIDDEN, tf.where(is_wait & (to_go[..., :1] == 0), 0.0, regret))
    ahead = pick(near, tf.argmin(regret, axis=-1, output_type=tf.int32))
    robots = _updated(before, cells[..., 0] + 1, goal + 1, to_go[..., 0], near, ahead, keys)

    leads_back = (cells[..., :5] + 1 == before.cell[..., None]) & (cells[..., :5] != cells[..., :1])
    on_walk = tf.where(leads_back | is_wait, float(WAIT_COST), 0.0)
    regret = tf.where((robots.walking > 0)[..., None] & ~is_wall, on_walk, regret)
    last_move = tf.cast(tf.gather(leads_back, OPPOSITE[1:], axis=-1), tf.float32)
    return Fleet(robots, cells, to_go, near, costs, regret, last_move)


def _updated(
    before: PibtState,
    cell: Tensor,
    goal: Tensor,
    to_go: Tensor,
    near: Tensor,
    ahead: Tensor,
    keys: Tensor,
) -> PibtState:
    """Follows the rules of `solvers.lifelong.pibt.Pibt`. `ahead` is who is on each cheapest way."""
    count = tf.shape(cell)[-1]
    robot, is_stuck = tf.range(count) + 0 * cell, (cell == before.cell) & (ahead < count)
    blocker, sides = tf.where(is_stuck, ahead, -1), near[..., 1:5]
    is_cornered = is_stuck & (of_robots(blocker, ahead, -1) == robot)
    is_cornered &= before.rank < of_robots(before.rank, ahead)
    waits_here = of_robots(blocker, sides, -1) == robot[..., None]
    waited = tf.reduce_max(tf.where(waits_here, of_robots(before.stalled, sides), 0), axis=-1)
    walk = tf.where(is_stuck & (to_go == 0) & (waited >= KNOCKING), waited, 0)
    walking = tf.minimum(tf.where(before.walking > 0, before.walking - 1, walk), LONGEST_WALK)
    walking = tf.where(goal == before.goal, walking, 0)

    is_afresh = (goal != before.goal) | (to_go == 0) | (before.walking > 0) | (before.cell == 0)
    goes_first = (walking > 0) | (is_cornered & ~is_afresh)
    claim = tf.where(
        goes_first, tf.reduce_max(before.rank) + 1, tf.where(is_afresh, -1, before.rank)
    )
    order = tf.argsort(tf.cast(claim, tf.float32) + 0.9 * noise.uniform(noise.split(keys, count)))
    rank = tf.scatter_nd(flat_index(order, count)[..., None], robot, [tf.size(robot)])
    is_nearer = is_afresh | (to_go < before.nearest)
    return PibtState(
        cell=cell,
        goal=goal,
        rank=tf.reshape(rank, tf.shape(robot)),
        nearest=tf.where(is_nearer, to_go, before.nearest),
        stalled=tf.where(is_nearer, 0, before.stalled + 1),
        walking=walking,
    )


def flat_index(index: Tensor, size: Tensor, axes: int = 2) -> Tensor:
    """Turns indices within each world into indices into all worlds, laid end to end.

    The first `axes` axes of `index` count the worlds, each of which has `size` entries.
    """
    shape = tf.unstack(tf.shape(index)[:axes], axes)
    starts = tf.range(tf.reduce_prod(shape)) * size
    return index + tf.reshape(starts, [*shape, *[1] * (index.shape.rank - axes)])


def of_robots(values: Tensor, robots: Tensor, absent: float = 0, axes: int = 2) -> Tensor:
    """Looks up `values[..., A, ...]` for the given robots. Robot A stands for none."""
    padding = [[0, int(axis == axes)] for axis in range(values.shape.rank)]
    padded = tf.pad(values, padding, constant_values=absent)
    flat = tf.reshape(padded, [-1, *values.shape[axes + 1 :]])
    return tf.gather(flat, flat_index(robots, tf.shape(padded)[axes], axes))


def pick(values: Tensor, move: Tensor) -> Tensor:
    """Returns each robot's entry for its move, from `values[B, R, A, 5 or more]`."""
    rows = tf.reshape(tf.range(tf.size(move)), tf.shape(move))
    return tf.gather(tf.reshape(values, [-1]), rows * values.shape[-1] + move)
