"""Ruin and recreate in TensorFlow's own ops, so that an export can improve its plan.

Each round tries a batch of changes to one plan. A trial removes a few strings of nearby tasks, and
inserts each again where it is cheapest. Annealing accepts some of the trials, and the round keeps
as many of those as change different routes.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core import loops
from zoo.core.types import Nest, Tensor
from zoo.problems.routing.learning import plans, tours
from zoo.problems.routing.learning.plans import NOBODY, Plan, Score, Task
from zoo.problems.routing.learning.tensors import Missions, double, single
from zoo.problems.routing.learning.tours import RANK_STEP, Tour

_TRIALS, _STRINGS, _NEIGHBOURS = 48, 4, 20
_FEWEST_REMOVED, _MOST_REMOVED = 6, 16
_SLOTS = 32
"""A trial tries only so many legs, besides those that it creates."""
# The temperature starts at this multiple of a task's distance from the nearest other one.
_HEAT, _COOLING_FACTOR = 2.0, 20.0
# Under `finish`, the energy also counts the mean finish and the mean travel this much each.
_MEAN_WEIGHT, _UNSERVED_COST = 0.15, 1e3
# Each trial aims up to this share below the latest finish, and draws a price for the time over it.
_AMBITION, _HIGHEST_PRICE = 0.02, 100.0


class Solution(NamedTuple):
    tour: Tour
    score: Score

    def or_better(self, other: "Solution", mission: Missions) -> "Solution":
        """Returns the one with fewer unserved tasks, a lower cost, or else less distance."""
        own, new = self.score, other.score
        excess = _excess(mission, new, own, mean_weight=0.0) + 1e-6 * (new.distance - own.distance)
        more_out = new.unserved - own.unserved
        return self.unless(tf.where(more_out == 0, excess, more_out) < 0, other)

    def unless(self, condition: Tensor, other: "Solution") -> "Solution":
        chosen = tf.nest.map_structure(lambda x, y: tf.where(condition, y, x), self, other)
        shaped: Solution = loops.shaped_as(self, chosen)
        return shaped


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


def improve(mission: Missions, first: Solution, rounds: Tensor, seed: Tensor) -> Tour:
    """Returns the best tour that `rounds` rounds find for a batch of one mission."""
    tasks = mission.size[0]
    between = mission.legs[0, :tasks, :tasks]
    closeness, neighbours = tf.math.top_k(-between, tf.minimum(_NEIGHBOURS, tasks))
    heat = -_HEAT * tf.reduce_sum(closeness[:, :2]) / single(tasks)

    def step(index: Tensor, current: Solution, best: Solution) -> Nest:
        dice = _Dice(seed, index)
        centre, removed = _ruin(mission, current, neighbours, dice)
        whole, ruined = tours.without(mission, current.tour, removed)
        near = _near(mission, current.tour, whole, centre, removed, dice)
        owner, rank, score = _recreate(mission, current, near, ruined, removed, dice)
        temperature = heat / _COOLING_FACTOR ** single(index / rounds)
        excess = _excess(mission, score, current.score)
        is_change = tf.abs(score.distance - current.score.distance) + tf.abs(excess) > 1e-9
        is_accepted = is_change & (single(excess) < -temperature * tf.math.log(dice(_TRIALS)))
        excess = tf.where(is_accepted, excess, np.inf)
        tour = _merge(mission, current.tour, removed, owner, rank, excess)
        trial = Solution(tour, tour.score(mission))
        current = current.unless(trial.score.unserved <= current.score.unserved, trial)
        return index + 1, current, best.or_better(current, mission)

    best: Solution = tf.while_loop(lambda index, *_: index < rounds, step, (0, first, first))[2]
    return best.tour


def _excess(
    mission: Missions, score: Score, other: Score, mean_weight: float = _MEAN_WEIGHT
) -> Tensor:
    """Returns how much higher the annealing's energy is than the other's."""
    travel = (score.distance - other.distance) / double(tf.reduce_sum(mission.speed))
    longer = tf.reduce_mean(score.finish - other.finish, axis=-1) + travel
    dearer = tf.reshape(score.cost(mission) - other.cost(mission), tf.shape(travel))
    penalty = _UNSERVED_COST + mission.vehicle_cost[0, 0, 0]
    spread = mean_weight * double(~mission.by_distance[0, 0, 0]) * longer
    return penalty * (score.unserved - other.unserved) + dearer + spread


def _ruin(
    mission: Missions, current: Solution, neighbours: Tensor, dice: _Dice
) -> tuple[Tensor, Tensor]:
    """Returns each trial's centre, and the tasks that it removes, in the order of reinsertion."""
    (tasks, vehicles), finish = mission.size, current.score.finish
    position = tf.math.invert_permutation(current.tour.nodes)[:tasks]
    owner = tf.gather(current.tour.owner, position)
    is_hopeless = (owner == NOBODY) & (mission.reach[0] == 0)
    # About a third of the trials start from a task on the longest route, or from an unserved one.
    is_last = tf.gather(finish, tf.nn.relu(owner)) >= tf.reduce_max(finish)
    is_urgent = (is_last & ~mission.by_distance[0, 0]) | (owner == NOBODY)
    weight = tf.where(is_urgent, 1 + single(vehicles) / 2, 1.0)
    total = tf.cumsum(tf.where(is_hopeless, 0.0, weight))
    centre = tf.minimum(tf.searchsorted(total, dice(_TRIALS) * total[-1]), tasks - 1)

    # The first string lies around the centre, and the others around some of its neighbours.
    nth = dice(_TRIALS, _STRINGS) ** 2 * single(tf.shape(neighbours)[1])
    nth = tf.cast(nth, tf.int32) * np.sign(range(_STRINGS))
    anchor = tf.gather(tf.gather(neighbours, centre), nth, batch_dims=1)
    position = single(position)
    middle = tf.gather(position, anchor) + 4 * dice(_TRIALS, _STRINGS) - 2
    apart = tf.abs(position - middle[..., None]) / (dice(_TRIALS, _STRINGS, 1) ** 2 + 0.01)
    # In the tour, a string may run on into the next route, which can be far away.
    apart += 1e4 * single(owner != tf.gather(owner, anchor)[..., None])
    apart = tf.where(is_hopeless, np.inf, tf.reduce_min(apart, axis=1))
    count = _FEWEST_REMOVED + tf.cast(dice() * (_MOST_REMOVED - _FEWEST_REMOVED), tf.int32)
    count = tf.minimum(count, tasks)
    removed = tf.math.top_k(-apart, count, sorted=False)[1]

    remote, large = (tf.gather(x[0], removed) for x in (mission.reach, mission.limits.demand))
    luck, at_random = dice(_TRIALS, 1), dice(_TRIALS, count)
    priority = tf.where(luck < 0.25, remote, at_random + single(large) * single(luck < 0.6))
    return centre, tf.gather(removed, tf.math.top_k(priority, count)[1], batch_dims=1)


