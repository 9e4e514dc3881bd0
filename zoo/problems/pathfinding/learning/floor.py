"""Map lookups from the robots' positions, shared by the features and the collision shield."""

import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.pathfinding.learning.tensors import RobotState, Scenes


class Floor:
    """A flat view of the N robots of all scenes and rollouts. `cells` arguments are `[N, ...]`."""

    def __init__(self, scenes: Scenes, state: RobotState):
        self.scenes, self.shape = scenes, tf.shape(state.cell)
        batch, rollouts, robots = tf.unstack(self.shape)
        cells = tf.shape(scenes.moves)[1]
        self.robots = RobotState(*(tf.reshape(x, [-1]) for x in state))
        self.here, self.count = self.robots.cell, batch * rollouts * robots
        self.index = tf.range(self.count)
        scene, self.places = self.index // (rollouts * robots), batch * rollouts * cells
        self._map_start, self._world_start = scene * cells, self.index // robots * cells
        own = scene * robots + self.index % robots
        self._table_start = own * cells
        self.goals = tf.gather(tf.reshape(scenes.goals, [-1]), own)
        self._occupants = self.count - self.mark(self.here, self.count - self.index)
        self.options = self.moves(self.here)
        self.legal = (self.options != self.here[:, None]) | (tf.range(5) == 0)
        self.is_at_goal = self.here == self.goals

    def place(self, cells: Tensor) -> Tensor:
        """Converts cells to indices that are unique across all scenes and rollouts."""
        return _offset(self._world_start, cells)

    def mark(self, cells: Tensor, values: Tensor) -> Tensor:
        """Returns an array indexed by `place`: each robot's value at its cell, and 0 elsewhere."""
        return tf.scatter_nd(self.place(cells)[:, None], values, [self.places])

    def occupant(self, cells: Tensor) -> Tensor:
        """Returns the index of the robot on each cell, or N if the cell is empty."""
        return tf.gather(self._occupants, self.place(cells))

    def moves(self, cells: Tensor) -> Tensor:
        return tf.gather(tf.reshape(self.scenes.moves, [-1, 5]), _offset(self._map_start, cells))

    def is_free(self, cells: Tensor) -> Tensor:
        return tf.gather(tf.reshape(self.scenes.free, [-1]), _offset(self._map_start, cells))

    def distances(self, cells: Tensor, robots: Tensor = None) -> Tensor:
        """Returns the distances from `cells` to each robot's goal, or to the goals of `robots`.

        A new last axis holds the plain and the tolled distance.
        """
        start = self._table_start
        index = _offset(start, cells) if robots is None else tf.gather(start, robots) + cells
        return tf.cast(tf.gather(tf.reshape(self.scenes.distances, [-1, 2]), index), tf.float32)

    def unflatten(self, values: Tensor) -> Tensor:
        """Reshapes `[N, ...]` to `[B, R, A, ...]`."""
        return tf.reshape(values, [*tf.unstack(self.shape), *values.shape[1:]])


def _offset(starts: Tensor, cells: Tensor) -> Tensor:
    return starts[(..., *[None] * (cells.shape.rank - 1))] + cells
