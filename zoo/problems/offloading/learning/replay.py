"""Scores many finished plans at once, each with its own order and sides.

A plan's transfers, and their order on each link, follow from the plan without any times. So every
task and transfer becomes one instruction on a row of clocks: take the later of two clocks, add a
duration, and raise two clocks to the result. A loop then needs four TensorFlow operations for each
instruction, where a step of the simulator needs over a hundred.
"""

from typing import NamedTuple

import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.offloading.instances import DEVICE, DOWNLINK, SERVER, UPLINK, WATTS
from zoo.problems.offloading.learning.tensors import Graphs, blend

# The clocks are those of the four resources, and then two for each task: when it has run on the
# device or been uploaded, and when it is done on the server.
_RESOURCES = 4
_UNROLL = 8
# The time of a transfer that is forbidden, which no valid plan comes near.
_NEVER = 1e100


class Scored(NamedTuple):
    """R plans' results."""

    cost: Tensor
    """It includes a penalty for missing the frame rate, which is more than any plan costs."""
    latency: Tensor
    energy: Tensor
    busiest: Tensor
    """The time for which the busiest resource works."""
    mean_clock: Tensor
    """The mean time at which the resources are last used."""


class _Instructions(NamedTuple):
    """What each of I instructions does if its task is on the device, and on the server; `[I, 2]`.

    It starts at the later of the clocks `queue` and `source`. It raises `queue` to `held` after
    that, and `target` to `taken` after it. It counts as `load` on its `resource`.
    """

    queue: Tensor
    source: Tensor
    target: Tensor
    held: Tensor
    taken: Tensor
    resource: Tensor
    load: Tensor


