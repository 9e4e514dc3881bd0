"""Features of a candidate insertion under constraints: what it uses up, and who else needs that."""

import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.routing.learning.plans import Offers, Plan, at, of
from zoo.problems.routing.learning.tensors import WORK_PER_RADIUS, Limits, Missions

CONSTRAINT_SIZE = 29
_FAR = 3.0
"""Times are cut off at this many of `Missions.unit`, which also stands for having no limit."""


def of_constraints(
    instance: Missions, task: Tensor, plan: Plan, offer: Offers, claim: Tensor
) -> list[Tensor]:
    """Returns features that broadcast to `[B, R, M, CHOICES]`.

    Args:
        instance: Missions with `limits`.
        task: The task that is being inserted.
        plan: The plan before that.
        offer: What inserting the task after each candidate's slot would do.
        claim: How likely each task is to go to the vehicle afterwards; `[B, R, M, CHOICES, N]`.
    """
    assert instance.limits
    is_later = (tf.range(instance.size[0]) > task) & instance.is_task
    later = tf.cast(is_later, tf.float32)[:, None, None, None]
    return [
        *_of_time(instance, task, plan, offer, later),
        *_of_later_windows(instance, task, plan, offer, later, claim),
        *_of_loads(instance.limits, task, plan, later, claim),
        *_of_skills(instance.limits, task, later, claim),
    ]


def _of_time(
    instance: Missions, task: Tensor, plan: Plan, offer: Offers, later: Tensor
) -> list[Tensor]:
    assert instance.limits
    assert plan.schedule
    assert offer.visit
    limits, slot, visit = instance.limits, offer.slot, offer.visit
    departure = at(plan.schedule.departure, slot)
    opens, closes, service = (_own(x, task) for x in (limits.opens, limits.closes, limits.service))
    drive = at(plan.schedule.ahead, slot) - at(plan.schedule.rest, slot)
    slack = at(plan.schedule.latest, slot) - visit.arrival
    spans = [
        visit.start - departure - visit.drive_in,  # The wait for the window to open.
        visit.arrival - departure - drive,  # The delay at the next stop.
        closes - visit.start,
        slack,
        closes - opens,
        service,
    ]
    # The time that each vehicle has left, if it never had to wait.
    busy = plan.schedule.ahead[..., instance.size[0] :, None]
    shift = (limits.deadline - limits.available)[:, None, :, None]
    spare = tf.where(instance.is_vehicle[:, None, :, None], _span(limits, shift - busy), 0.0)
    work = WORK_PER_RADIUS * instance.radius + _span(limits, limits.service[:, None])[:, 0]
    pressure = tf.reduce_sum(later * work[:, None, None, None], -1) / (_fleet_sum(spare) + 0.05)
    last_close = tf.reduce_max(limits.deadline, axis=1)[:, None, None, None]
    return [
        *(2 * tf.sqrt(_span(limits, x) + 1e-6) for x in spans),
        spare,
        2 * pressure,
        tf.minimum(limits.moment(visit.start), _FAR),
        tf.minimum(limits.moment(last_close), _FAR) - 1.5,
    ]