def _near(
    mission: Missions, tour: Tour, whole: Plan, centre: Tensor, removed: Tensor, dice: _Dice
) -> Plan:
    """Keeps the slots of the removed tasks, and then of the legs that pass nearest the centre."""
    tasks, size = mission.size[0], tf.size(tour.nodes)
    into = tf.gather(tf.gather(mission.legs_back[0], centre), tour.nodes, axis=1)
    onward = tf.gather(tf.gather(mission.legs[0], centre), whole.following, batch_dims=1)
    smallest = tf.reduce_min(tf.gather(mission.limits.demand[0], removed), axis=1, keepdims=True)
    detour = into + onward - 0.5 * single(whole.length)
    # The gaps that the ruin has left are always tried, and so are two of the unused vehicles.
    is_unused = (tour.nodes >= tasks) & (tf.roll(tour.nodes, -1, 0) >= sum(mission.size))
    is_drawn = is_unused & (dice(size) * tf.reduce_sum(single(is_unused)) < 2)
    is_gap = whole.following != tf.roll(tour.nodes, -1, 0)
    detour = tf.where(is_gap | is_drawn, 0.0, detour)
    detour = tf.where(whole.room >= smallest, detour, 1e30)
    places = tf.gather(tf.math.invert_permutation(tour.nodes), removed)
    others = tf.math.top_k(-detour, tf.minimum(_SLOTS, size), sorted=False)[1]
    chosen = tf.concat([places, others], axis=1) + size * tf.range(_TRIALS)[:, None]
    return Plan._make(tf.gather(tf.reshape(x, [-1]), chosen)[None] for x in whole)


