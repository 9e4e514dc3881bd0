"""Ruin and recreate in TensorFlow's own ops, so that an export can improve its plan.

Each round tries a batch of changes to one plan. A trial removes a few strings of nearby tasks, and
inserts each again where it is cheapest. Annealing decides whether to keep the best trial.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core import loops
from zoo.core.types import Nest, Tensor
from zoo.problems.routing.learning import plans, tours
from zoo.problems.routing.learning.plans import NOBODY, Plan, at
from zoo.problems.routing.learning.tensors import Missions
from zoo.problems.routing.learning.tours import Tour

_TRIALS, _STRINGS, _NEIGHBOURS = 32, 4, 20
_FEWEST_REMOVED, _MOST_REMOVED = 6, 16
# The temperature starts at this share of a typical leg's time, and falls by this factor.
_HEAT, _COOLING_FACTOR = 0.5, 10.0
# Besides the latest finish, the energy counts the mean finish and the mean travel this much each.
_MEAN_WEIGHT, _UNSERVED_COST = 0.15, 1e3
# Each trial aims up to this share below the latest finish, and draws a price for the time over it.
_AMBITION, _HIGHEST_PRICE = 0.02, 100.0


class _Score(NamedTuple):
    """The scores of each of some plans, or of one."""

    duration: Tensor
    unserved: Tensor
    travel: Tensor
    """The time that the routes' total length takes, if all vehicles share it."""

    @classmethod
    def of(cls, mission: Missions, plan: Plan) -> "_Score":
        length = tf.reduce_sum(tf.where(plan.owner[0] == NOBODY, 0.0, plan.length[0]), axis=-1)
        travel = length / tf.reduce_sum(mission.speed)
        return cls(plan.duration[0], plans.unserved(mission, plan)[0], travel)

    def excess(self, other: "_Score", mean_weight: float = _MEAN_WEIGHT) -> Tensor:
        """Returns how much higher the energy is than the other's."""
        later = tf.reduce_max(self.duration, -1) - tf.reduce_max(other.duration, -1)
        longer = tf.reduce_mean(self.duration - other.duration, -1) + self.travel - other.travel
        return _UNSERVED_COST * (self.unserved - other.unserved) + later + mean_weight * longer


class _Solution(NamedTuple):
    tour: Tour
    following: Tensor
    score: _Score

    @classmethod
    def of(cls, mission: Missions, tour: Tour) -> "_Solution":
        """Times the tour afresh, so that no rounding error carries over from earlier rounds."""
        plan = tours.to_plans(mission, tour, tf.zeros([1, 0], tf.int32))
        return cls(tour, plan.following[0, 0], _Score(*(x[0] for x in _Score.of(mission, plan))))


@dataclasses.dataclass
class _Dice:
    """Draws one round's uniform random numbers, each time from another stream."""

    seed: Tensor
    round: Tensor
    streams: int = 0

    def __call__(self, *shape: Tensor) -> Tensor:
        self.streams += 1
        key = [self.seed, 16 * self.round + self.streams]
        return tf.random.stateless_uniform(shape, key, 1e-7, alg="philox")


def improve(mission: Missions, first: Tour, rounds: Tensor, seed: Tensor) -> Tour:
    """Returns the best tour that `rounds` rounds find for a batch of one mission."""
    tasks, vehicles = mission.size
    neighbours = tf.math.top_k(-mission.legs[0, :tasks, :tasks], tf.minimum(_NEIGHBOURS, tasks))[1]
    leg_share = tf.minimum(tf.cast(vehicles / tasks, tf.float32), 0.2)

    def step(index: Tensor, current: _Solution, best: _Solution) -> Nest:
        dice = _Dice(seed, index)
        removed = _ruin(mission, current, neighbours, dice)
        trials = _recreate(mission, current, removed, dice)
        trial = _Solution.of(mission, _best_change(mission, current, trials))
        cooling = _COOLING_FACTOR ** tf.cast(index / rounds, tf.float32)
        temperature = _HEAT * leg_share * best.score.travel / cooling
        is_kept = trial.score.excess(current.score) < -temperature * tf.math.log(dice())
        is_best = trial.score.excess(best.score, mean_weight=1e-4) < 0
        return index + 1, _either(is_kept, trial, current), _either(is_best, trial, best)

    start = _Solution.of(mission, first)
    best: _Solution = tf.while_loop(lambda index, *_: index < rounds, step, (0, start, start))[2]
    return best.tour


