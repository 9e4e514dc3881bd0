"""Scores many plans under the dataflow rules at once, each with its own order and sides.

A plan's transfers, and their order on each link, follow from the plan without any times. So every
task and transfer becomes one instruction on a row of clocks: take the later of two clocks, add a
duration, and raise two clocks to the result. A loop then needs four TensorFlow operations for each
instruction, where a step of the simulator needs over a hundred.
"""

from typing import NamedTuple

import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.offloading.instances import (
    DEVICE_WATTS,
    DOWNLOAD,
    DOWNLOAD_WATTS,
    UPLOAD,
    UPLOAD_WATTS,
)
from zoo.problems.offloading.learning.tensors import Graphs

# The clocks that follow those of the N tasks' ends. Machines and links are each in order of side.
_ZERO, _HOME, _MACHINE, _LINK, _CLOCKS = 0, 1, 2, 4, 6
_UNROLL = 8


class Scored(NamedTuple):
    """R plans' results."""

    cost: Tensor
    latency: Tensor
    energy: Tensor
    mean_clock: Tensor
    """The mean time at which the two machines and the two links are last used."""


class Replay:
    """Scores plans for a batch of one unpadded graph. Tasks are numbered in rank order."""

    def __init__(self, graph: Graphs):
        flows, seconds = graph.flows, graph.seconds[0]
        self._tasks = tasks = tf.shape(seconds)[0]
        self._delay, self._energy_weight = flows.delay[0], graph.energy_weight[0]
        self._run = seconds[:, ::2]
        edges, reading, last = (
            tf.cast(tf.where(x), tf.int32)
            for x in (graph.children[0], seconds[:, UPLOAD] > 0, flows.is_last[0])
        )
        self.parent, child = edges[:, 0], edges[:, 1]
        reading, last = reading[:, 0], last[:, 0]
        along = tf.gather_nd(tf.transpose(flows.incoming[0], [2, 0, 1]), edges)
        is_shared = tf.gather_nd(flows.is_shared[0], edges[:, ::-1])

        # The possible transfers: along edges, of tasks' own inputs, and of final results.
        start = tf.fill(tf.shape(reading), tasks + _ZERO)
        home = tf.fill(tf.shape(last), tasks + _HOME)
        self._source = tf.concat([self.parent, start, last], 0)
        self._target = tf.concat([child, reading, home], 0)
        self._queued_by = tf.concat([child, reading, last], 0)
        self._turn = tf.concat([self.parent, start, home], 0)
        own = [tf.gather(seconds[:, UPLOAD], reading), tf.gather(seconds[:, DOWNLOAD], last)]
        self._seconds = tf.concat([along, tf.tile(tf.concat(own, 0)[:, None], [1, 2])], 0)
        is_shared = tf.pad(is_shared, [[0, tf.size(reading) + tf.size(last)]])
        self._data = tf.where(is_shared, self._source, tasks + tf.range(tf.size(is_shared)))

    def score(self, positions: Tensor, offloaded: Tensor) -> Scored:
        """Scores the plans in which each task has a position and a side, both `[R, N]`."""
        tasks, plans = self._tasks, tf.shape(positions)[0]
        # From here on the plans are the last axis, so that gathering tasks copies whole rows.
        position, remote = tf.transpose(positions), tf.transpose(offloaded)
        padded = tf.pad(remote, [[0, 2], [0, 0]])
        is_up = tf.gather(padded, self._target)
        crosses = is_up != tf.gather(padded, self._source)
        asked_at = tf.where(crosses, tf.gather(position, self._queued_by), tasks)
        first = tf.math.unsorted_segment_min(asked_at, self._data, tasks + tf.size(self._data))
        crosses &= asked_at == tf.gather(first, self._data)

        # For one task, the turns are: its own input, its parents' data, the task, and its result.
        turns = tf.concat([position + 1, tf.stack([0, tasks + 2])[:, None] + 0 * position[:1]], 0)
        sending_keys = tf.where(crosses, asked_at, tasks) * (tasks + 3) + tf.gather(
            turns, self._turn
        )
        keys = tf.concat([position * (tasks + 3) + tasks + 1, sending_keys], 0)
        most = tasks + tf.reduce_max(tf.reduce_sum(tf.cast(crosses, tf.int32), axis=0))
        program = tf.transpose(tf.math.top_k(-tf.transpose(keys), most).indices)

        running = tf.where(remote, self._run[:, 1:], self._run[:, :1])
        sending = tf.where(is_up, self._seconds[:, 1:], self._seconds[:, :1])
        sending = tf.where(crosses, sending, 0.0)
        machine, side = tasks + _MACHINE + tf.cast(remote, tf.int32), tf.cast(is_up, tf.int32)
        source = tf.where(crosses, self._source[:, None], tasks + _ZERO)
        waiting = tf.where(self._target[:, None] < tasks, _MACHINE + side, _HOME)
        columns = (
            (machine, tf.where(sending > 0, tasks + _LINK + side, source)),
            (machine, source),
            (tf.range(tasks)[:, None] + 0 * machine, tasks + tf.where(crosses, waiting, _ZERO)),
            (running, sending),
            (running, tf.where(crosses, sending + self._delay, 0.0)),
        )
        chosen = program * plans + tf.range(plans)
        clocks = self._execute(
            *(tf.gather(tf.reshape(tf.concat(x, 0), [-1]), chosen) for x in columns)
        )

        latency = tf.reduce_max(clocks[:, : tasks + _MACHINE], axis=1)
        energy = tf.reduce_sum(tf.where(remote, tf.zeros_like(running), DEVICE_WATTS * running), 0)
        energy += tf.reduce_sum(
            tf.where(is_up, UPLOAD_WATTS * sending, DOWNLOAD_WATTS * sending), 0
        )
        cost = (1 - self._energy_weight) * latency + self._energy_weight / DEVICE_WATTS * energy
        return Scored(cost, latency, energy, tf.reduce_mean(clocks[:, tasks + _MACHINE :], axis=1))

    def _execute(
        self, resource: Tensor, source: Tensor, target: Tensor, held: Tensor, taken: Tensor
    ) -> Tensor:
        """Runs instructions, `[steps, R]`, and returns the clocks, `[R, N + _CLOCKS]`.

        An instruction starts at the later of the clocks `resource` and `source`. It raises
        `resource` to `held` after that, and `target` to `taken` after it.
        """
        (steps, plans), width = tf.unstack(tf.shape(resource)), self._tasks + _CLOCKS

        def in_blocks(*pair: Tensor) -> Tensor:
            # Padding reads and writes one clock with no duration, which changes nothing.
            padded = tf.pad(tf.stack(pair, axis=1), [[0, -steps % _UNROLL], [0, 0], [0, 0]])
            return tf.reshape(padded, [-1, _UNROLL, 2, plans])

        row = width * tf.range(plans)
        reads, writes = (in_blocks(resource + row, other + row) for other in (source, target))
        writes, durations = writes[..., None], in_blocks(held, taken)

        def run_block(block: Tensor, clocks: Tensor) -> tuple[Tensor, Tensor]:
            parts = (tf.unstack(tf.gather(x, block), _UNROLL) for x in (reads, writes, durations))
            for read, write, duration in zip(*parts, strict=True):
                ends = tf.reduce_max(tf.gather(clocks, read), axis=0) + duration
                clocks = tf.tensor_scatter_nd_max(clocks, write, ends)
            return block + 1, clocks

        # Nothing reaches the server in less than half a round trip.
        first = tf.one_hot(self._tasks + _MACHINE + 1, width, dtype=tf.float64) * self._delay
        first = tf.ensure_shape(tf.tile(first, [plans]), [None])
        blocks = tf.shape(reads)[0]
        _, clocks = tf.while_loop(lambda block, _: block < blocks, run_block, (0, first))
        return tf.reshape(clocks, [plans, width])
