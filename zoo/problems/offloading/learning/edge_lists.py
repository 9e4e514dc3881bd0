"""The edges of a few tasks in every rollout, gathered into one list without any padding."""

from typing import NamedTuple

import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.offloading.learning.state import CANDIDATES, State
from zoo.problems.offloading.learning.tensors import Edges, at


class EdgeList(NamedTuple):
    index: Tensor
    """Each edge's row in the flattened `Edges`."""
    owner: Tensor
    """Its task's index among the flattened `tasks`."""
    other: Tensor
    """The row of its other end, in a flattened table of the state."""
    tasks: Tensor

    def field(self, per_edge: Tensor) -> Tensor:
        return tf.gather(flat(per_edge, 2), self.index)

    def of_task(self, values: Tensor) -> Tensor:
        return tf.gather(flat(values, self.tasks.shape.rank), self.owner)

    def read(self, table: Tensor) -> Tensor:
        return tf.gather(flat(table, 3), self.other)

    def total(self, values: Tensor) -> Tensor:
        return self._by_task(tf.math.unsorted_segment_sum(values, self.owner, tf.size(self.tasks)))

    def latest(self, times: Tensor) -> Tensor:
        latest = tf.math.unsorted_segment_max(times, self.owner, tf.size(self.tasks))
        return self._by_task(tf.nn.relu(latest))

    def _by_task(self, rows: Tensor) -> Tensor:
        by_task = tf.reshape(rows, tf.concat([tf.shape(self.tasks), [rows.shape[-1]]], axis=0))
        return tf.ensure_shape(by_task, [*self.tasks.shape, rows.shape[-1]])


def edges_of(edges: Edges, tasks: Tensor, state: State) -> EdgeList:
    """Lists the edges of `tasks`, which are `[B, R]` or `[B, R, K]`."""
    batch, length = tf.unstack(tf.shape(edges.other))
    starts = edges.starts + tf.range(0, batch * length, length)[:, None]
    first, stop = (tf.reshape(at(starts, x), [-1]) for x in (tasks, tasks + 1))
    splits, index = tf.raw_ops.RaggedRange(starts=first, limits=stop, deltas=1, Tsplits=tf.int32)
    owner = tf.searchsorted(splits[1:], tf.range(tf.size(index)), side="right")
    rollout = owner // CANDIDATES if tasks.shape.rank == 3 else owner
    other = rollout * tf.shape(state.waiting)[2] + tf.gather(flat(edges.other, 2), index)
    return EdgeList(index, owner, other, tasks)


def flat(values: Tensor, axes: int) -> Tensor:
    """Merges the first axes into one."""
    return tf.reshape(values, [-1, *values.shape[axes:]])