def _recreate(
    mission: Missions, current: Solution, near: Plan, ruined: Score, removed: Tensor, dice: _Dice
) -> tuple[Tensor, Tensor, Score]:
    """Reinserts each removed task where it adds the least. Returns their owners and ranks too."""
    (tasks, vehicles), count = mission.size, tf.shape(removed)[1]
    ambition, luck = (double(dice(1, _TRIALS, 1)) for _ in range(2))
    target = tf.reduce_max(current.score.finish) * (1 - _AMBITION * ambition)
    price = (_HIGHEST_PRICE**luck - 1) * double(~mission.by_distance)
    in_turn = Task.of(mission, tf.transpose(removed)[None, :, None, :, None])

    def insert(index: Tensor, plan: Plan, longer: Tensor) -> Nest:
        task = Task._make(x[0, index] for x in in_turn)
        offers = plans.offers(mission, plan, task)
        is_unused = tf.minimum(plan.node, plan.following) >= tasks
        over = offers.finish - tf.maximum(plan.finish, target)
        cost = offers.extra + price * tf.nn.relu(over) + mission.vehicle_cost * double(is_unused)
        slot = tf.argmin(tf.where(offers.fits, cost, np.inf), -1, output_type=tf.int32)[..., None]
        longer += tf.where(plans.at(offers.fits, slot), plans.at(offers.extra, slot), 0)
        inserted = plans.insert(mission, plan, task, offers, slot)
        return index + 1, *loops.shaped_as(start[1:], (inserted, longer))

    start = 0, near, tf.zeros_like(target)
    _, trials, longer = tf.while_loop(lambda index, *_: index < count, insert, start)
    owner, rank, finish = (x[0, :, :count] for x in (trials.owner, trials.rank, trials.finish))
    is_own = owner[..., None] == tf.range(vehicles)
    has_grown = tf.reduce_any(is_own, axis=1)
    finish = tf.reduce_max(double(is_own) * finish[..., None], axis=1)
    score = Score(
        finish=tf.where(has_grown, finish, ruined.finish),
        is_used=ruined.is_used | has_grown,
        distance=ruined.distance + longer[0, :, 0],
        unserved=ruined.unserved - tf.reduce_sum(double(owner != NOBODY), axis=1),
    )
    return owner, rank, score


def _merge(
    mission: Missions, tour: Tour, removed: Tensor, owner: Tensor, rank: Tensor, excess: Tensor
) -> Tour:
    """Applies trials of finite `excess` that share no route, preferring the lowest."""
    vehicles, position = mission.size[1], tf.math.invert_permutation(tour.nodes)
    owners, ranks = (x[:-vehicles] for x in (tf.gather(tour.owner, position), RANK_STEP * position))
    former = tf.gather(owners, removed)
    stays_out = (former == NOBODY) & (owner == NOBODY)
    # The unserved tasks count as one more route, so that no two trials insert the same one.
    routes = tf.concat(
        [tf.where(stays_out, vehicles, former), tf.where(stays_out, vehicles, owner)], 1
    )
    touches = tf.reduce_any(routes[..., None] == tf.range(NOBODY, vehicles), axis=1)
    is_open, is_applied = excess < np.inf, tf.zeros([_TRIALS], bool)
    for _ in range(3):
        bids = tf.where(touches & is_open[:, None], excess[:, None], np.inf)
        is_outbid = tf.argmin(bids, axis=0) != tf.range(_TRIALS, dtype=tf.int64)[:, None]
        is_applied |= is_open & ~tf.reduce_any(touches & is_outbid, axis=1)
        is_taken = tf.reduce_any(touches & is_applied[:, None], axis=0)
        is_open &= ~tf.reduce_any(touches & is_taken, axis=1)
    moved = tf.where(is_applied[:, None] & ~stays_out)
    tasks = tf.gather_nd(removed, moved)[:, None]
    owners = tf.tensor_scatter_nd_update(owners, tasks, tf.gather_nd(owner, moved))
    ranks = tf.tensor_scatter_nd_update(ranks, tasks, tf.gather_nd(rank, moved))
    return Tour.of(owners, ranks, vehicles)
