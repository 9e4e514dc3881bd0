"""The export's local search, which changes the sides and, if the rules allow, the order."""

from typing import NamedTuple

import tensorflow as tf

from zoo.core import loops
from zoo.core.types import Tensor
from zoo.problems.offloading.learning.joined import settle
from zoo.problems.offloading.learning.replay import Replay, Scored
from zoo.problems.offloading.learning.tensors import Graphs, at

_TRIALS, _SURVIVORS = 64, 6
_ROLLS = 13
"""The random numbers that one trial takes."""
# A round's work grows with the tasks and edges, so a larger graph gets fewer rounds.
_MOST_ROUNDS, _MOST_ROUNDS_IN_RANK_ORDER, _WORK = 26, 10, 4_000
# The moves need a matrix of descendants, so they stop at this size.
_MOST_TASKS = 512
# Many plans tie on cost. Among them, the search prefers those that free the resources sooner.
_SLACK_WEIGHT = 0.2
# Of the trials that do not splice, the first half flip, and all but the first quarter shift.
_SPLICE_SHARE, _FLIP_BELOW, _SHIFT_FROM = 0.25, 0.5, 0.25


class Plans(NamedTuple):
    """Each task's position and side in R plans, `[R, N]`. Tasks are numbered in rank order."""

    positions: Tensor
    offloaded: Tensor