class Replay:
    """Scores plans for a batch of one unpadded graph. Tasks are numbered in rank order."""

    def __init__(self, graphs: Graphs):
        self._graph = graph = tf.nest.map_structure(lambda x: x[0], graphs)
        self._tasks = tasks = tf.shape(graph.real)[0]
        edges = tf.nest.map_structure(lambda x: x[: graph.incoming.starts[-1]], graph.incoming)
        self.parent, self.child = edges.other, edges.task
        own_data = tasks + tf.range(tf.size(edges.task))
        self._data = tf.where(edges.is_shared > 0, self.parent, own_data)
        self._must_follow = tf.gather(graph.follows, self.child)[:, None]
        self._overlaps = ~tf.gather(graph.holds_uplink, self.parent)[:, None]
        uploading, returning = (
            tf.cast(tf.where(x)[:, 0], tf.int32)
            for x in (graph.round_trips | (graph.seconds[:, UPLINK] > 0), graph.returns)
        )
        self._own_transfers = tf.concat([uploading, returning], axis=0)
        self._task = tf.concat([self.child, self._own_transfers, tf.range(tasks)], axis=0)

        # A task's instructions take turns. Its edges have 1 to N, by their parents' positions.
        upload, run, download = tf.where(graph.round_trips, tasks + 1, 0), tasks + 2, tasks + 3
        counts = [tf.size(uploading), tf.size(returning), tasks]
        self._turn = tf.repeat([upload, download, run], counts)[:, None]
        parts = (
            self._fetches(edges.seconds),
            self._uploads(uploading),
            self._downloads(returning),
            self._runs(),
        )
        # The last instruction does nothing, and fills up the shorter programs.
        table = _Instructions(*(tf.pad(_joined(x), [[0, 1]]) for x in zip(*parts, strict=True)))
        self._clocks = tf.stack([table.queue, table.source, table.target], axis=1)
        self._times = tf.stack([table.held, table.taken], axis=1)
        self._loads = table.load[:, None] * tf.one_hot(table.resource, 4, dtype=tf.float64)
        longest = tf.reduce_sum(graph.seconds) + tf.reduce_sum(edges.seconds)
        self._penalty = 2 * longest + 4 * tf.cast(tasks, tf.float64) * graph.delay

    def score(self, positions: Tensor, offloaded: Tensor) -> Scored:
        """Scores the plans in which each task has a position and a side, both `[R, N]`."""
        graph, program = self._graph, self._program(positions, offloaded)
        clocks = self._execute(program)
        loads = tf.reduce_sum(tf.gather(self._loads, program), axis=0)
        latency = tf.reduce_max(clocks[:, _RESOURCES:], axis=1)
        energy, busiest = tf.reduce_sum(loads * WATTS, axis=1), tf.reduce_max(loads, axis=1)
        cost = blend(graph.energy_weight, latency, energy)
        cost += tf.where(busiest > graph.period, self._penalty * busiest / graph.period, 0.0)
        return Scored(cost, latency, energy, busiest, tf.reduce_mean(clocks[:, :_RESOURCES], 1))

    def _fetches(self, seconds: Tensor) -> _Instructions:
        seconds = tf.where(
            self._must_follow & [True, False], tf.constant(_NEVER, tf.float64), seconds
        )
        source = self._clocks_of(self.parent)[:, ::-1]
        link = [DOWNLINK, UPLINK] + 0 * source
        # With round trips, it is the child's upload that waits.
        target = tf.stack([DEVICE, tf.where(self._graph.round_trips, UPLINK, SERVER)]) + 0 * source
        queue, taken = tf.where(seconds > 0, link, source), seconds + self._graph.delay
        return _Instructions(queue, source, target, seconds, taken, link, seconds)

    def _uploads(self, tasks: Tensor) -> _Instructions:
        seconds = tf.gather(self._graph.seconds[:, UPLINK], tasks)
        held = tf.where(tf.gather(self._graph.holds_uplink, tasks), seconds, 0.0)
        link, target = UPLINK + 0 * tasks, self._clocks_of(tasks)[:, 0]
        return _Instructions(link, link, target, held, seconds + self._graph.delay, link, seconds)

    def _downloads(self, tasks: Tensor) -> _Instructions:
        graph, done, link = self._graph, self._clocks_of(tasks)[:, 1], DOWNLINK + 0 * tasks
        seconds = tf.gather(graph.seconds[:, DOWNLINK], tasks)
        queue = tf.where(graph.downloads_queue & (graph.round_trips | (seconds > 0)), link, done)
        return _Instructions(queue, done, done, seconds, seconds + graph.delay, link, seconds)

    def _runs(self) -> _Instructions:
        clocks, seconds = self._clocks_of(tf.range(self._tasks)), self._graph.seconds[:, ::2]
        machine = [DEVICE, SERVER] + 0 * clocks
        uploaded = tf.repeat(clocks[:, :1], 2, axis=1)
        return _Instructions(machine, uploaded, clocks, seconds, seconds, machine, seconds)

    def _clocks_of(self, tasks: Tensor) -> Tensor:
        return _RESOURCES + 2 * tasks[:, None] + [0, 1]

    def _program(self, positions: Tensor, offloaded: Tensor) -> Tensor:
        """Returns the rows of the table that each plan runs, in order; `[steps, R]`."""
        # From here on the plans are the last axis, so that gathering tasks copies whole rows.
        position, remote, tasks = tf.transpose(positions), tf.transpose(offloaded), self._tasks
        is_up = tf.gather(remote, self.child)
        crosses = is_up != tf.gather(remote, self.parent)
        asked_at = tf.where(crosses, tf.gather(position, self.child), tasks)
        first = tf.math.unsorted_segment_min(asked_at, self._data, tasks + tf.size(self._data))
        crosses &= (asked_at == tf.gather(first, self._data)) | (self._must_follow & ~is_up)
        # An upload that does not hold the uplink must be waited for by the children's uploads.
        is_needed = [crosses | (is_up & self._overlaps), tf.gather(remote, self._own_transfers)]
        is_needed = tf.concat([*is_needed, tf.ones_like(remote)], axis=0)

        turn = tf.concat([1 + tf.gather(position, self.parent), self._turn + 0 * position[:1]], 0)
        keys = tf.gather(position, self._task) * (tasks + 4) + turn
        count, most = tf.size(self._task), tf.reduce_sum(tf.cast(is_needed, tf.int32), axis=0)
        row = 2 * tf.range(count)[:, None] + tf.cast(tf.gather(remote, self._task), tf.int32)
        keys, row = (
            tf.transpose(tf.where(is_needed, x, otherwise))
            for x, otherwise in ((keys, tf.int32.max), (row, 2 * count))
        )
        in_order = tf.math.top_k(-keys, count).indices[:, : tf.reduce_max(most)]
        program = tf.transpose(tf.gather(row, in_order, batch_dims=1))
        return tf.pad(
            program, [[0, -tf.shape(program)[0] % _UNROLL], [0, 0]], "CONSTANT", 2 * count
        )

    def _execute(self, program: Tensor) -> Tensor:
        """Runs the programs, and returns each plan's clocks."""
        plans, width = tf.shape(program)[1], _RESOURCES + 2 * self._tasks
        clocks = tf.gather(self._clocks, program) + width * tf.range(plans)[:, None]
        clocks = tf.reshape(tf.transpose(clocks, [0, 2, 1]), [-1, _UNROLL, 3, plans])
        reads, writes = clocks[:, :, :2], clocks[:, :, ::2, :, None]
        times = tf.transpose(tf.gather(self._times, program), [0, 2, 1])
        times = tf.reshape(times, [-1, _UNROLL, 2, plans])

        def run_block(block: Tensor, clocks: Tensor) -> tuple[Tensor, Tensor]:
            parts = (tf.unstack(tf.gather(x, block), _UNROLL) for x in (reads, writes, times))
            for read, write, durations in zip(*parts, strict=True):
                ends = tf.reduce_max(tf.gather(clocks, read), axis=0) + durations
                clocks = tf.tensor_scatter_nd_max(clocks, write, ends)
            return block + 1, clocks

        # Nothing reaches the server in less than half a round trip.
        first = tf.one_hot(SERVER, width, dtype=tf.float64) * self._graph.delay
        first = tf.ensure_shape(tf.tile(first, [plans]), [None])
        blocks = tf.shape(reads)[0]
        _, clocks = tf.while_loop(lambda block, _: block < blocks, run_block, (0, first))
        return tf.reshape(clocks, [plans, width])


def _joined(columns: tuple[Tensor, ...]) -> Tensor:
    """Flattens instructions to two rows each. Those given for one side get it twice."""
    both = [tf.stack([x, x], axis=1) if x.shape.rank == 1 else x for x in columns]
    return tf.concat([tf.reshape(x, [-1]) for x in both], axis=0)
