"""Features of a candidate insertion: its immediate effect, and its effect on later tasks.

They use only relative distances, so reflecting, rotating or rescaling the map does not change them.
"""

from typing import NamedTuple

import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.routing.learning.candidates import Candidates, fleet_sum
from zoo.problems.routing.learning.constraint_features import CONSTRAINT_SIZE, of_constraints
from zoo.problems.routing.learning.objective_features import OBJECTIVE_SIZE, of_objective
from zoo.problems.routing.learning.tensors import WORK_PER_RADIUS, Missions, single

CANDIDATE_SIZE = 37
# The balancing rule counts a delay of the whole mission this many times as much as added travel.
_DELAY_PRICE = 30.0


class View(NamedTuple):
    task: Tensor
    candidates: Tensor
    """Features; `[B, R, M, CHOICES, CANDIDATE_SIZE]`. The first is a greedy rule's cost."""
    legal: Tensor
    claims: Tensor
    """A soft estimate of which vehicle will serve each later task; `[B, R, M, N]`."""
    rule: Tensor
    """The cost by the objective's insertion rule; `[B, R, M, CHOICES]`."""
    constraints: Tensor
    """`CONSTRAINT_SIZE` more features of each candidate, which are 0 if nothing is limited."""
    objective: Tensor
    """`OBJECTIVE_SIZE` more features of each candidate."""


class _Moment:
    """Statistics of the fleet before one insertion. Tensors broadcast to `[B, R, M, CHOICES]`."""

    def __init__(self, instance: Missions, task: Tensor, legs: Candidates):
        self.speed = instance.speed[:, None, :, None]
        self.is_vehicle = instance.is_vehicle[:, None, :, None]
        self.pace = tf.where(self.is_vehicle, self.speed, 0.0)
        self.fleet_speed = tf.reduce_sum(self.pace, axis=2, keepdims=True)
        radius = tf.gather(instance.radius, task, axis=1)
        self.radius = tf.maximum(radius, 1e-4)[:, None, None, None]
        is_later = tf.range(instance.size[0]) > task
        self.later = tf.where(is_later, instance.radius, 0.0)[:, None, None, None]
        """The `Missions.radius` of each later task, on an extra last axis; 0 for the others."""
        self.vehicles = fleet_sum(single(self.is_vehicle))
        limits = instance.limits
        self.service = tf.where(is_later, single(limits.service), 0.0)[:, None, None, None]
        self.work_left = WORK_PER_RADIUS * _over_tasks(self.later) / self.fleet_speed
        self.work_left += _over_tasks(self.service) / self.vehicles
        has_room = limits.demand[:, None, None] <= legs.room
        can = (has_room & tf.linalg.matrix_transpose(limits.served_by)[:, None])[:, :, :, None]
        self.hindrance = 3 * single(~can & tf.reduce_any(can, axis=2, keepdims=True))
        """A long delay for each later task that only other vehicles can take."""
        self.duration = tf.where(self.is_vehicle, legs.finish, 0.0)
        self.longest, self.mean = self.fleet_max(self.duration), self.fleet_mean(self.duration)
        self.reach = tf.reduce_max(instance.reach, axis=1)[:, None, None, None]
        self.target = tf.maximum(tf.maximum(self.longest, self.reach), self.mean + self.work_left)
        """An optimistic estimate of the longest route's final time."""
        self.slack = self.radius + 0.25 * self.work_left
        """How much imbalance between routes the remaining tasks can probably still even out."""
        # For the least distance, a route may last as long as its shift, and spares do not compete.
        self.by_distance = instance.by_distance[..., None]
        deadline = single(limits.deadline)[:, None, :, None]
        self.due = tf.where(self.by_distance, deadline, self.target)
        self.appeal = tf.where(self.by_distance & legs.is_spare, 0.0, self.pace)

    def fleet_mean(self, values: Tensor) -> Tensor:
        return tf.reduce_sum(values * self.pace, axis=2, keepdims=True) / self.fleet_speed

    def fleet_max(self, values: Tensor) -> Tensor:
        return tf.reduce_max(tf.where(self.is_vehicle, values, 0.0), axis=2, keepdims=True)