def improve(graph: Graphs, starts: Plans) -> tuple[Plans, Scored]:
    """Returns the best plan found from `starts`.

    Each round tries many random changes to the few best plans so far. The random numbers and the
    number of rounds are fixed, so the same request always gets the same answer.
    """
    replay, tasks = Replay(graph), tf.shape(graph.real)[1]
    most = tf.where(graph.round_trips[0], _MOST_ROUNDS_IN_RANK_ORDER, _MOST_ROUNDS)
    rounds = tf.minimum(_WORK // (3 * tasks + tf.size(replay.parent)), most)
    rounds = tf.where(tasks <= _MOST_TASKS, rounds, 0)
    kin = _kin(replay.parent, replay.child, tf.where(rounds > 0, tasks, 0))

    def run_round(count: Tensor, plans: Plans, scored: Scored) -> tuple[Tensor, Plans, Scored]:
        # The first round scores the starts. Tracing `Replay` only once keeps the export small.
        trials = tf.cond(
            count == 0, lambda: starts, lambda: _Moves(graph, kin, count).vary(plans, starts)
        )
        both = (trials, replay.score(*trials)), (plans, scored)
        joined = tf.nest.map_structure(lambda *parts: tf.concat(parts, axis=0), *both)
        rows = _survivors(joined[1])
        kept = tf.nest.map_structure(lambda x: tf.gather(x, rows), joined)
        return count + 1, *loops.shaped_as((plans, scored), kept)

    none = Scored(*[tf.zeros([0], tf.float64)] * len(Scored._fields))
    empty = tf.nest.map_structure(lambda x: _of_any_size(x[:0]), (starts, none))
    _, *found = tf.while_loop(lambda count, *_: count <= rounds, run_round, (0, *empty))
    best, scored = tf.nest.map_structure(lambda x: x[-1], found)
    return best, scored


class _Moves:
    """One round's random changes. Every tensor has a row for each trial."""

    def __init__(self, graph: Graphs, kin: Tensor, count: Tensor):
        self._graph, self._kin, self._tasks = graph, kin, tf.shape(graph.real)[1]
        self._length = tf.cast(self._tasks, tf.float32)
        self._dice = iter(tf.unstack(tf.random.stateless_uniform([_ROLLS, _TRIALS, 1], [count, 0])))

    def vary(self, plans: Plans, starts: Plans) -> Plans:
        """Moves a task to the other side, or to another position, or both.

        Other trials splice in a stretch of a starting plan, so the network proposes those moves.
        """
        positions, offloaded = self._pick(plans, _SURVIVORS, self._roll() ** 2)
        donor = self._pick(starts, tf.shape(starts.positions)[0], self._roll())
        task = self._below(self._tasks, self._roll())
        kind = self._roll() * tf.cast(~self._graph.round_trips, tf.float32)
        # Tasks are sorted by these keys. Those that move together share half a place.
        keys, donors_keys = (tf.cast(x, tf.float32) for x in (positions, donor.positions))
        is_spliced, centre = self._roll() < _SPLICE_SHARE, self._roll() * self._length
        reach = tf.maximum(self._roll() ** 1.5 * self._length / 2, 1)
        in_stretch = is_spliced & (tf.abs(keys - centre) <= reach)

        flips = ~is_spliced & (kind < _FLIP_BELOW) & self._flips(offloaded, task)
        offloaded = tf.where(in_stretch, donor.offloaded, offloaded != flips)
        allowed, step = self._graph.allowed, 0.5 / self._length
        target = tf.floor((self._length + 1) * self._roll()) - 0.75  # It is between two places.
        is_later = target > at(keys, task)
        # The relatives that must stay beyond a task move with it.
        in_the_way = self._relatives(task, is_later) & ((keys < target) == is_later)
        keys = tf.where(
            ~is_spliced & (kind >= _SHIFT_FROM) & in_the_way, target + step * keys, keys
        )
        keys = tf.where(in_stretch, centre + step * donors_keys, keys)
        return Plans(_positions(keys), ~allowed[..., 0] | (offloaded & allowed[..., 1]))

    def _flips(self, offloaded: Tensor, task: Tensor) -> Tensor:
        """Returns the task, often some near relatives on its side, and often one of the other side.

        One flip alone unbalances the load.
        """
        is_alike, number = offloaded == at(offloaded, task), tf.range(self._tasks)
        reach = tf.cast((self._length + 1) ** self._roll() ** 2, tf.int32)
        is_near = tf.abs(number - task) < reach
        region = self._relatives(task, self._roll() < 0.5) & is_alike & is_near
        # Half of the trials have no second flip, since they aim beyond the last task.
        aim = self._below(2 * self._tasks, self._roll())
        distance = tf.where(is_alike, 2 * self._tasks, tf.abs(number - aim))
        other = tf.argmin(distance, axis=1, output_type=tf.int32)[:, None]
        return region | ((number == other) & (aim < self._tasks))

    def _relatives(self, task: Tensor, is_downward: Tensor) -> Tensor:
        return tf.gather(self._kin, tf.where(is_downward, task, task + self._tasks)[:, 0])

    def _pick(self, plans: Plans, count: Tensor, roll: Tensor) -> Plans:
        rows = self._below(count, roll)[:, 0]
        return Plans(*(tf.gather(x, rows) for x in plans))

    def _below(self, count: Tensor, roll: Tensor) -> Tensor:
        return tf.cast(roll * tf.cast(count, tf.float32), tf.int32) % count

    def _roll(self) -> Tensor:
        return next(self._dice)


def _kin(parent: Tensor, child: Tensor, tasks: Tensor) -> Tensor:
    """Marks each task and its descendants in one row, and its ancestors N rows on. N may be 0."""
    edges = tf.stack([parent, child], axis=1)[: tasks * tasks]
    reach = tf.tensor_scatter_nd_update(tf.eye(tasks), edges, tf.ones(tf.shape(edges)[:1]))
    reach, _ = settle(lambda reach: tf.sign(reach @ reach), reach, tasks)
    return tf.concat([reach, tf.transpose(reach)], axis=0) > 0


def _positions(keys: Tensor) -> Tensor:
    plans, tasks = tf.unstack(tf.shape(keys))
    first = tasks * tf.range(plans)[:, None]
    order = tf.math.top_k(-keys, tasks).indices + first
    return tf.reshape(tf.math.invert_permutation(tf.reshape(order, [-1])), [plans, tasks]) - first


def _survivors(scored: Scored) -> Tensor:
    """Returns the rows of the fittest plans, without equals, and lastly that of the cheapest."""
    fitness = -scored.cost - _SLACK_WEIGHT * scored.mean_clock
    fitness, rows = tf.math.top_k(fitness, tf.size(fitness))
    is_new = tf.concat([[True], fitness[1:] != fitness[:-1]], axis=0)
    distinct = tf.gather(rows, tf.where(is_new)[:, 0])
    fittest = tf.gather(distinct, tf.range(_SURVIVORS) % tf.size(distinct))
    return tf.concat([fittest, [tf.argmin(scored.cost, output_type=tf.int32)]], axis=0)


def _of_any_size(tensor: Tensor) -> Tensor:
    """Hides a tensor's static shape, so that a loop may change its number of rows."""
    return tf.raw_ops.PlaceholderWithDefault(input=tensor, shape=[None] * tensor.shape.rank)
