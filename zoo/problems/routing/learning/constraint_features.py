"""Features of a candidate insertion under constraints: what it uses up, and who else needs that."""

import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.routing.learning.candidates import Candidates, fleet_sum, of_task
from zoo.problems.routing.learning.plans import of
from zoo.problems.routing.learning.tensors import WORK_PER_RADIUS, Limits, Missions, single

CONSTRAINT_SIZE = 29
_FAR = 3.0
"""Times are cut off at this many of `Missions.unit`, which also stands for having no limit."""


def of_constraints(
    instance: Missions, task: Tensor, legs: Candidates, claim: Tensor
) -> list[Tensor]:
    """Returns features that broadcast to `[B, R, M, CHOICES]`.

    `claim` says how likely each task is to go to the vehicle afterwards; `[B, R, M, CHOICES, N]`.
    """
    is_later = (tf.range(instance.size[0]) > task) & instance.is_task
    later = single(is_later)[:, None, None, None]
    return [
        *_of_time(instance, task, legs, later),
        *_of_later_windows(instance, task, legs, later, claim),
        *_of_loads(instance.limits, task, legs.room, later, claim),
        *_of_skills(instance.limits, task, later, claim),
    ]


def _of_time(instance: Missions, task: Tensor, legs: Candidates, later: Tensor) -> list[Tensor]:
    limits, leg, offer = instance.limits, legs.leg, legs.offer
    opens, closes, service = (
        single(of_task(x, task)) for x in (limits.opens, limits.closes, limits.service)
    )
    spans = [
        offer.start - leg.departure - offer.into * leg.slowness,  # The wait for the window.
        offer.arrival - leg.departure - leg.length * leg.slowness,  # The delay at the next stop.
        closes - offer.start,
        leg.latest - offer.arrival,
        closes - opens,
        service,
    ]
    # The time that each vehicle has left, if it never had to wait.
    shift = single(limits.deadline - limits.available)[:, None, :, None]
    spare = tf.where(instance.is_vehicle[:, None, :, None], _span(shift - legs.busy), 0.0)
    work = WORK_PER_RADIUS * instance.radius + _span(single(limits.service))
    pressure = tf.reduce_sum(later * work[:, None, None, None], -1) / (fleet_sum(spare) + 0.05)
    last_close = single(tf.reduce_max(limits.deadline, axis=1))[:, None, None, None]
    return [
        *(2 * tf.sqrt(_span(x) + 1e-6) for x in spans),
        spare,
        2 * pressure,
        tf.minimum(offer.start, _FAR),
        tf.minimum(last_close, _FAR) - 1.5,
    ]


def _of_later_windows(
    instance: Missions, task: Tensor, legs: Candidates, later: Tensor, claim: Tensor
) -> list[Tensor]:
    """Compares which later tasks fit into the leg now, and into either half of it afterwards."""
    limits, leg, offer = instance.limits, legs.leg, legs.offer
    tasks, slowness = instance.size[0], 1 / instance.speed[:, None, :, None, None]
    opens, closes, service = (
        single(x)[:, None, None, None] for x in (limits.opens, limits.closes, limits.service)
    )

    def fits(leaves: Tensor, into: Tensor, onward: Tensor, latest: Tensor) -> Tensor:
        start = tf.maximum(leaves[..., None] + into[..., :tasks] * slowness, opens)
        arrival = start + service + onward[..., :tasks] * slowness
        return (start <= closes) & (arrival <= latest[..., None])

    own_service, own_close = (single(of_task(x, task)) for x in (limits.service, limits.closes))
    latest_start = tf.minimum(own_close, leg.latest - offer.onward * leg.slowness - own_service)
    from_slot, onward = of(instance.legs, legs.slot), of(instance.legs_back, leg.following)
    from_task, to_task = (of_task(x, task) for x in (instance.legs, instance.legs_back))
    before = later * single(fits(leg.departure, from_slot, onward, leg.latest))
    after = fits(leg.departure, from_slot, to_task, latest_start)
    after |= fits(offer.start + own_service, from_task, onward, leg.latest)
    lost = before - later * single(after)
    share = 1 / (tf.reduce_sum(later, -1) + 1)
    # A task that fits into few of the candidate legs has little to spare.
    rarity = 1 / (fleet_sum((before * single(legs.legal)[..., None])[:, :, :, :1]) + 1)
    has_window = single(closes - opens < _FAR)
    return [
        2 * share * tf.reduce_sum(before, -1),
        4 * share * tf.reduce_sum(lost, -1),
        tf.reduce_sum(lost * claim, -1),
        tf.reduce_sum(lost * rarity, -1),
        2 * share * tf.reduce_sum(later * has_window, -1),
    ]


def _of_loads(
    limits: Limits, task: Tensor, room: Tensor, later: Tensor, claim: Tensor
) -> list[Tensor]:
    # Loads are measured in mean demands, and no vehicle has use for more room than all tasks need.
    total = tf.reduce_sum(limits.demand, axis=1)[:, None, None, None]
    count = tf.reduce_sum(tf.sign(limits.demand), axis=1)[:, None, None, None]
    per_demand = tf.math.divide_no_nan(count, total)
    capacity, room = (
        single(tf.minimum(x, total) * per_demand) for x in (limits.capacity[:, None, :, None], room)
    )
    demands = single(limits.demand[:, None, None, None] * per_demand[..., None])
    own, to_come = tf.gather(demands, task, axis=-1), later * demands
    expected, left = tf.reduce_sum(claim * to_come, -1), room - own
    return [
        own,
        2 * tf.math.divide_no_nan(capacity - left, capacity),
        tf.exp(-tf.nn.relu(left)),
        tf.math.divide_no_nan(expected, tf.nn.relu(left) + 0.5),
        tf.minimum(left - expected, 10.0) / 2,
        3 * (tf.reduce_sum(to_come, -1) + own) / (fleet_sum(room) + 0.5),
        4 * tf.math.divide_no_nan(own, capacity),
    ]


def _of_skills(limits: Limits, task: Tensor, later: Tensor, claim: Tensor) -> list[Tensor]:
    can = single(tf.linalg.matrix_transpose(limits.served_by))[:, None, :, None]
    able = tf.maximum(tf.reduce_sum(can, axis=2, keepdims=True), 1.0)
    fleet, count = tf.reduce_max(able, axis=-1), tf.reduce_sum(later, -1) + 1
    # A vehicle's share of the later tasks, if each went to a random one of those that can serve it.
    duty = tf.reduce_sum(later * can / able, -1)
    return [
        3 * (duty * fleet + 1 - count) / count,
        2 * (1 - tf.gather(able, task, axis=-1) / fleet),
        0.5 * tf.reduce_sum(later * claim * (1 / able - 1 / fleet[..., None]), -1),
        0.5 * tf.reduce_sum(later * can * single(able == 1), -1) * tf.sign(fleet - 1),
    ]


def _span(time: Tensor) -> Tensor:
    return tf.clip_by_value(time, 0.0, _FAR)