class _Outlook(NamedTuple):
    """Estimates for each later task (last axis), now and after each candidate insertion."""

    detour: Tensor
    claim: Tensor
    claim_after: Tensor
    soonest: Tensor
    """The earliest time at which any vehicle could finish its route with that task added."""
    soonest_after: Tensor


def observe(
    instance: Missions, task: Tensor, legs: Candidates, detour: Tensor, detour_after: Tensor
) -> View:
    """Describes the candidate legs. `detour_after` is each one's next `State.detour`."""
    now = _Moment(instance, task, legs)
    added = legs.offer.extra / now.speed
    after = tf.where(legs.legal, legs.offer.finish, now.duration)
    outlook = _look_ahead(now, detour[:, :, :, None], detour_after, after)
    signed = [
        *_of_the_leg(now, legs, added, after),
        *_of_later_tasks(now, outlook, detour_after, after),
        4 * (now.mean + now.work_left - now.reach),
        2 * now.work_left,
        0.3 * now.work_left / now.radius,
        4 * now.radius,
    ]
    is_first, is_last = legs.slot >= instance.size[0], legs.leg.following >= sum(instance.size)
    flags = [single(x) for x in (legs.is_used, is_first, is_last)]
    relative_speed = now.speed * now.vehicles / now.fleet_speed / 2
    plain = [now.speed, relative_speed, 1 / now.vehicles, now.fleet_mean(flags[0]), *flags]

    def joined(columns: list[Tensor], is_shown: Tensor) -> Tensor:
        stacked = tf.stack([tf.broadcast_to(x, tf.shape(added)) for x in columns], axis=-1)
        return tf.where(is_shown[..., None], stacked, 0.0)

    def of_limits() -> Tensor:
        columns = of_constraints(instance, task, legs, outlook.claim_after)
        step = now.radius + _over_tasks(now.service) / (_over_tasks(tf.sign(now.later)) + 1)
        columns += [(after - x) / step for x in (now.duration, now.longest, now.target)]
        return _squash(joined(columns, legs.legal & instance.is_limited[..., None]))

    # These features take half of a step's time, so they are skipped if they would all be 0.
    constraints = tf.cond(
        tf.reduce_any(instance.is_limited),
        of_limits,
        lambda: tf.zeros(tf.concat([tf.shape(added), [CONSTRAINT_SIZE]], axis=0)),
    )
    shortest, of_goal = of_objective(instance, task, legs)
    fee = tf.where(legs.is_used, 0.0, single(instance.vehicle_cost)[..., None])
    balanced = added + fee + _DELAY_PRICE * tf.nn.relu(after - tf.maximum(now.longest, now.reach))
    rule = tf.where(now.by_distance, shortest, balanced)
    rule -= tf.reduce_min(tf.where(legs.legal, rule, 1e30), axis=[2, 3], keepdims=True)
    unlimited = [_squash(joined(signed, now.is_vehicle)), joined(plain, now.is_vehicle)]
    return View(
        task=task + tf.zeros_like(legs.slot[:, :, 0, 0]),
        candidates=tf.concat(unlimited, axis=-1),
        legal=legs.legal,
        claims=tf.where(now.later > 0, outlook.claim, 0.0)[:, :, :, 0],
        rule=tf.math.log1p(tf.where(legs.legal, rule / now.radius, 0.0)),
        constraints=tf.ensure_shape(constraints, [*added.shape, CONSTRAINT_SIZE]),
        objective=tf.ensure_shape(
            _squash(joined(of_goal, legs.legal)), [*added.shape, OBJECTIVE_SIZE]
        ),
    )


def _of_the_leg(now: _Moment, legs: Candidates, added: Tensor, after: Tensor) -> list[Tensor]:
    offer = legs.offer
    least_added = tf.reduce_min(tf.where(legs.legal, added, 1e30), axis=[2, 3], keepdims=True)
    excess = tf.nn.relu(after - tf.maximum(now.longest, now.reach))
    in_radii = [
        added - least_added + 2 * excess,
        added,
        2 * (added - least_added),
        2 * (offer.extra - offer.extra[..., :1]),
        offer.into - now.radius,
        offer.onward - now.radius,
        after - now.longest,
    ]
    balances = after - now.reach, now.duration - now.mean, now.longest - now.mean - now.work_left
    return [*(x / now.radius for x in in_radii), *(x / now.slack for x in balances)]


