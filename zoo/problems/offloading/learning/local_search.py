"""The export's local search, which changes the sides and, if the rules allow, the order."""

from typing import NamedTuple

import tensorflow as tf

from zoo.core import loops
from zoo.core.types import Tensor
from zoo.problems.offloading.learning.replay import Replay, Scored
from zoo.problems.offloading.learning.tensors import Graphs

_TRIALS, _SURVIVORS = 64, 6
# A round's work grows with the tasks and edges, so a larger graph gets fewer rounds.
_MOST_ROUNDS, _WORK = 24, 3_600
_MOST_TASKS = 500
# Many plans tie on cost. Among them, the search prefers those that free the resources sooner.
_SLACK_WEIGHT = 0.1


class Plans(NamedTuple):
    """R plans for one graph, whose tasks are numbered in rank order."""

    positions: Tensor
    offloaded: Tensor
    scored: Scored


def improve(graph: Graphs, positions: Tensor, starts: Tensor) -> Plans:
    """Returns the best plan found from those with these positions and sides, `[R, N]`.

    Each round tries many random changes to the few best plans so far. The random numbers and the
    number of rounds are fixed, so the same request always gets the same answer.
    """
    replay, tasks = Replay(graph), tf.shape(starts)[1]
    rounds = tf.minimum(_WORK // (3 * tasks + tf.size(replay.parent)), _MOST_ROUNDS)
    rounds = tf.where(tasks <= _MOST_TASKS, rounds, 0)
    descendants = _closure(replay.parent, replay.child, tf.where(rounds > 0, tasks, 0))

    def run_round(count: Tensor, plans: Plans, best: Plans) -> tuple[Tensor, Plans, Plans]:
        # The first round scores the starts. Tracing `Replay` only once keeps the export small.
        tried = tf.cond(
            count == 0,
            lambda: (positions, starts),
            lambda: _Moves(graph, descendants, count).vary(plans),
        )
        trials = Plans(*tried, replay.score(*tried))
        found = _fittest(_join(trials, plans)), _cheapest(_join(best, trials))
        return count + 1, *loops.shaped_as((plans, best), found)

    none = tf.zeros([0 * tasks], tf.float64)
    empty = Plans(positions[:0], starts[:0], Scored(*[none] * len(Scored._fields)))
    empty = tf.nest.map_structure(_of_any_size, empty)
    best: Plans = tf.while_loop(lambda count, *_: count <= rounds, run_round, (0, empty, empty))[2]
    return best


class _Moves:
    """One round's random changes. Every tensor has a row for each trial."""

    def __init__(self, graph: Graphs, descendants: Tensor, count: Tensor):
        self._allowed, self._descendants = graph.allowed, descendants
        self._reorders = ~graph.round_trips[0]
        self._tasks = tf.shape(descendants)[0]
        self._length = tf.cast(self._tasks, tf.float32)
        self._dice = iter(tf.unstack(tf.random.stateless_uniform([9, _TRIALS, 1], [count, 0])))

    def vary(self, plans: Plans) -> tuple[Tensor, Tensor]:
        """Moves a task to the other side, or to another position, or both."""
        chosen = tf.cast(self._roll()[:, 0] ** 2 * _SURVIVORS, tf.int32) % _SURVIVORS
        positions, offloaded = (tf.gather(x, chosen) for x in (plans.positions, plans.offloaded))
        task, kind = self._task(), self._roll() * tf.where(self._reorders, 1.0, 0.0)
        # One flip unbalances the load, so half of the flips come with a second one.
        second = (self._roll() < 0.5) & (tf.range(self._tasks) == self._task())
        offloaded = offloaded != ((kind < 0.5) & (self._region(offloaded, task) | second))
        offloaded = ~self._allowed[..., 0] | (offloaded & self._allowed[..., 1])
        keys = tf.cast(positions, tf.float32)
        order = tf.argsort(tf.where(kind < 0.25, keys, self._shifted(keys, task)))
        return tf.argsort(order), offloaded

    def _region(self, offloaded: Tensor, task: Tensor) -> Tensor:
        """Returns the task and, often, some nearby ancestors or descendants on its side."""
        distance = tf.cast(tf.abs(tf.range(self._tasks) - task), tf.float32)
        is_near = distance <= tf.nn.relu(self._length * (3 * self._roll() - 1))
        is_alike = offloaded == tf.gather(offloaded, task, batch_dims=1)
        return self._kin(task, self._roll() < 0.5) & is_alike & is_near

    def _shifted(self, positions: Tensor, task: Tensor) -> Tensor:
        """Returns sort keys that move a task, and the relatives that must stay beyond it."""
        target = tf.floor((self._length + 1) * self._roll()) - 0.75
        is_later = target > tf.gather(positions, task, batch_dims=1)
        moves = self._kin(task, is_later) & ((positions < target) == is_later)
        return tf.where(moves, target + positions / (2 * self._length), positions)

    def _kin(self, task: Tensor, is_downward: Tensor) -> Tensor:
        below = tf.gather(self._descendants, task[:, 0])
        above = tf.transpose(tf.gather(self._descendants, task[:, 0], axis=1))
        return tf.where(is_downward, below, above)

    def _task(self) -> Tensor:
        return tf.cast(self._roll() * self._length, tf.int32) % self._tasks

    def _roll(self) -> Tensor:
        return next(self._dice)


def _closure(parent: Tensor, child: Tensor, tasks: Tensor) -> Tensor:
    """Returns True at `[a, b]` if b is a or one of its descendants. `tasks` may be 0."""
    edges = tf.stack([parent, child], axis=1)[: tasks * tasks]
    reach = tf.tensor_scatter_nd_update(tf.eye(tasks), edges, tf.ones(tf.shape(edges)[:1]))
    for _ in range(_MOST_TASKS.bit_length()):
        reach = tf.sign(reach @ reach)
    return reach > 0


def _fittest(plans: Plans) -> Plans:
    """Keeps the best few plans, and passes over those that score exactly as a better one does."""
    fitness = plans.scored.cost + _SLACK_WEIGHT * plans.scored.mean_clock
    best_first = tf.argsort(fitness, stable=True)
    fitness = tf.gather(fitness, best_first)
    is_repeat = tf.pad(fitness[1:] == fitness[:-1], [[1, 0]])
    chosen = tf.gather(best_first, tf.argsort(tf.cast(is_repeat, tf.int32), stable=True))
    return _select(plans, tf.gather(chosen, tf.range(_SURVIVORS) % tf.size(chosen)))


def _cheapest(plans: Plans) -> Plans:
    return _select(plans, tf.argmin(plans.scored.cost)[None])


def _select(plans: Plans, rows: Tensor) -> Plans:
    chosen: Plans = tf.nest.map_structure(lambda x: tf.gather(x, rows), plans)
    return chosen


def _join(first: Plans, second: Plans) -> Plans:
    joined: Plans = tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), first, second)
    return joined


def _of_any_size(tensor: Tensor) -> Tensor:
    """Hides a tensor's static shape, so that a loop may change its number of rows."""
    return tf.raw_ops.PlaceholderWithDefault(input=tensor, shape=[None] * tensor.shape.rank)