def _of_later_windows(
    instance: Missions, task: Tensor, plan: Plan, offer: Offers, later: Tensor, claim: Tensor
) -> list[Tensor]:
    """Compares which later tasks fit into the leg now, and into either half of it afterwards."""
    assert instance.limits
    assert plan.schedule
    assert offer.visit
    limits, slot = instance.limits, offer.slot
    tasks, slowness = instance.size[0], 1 / instance.speed[:, None, :, None, None]
    opens, closes = (limits.moment(x[:, None, None, None]) for x in (limits.opens, limits.closes))
    service = limits.span(limits.service[:, None, None, None])

    def fits(leaves: Tensor, into: Tensor, onward: Tensor, latest: Tensor) -> Tensor:
        start = tf.maximum(limits.moment(leaves)[..., None] + into[..., :tasks] * slowness, opens)
        arrival = start + service + onward[..., :tasks] * slowness
        return (start <= closes) & (arrival <= limits.moment(latest)[..., None])

    departure, latest = at(plan.schedule.departure, slot), at(plan.schedule.latest, slot)
    own_service = _own(limits.service, task)
    latest_start = tf.minimum(
        _own(limits.closes, task), latest - offer.visit.drive_on - own_service
    )
    from_slot, onward = of(instance.legs, slot), of(instance.legs_back, at(plan.following, slot))
    from_task, to_task = (_own(x, task) for x in (instance.legs, instance.legs_back))
    before = later * tf.cast(fits(departure, from_slot, onward, latest), tf.float32)
    after = fits(departure, from_slot, to_task, latest_start)
    after |= fits(offer.visit.start + own_service, from_task, onward, latest)
    lost = before - later * tf.cast(after, tf.float32)
    share = 1 / (tf.reduce_sum(later, -1) + 1)
    # A task that fits into few of the candidate legs has little to spare.
    rarity = 1 / (
        _fleet_sum((before * tf.cast(offer.fits, tf.float32)[..., None])[:, :, :, :1]) + 1
    )
    has_window = tf.cast(closes - opens < _FAR, tf.float32)
    return [
        2 * share * tf.reduce_sum(before, -1),
        4 * share * tf.reduce_sum(lost, -1),
        tf.reduce_sum(lost * claim, -1),
        tf.reduce_sum(lost * rarity, -1),
        2 * share * tf.reduce_sum(later * has_window, -1),
    ]


def _of_loads(
    limits: Limits, task: Tensor, plan: Plan, later: Tensor, claim: Tensor
) -> list[Tensor]:
    assert plan.schedule
    # Loads are measured in mean demands, and no vehicle has use for more room than all tasks need.
    total = tf.reduce_sum(limits.demand, axis=1)[:, None, None, None]
    count = tf.reduce_sum(tf.sign(limits.demand), axis=1)[:, None, None, None]
    per_demand = tf.math.divide_no_nan(count, total)
    capacity, room = (
        tf.cast(tf.minimum(x, total) * per_demand, tf.float32)
        for x in (limits.capacity[:, None, :, None], plan.schedule.room[..., None])
    )
    demands = tf.cast(limits.demand[:, None, None, None] * per_demand[..., None], tf.float32)
    own, to_come = tf.gather(demands, task, axis=-1), later * demands
    expected, left = tf.reduce_sum(claim * to_come, -1), room - own
    return [
        own,
        2 * tf.math.divide_no_nan(capacity - left, capacity),
        tf.exp(-tf.nn.relu(left)),
        tf.math.divide_no_nan(expected, tf.nn.relu(left) + 0.5),
        tf.minimum(left - expected, 10.0) / 2,
        3 * (tf.reduce_sum(to_come, -1) + own) / (_fleet_sum(room) + 0.5),
        4 * tf.math.divide_no_nan(own, capacity),
    ]


def _of_skills(limits: Limits, task: Tensor, later: Tensor, claim: Tensor) -> list[Tensor]:
    can = tf.cast(tf.linalg.matrix_transpose(limits.served_by), tf.float32)[:, None, :, None]
    able = tf.maximum(tf.reduce_sum(can, axis=2, keepdims=True), 1.0)
    fleet, count = tf.reduce_max(able, axis=-1), tf.reduce_sum(later, -1) + 1
    # A vehicle's share of the later tasks, if each went to a random one of those that can serve it.
    duty = tf.reduce_sum(later * can / able, -1)
    return [
        3 * (duty * fleet + 1 - count) / count,
        2 * (1 - tf.gather(able, task, axis=-1) / fleet),
        0.5 * tf.reduce_sum(later * claim * (1 / able - 1 / fleet[..., None]), -1),
        0.5 * tf.reduce_sum(later * can * tf.cast(able == 1, tf.float32), -1) * tf.sign(fleet - 1),
    ]


def _own(by_task: Tensor, task: Tensor) -> Tensor:
    return tf.gather(by_task, task, axis=1)[:, None, None, None]


def _span(limits: Limits, time: Tensor) -> Tensor:
    return tf.clip_by_value(limits.span(time), 0.0, _FAR)


def _fleet_sum(values: Tensor) -> Tensor:
    return tf.reduce_sum(values, axis=2, keepdims=True)