def _look_ahead(now: _Moment, detour: Tensor, detour_after: Tensor, after: Tensor) -> _Outlook:
    radius, speed = now.radius[..., None], now.speed[..., None]
    spread = 0.5 * now.later + 0.02 * radius + single(now.by_distance)[..., None] * now.hindrance

    def pull(way_round: Tensor, finish: Tensor) -> Tensor:
        """Scores how strongly vehicles attract later tasks, by being near and having time left."""
        cost = way_round + 2 * tf.nn.relu(finish - now.due[..., None])
        closeness = radius / (cost + spread)
        return now.appeal[..., None] * closeness * closeness * closeness + 1e-20

    handling = now.service + now.hindrance
    finish = now.duration[..., None] + handling + detour / speed
    finish = tf.where(now.is_vehicle[..., None], finish, 1e9)
    finish_after = after[..., None] + handling + detour_after / speed
    pull_now, pull_after = pull(detour, finish), pull(detour_after, finish_after)
    all_pull = tf.reduce_sum(pull_now, axis=2, keepdims=True)
    soonest = tf.reduce_min(finish, axis=2, keepdims=True)
    second = tf.reduce_min(tf.where(finish > soonest, finish, 1e9), axis=2, keepdims=True)
    has_rival = tf.reduce_sum(tf.cast(finish <= soonest, tf.float32), axis=2, keepdims=True) > 1
    by_others = tf.where((finish > soonest) | has_rival, soonest, second)
    return _Outlook(
        detour=detour,
        claim=pull_now / all_pull,
        claim_after=pull_after / (tf.nn.relu(all_pull - pull_now) + pull_after),
        soonest=soonest,
        soonest_after=tf.where(now.later > 0, tf.minimum(by_others, finish_after), 0.0),
    )


def _of_later_tasks(
    now: _Moment, outlook: _Outlook, detour_after: Tensor, after: Tensor
) -> list[Tensor]:
    # Weight the next few tasks most: they are far apart, and later ones will share their detours.
    weight = tf.minimum(tf.square(now.later / now.radius[..., None]), 1.0)
    work = WORK_PER_RADIUS * now.later / now.speed[..., None] + now.service
    load, load_after = (_over_tasks(x * work) for x in (outlook.claim, outlook.claim_after))
    forecast, forecast_after = now.duration + load, after + load_after
    balances = [
        forecast - now.fleet_mean(forecast),
        forecast_after - now.fleet_max(forecast),
        forecast_after - now.longest,
    ]
    own_detours = tf.where(now.is_vehicle[..., None], outlook.detour, 1e30)
    nearest = tf.reduce_min(own_detours, axis=2, keepdims=True)
    to_fly = weight * outlook.claim_after * detour_after
    overrun, overrun_after = (
        tf.nn.relu(x - now.target[..., None]) for x in (outlook.soonest, outlook.soonest_after)
    )
    in_radii = [
        2 * (load_after - load),
        load,
        _over_tasks(weight * tf.nn.relu(nearest - detour_after)),
        _over_tasks(weight * outlook.claim * (outlook.detour - detour_after)),
        _over_tasks(to_fly) / now.speed,
        2 * tf.reduce_max(to_fly, axis=-1) / now.speed,
        2 * (tf.maximum(tf.reduce_max(outlook.soonest_after, axis=-1), after) - now.target),
        2 * _over_tasks(weight * (overrun_after - overrun)),
        2 * _over_tasks(weight * overrun_after),
        _over_tasks(weight * (outlook.soonest_after - outlook.soonest)),
        2 * (after - now.target),
    ]
    return [
        *(x / now.slack for x in balances),
        *(x / now.radius for x in in_radii),
        4 * (after - 1),
        4 * (forecast_after - 1),
    ]


def _over_tasks(values: Tensor) -> Tensor:
    return tf.reduce_sum(values, axis=-1)


def _squash(x: Tensor) -> Tensor:
    """Compresses outliers: the result is about x near 0, and the signed square root far from it."""
    x = tf.clip_by_value(x, -100.0, 100.0)
    return x * tf.math.rsqrt(1 + tf.abs(x))