def _ruin(mission: Missions, current: _Solution, neighbours: Tensor, dice: _Dice) -> Tensor:
    """Returns the tasks that each trial removes, in the order in which it reinserts them."""
    (tasks, vehicles), duration = mission.size, current.score.duration
    position = tf.math.invert_permutation(current.tour.nodes)[:tasks]
    owner = tf.gather(current.tour.owner, position)
    is_hopeless = (owner == NOBODY) & (mission.reach[0] == 0)
    # About a third of the trials start from a task on the longest route, or from an unserved one.
    is_urgent = (tf.gather(duration, tf.maximum(owner, 0)) >= tf.reduce_max(duration)) | (
        owner == NOBODY
    )
    weight = tf.where(is_urgent, 1 + tf.cast(vehicles, tf.float32) / 2, 1.0)
    total = tf.cumsum(tf.where(is_hopeless, 0.0, weight))
    centre = tf.minimum(tf.searchsorted(total, dice(_TRIALS) * total[-1]), tasks - 1)

    # The first string lies around the centre, and the others around some of its neighbours.
    nth = dice(_TRIALS, _STRINGS) ** 2 * tf.cast(tf.shape(neighbours)[1], tf.float32)
    nth = tf.cast(nth, tf.int32) * np.sign(range(_STRINGS))
    anchor = tf.gather(tf.gather(neighbours, centre), nth, batch_dims=1)
    position = tf.cast(position, tf.float32)
    middle = tf.gather(position, anchor) + 4 * dice(_TRIALS, _STRINGS) - 2
    apart = tf.abs(position - middle[..., None]) / (dice(_TRIALS, _STRINGS, 1) ** 2 + 0.01)
    apart = tf.where(is_hopeless, np.inf, tf.reduce_min(apart, axis=1))
    count = _FEWEST_REMOVED + tf.cast(dice() * (_MOST_REMOVED - _FEWEST_REMOVED), tf.int32)
    count = tf.minimum(count, tasks)
    removed = tf.math.top_k(-apart, count, sorted=False)[1]

    remote_first = tf.gather(mission.reach[0], removed)
    priority = tf.where(dice(_TRIALS, 1) < 0.3, remote_first, dice(_TRIALS, count))
    return tf.gather(removed, tf.math.top_k(priority, count)[1], batch_dims=1)


def _recreate(mission: Missions, current: _Solution, removed: Tensor, dice: _Dice) -> Plan:
    """Reinserts each removed task where it adds the least travel and time over a target."""
    target = tf.reduce_max(current.score.duration) * (1 - _AMBITION * dice(1, _TRIALS, 1))
    price = _HIGHEST_PRICE ** dice(1, _TRIALS, 1) - 1

    def insert(index: Tensor, plan: Plan) -> Nest:
        task = removed[None, :, index, None]
        offers, owner = plans.offers(mission, plan, task), tf.maximum(plan.owner, 0)
        over = offers.finish - at(tf.maximum(plan.duration, target), owner)
        cost = offers.extra / plans.of(mission.speed, owner) + price * tf.nn.relu(over)
        slot = tf.argmin(tf.where(offers.fits, cost, np.inf), -1, output_type=tf.int32)[..., None]
        inserted = plans.insert(mission, plan, task, plans.select(offers, slot))
        return index + 1, loops.shaped_as(plan, inserted)

    start = 0, tours.to_plans(mission, current.tour, removed)
    trials: Plan = tf.while_loop(lambda index, _: index < tf.shape(removed)[1], insert, start)[1]
    return trials


def _best_change(mission: Missions, current: _Solution, trials: Plan) -> Tour:
    """Returns the best trial of those that differ from the current plan."""
    excess = _Score.of(mission, trials).excess(current.score)
    is_unchanged = (trials.following[0] == current.following) | (trials.owner[0] == NOBODY)
    is_same = tf.reduce_all(is_unchanged, axis=1)
    excess = tf.where(is_same | tf.math.is_nan(excess), np.inf, excess)
    return tours.from_plan(trials, tf.argmin(excess, output_type=tf.int32))


def _either(condition: Tensor, one: _Solution, other: _Solution) -> _Solution:
    chosen = tf.nest.map_structure(lambda x, y: tf.where(condition, x, y), one, other)
    shaped: _Solution = loops.shaped_as(other, chosen)
    return shaped
