"""Batches of partial plans, and the insertion step that the simulator and the search share.

A slot is a task or a start, and identifies the leg that leaves it. Tensors by slot are
`[B, R, N + M]`. A task, slot or vehicle that is chosen for each rollout is `[B, R, 1]`, or
`[B, 1, 1]` if all rollouts share it.
"""

from typing import NamedTuple

import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.routing.learning.tensors import Limits, Missions

NOBODY = -1
"""The owner of a task that is in no route."""
# A difference of two huge times is imprecise, so it is rounded towards the safe side by this share.
_ROUNDING = 1e-15


class Schedule(NamedTuple):
    """What it takes to check an insertion in constant time; float64, in the input's own units."""

    departure: Tensor
    """When the vehicle leaves each slot."""
    latest: Tensor
    """The latest arrival at the end of each slot's leg that keeps the rest of the route on time."""
    ahead: Tensor
    """The travel and service that remain when the vehicle leaves each slot."""
    rest: Tensor
    """The travel and service that remain at the end of each slot's leg."""
    room: Tensor
    """Each vehicle's unused capacity; `[B, R, M]`."""


class Plan(NamedTuple):
    following: Tensor
    """The node that each slot's leg leads to."""
    length: Tensor
    owner: Tensor
    rank: Tensor
    """Rises along each route."""
    duration: Tensor
    """When each vehicle finishes, in `Missions.unit`; `[B, R, M]`."""
    schedule: Schedule | tuple[()] = ()


class Visit(NamedTuple):
    """The times of a visit to a task from each of some slots; float64, in the input's units."""

    drive_in: Tensor
    start: Tensor
    drive_on: Tensor
    arrival: Tensor
    """The arrival at the end of the slot's leg."""


class Offers(NamedTuple):
    """What inserting a task after each slot would do, or after those that `select` chose."""

    into: Tensor
    onward: Tensor
    extra: Tensor
    """The length that it would add."""
    finish: Tensor
    """The vehicle's `Plan.duration` afterwards."""
    fits: Tensor
    visit: Visit | tuple[()] = ()
    slot: Tensor = ()
    """The slots that `select` chose."""


def empty(instance: Missions, batch_shape: Tensor) -> Plan:
    """Returns the plan in which every vehicle goes straight to its end."""
    (tasks, vehicles), limits = instance.size, instance.limits
    starts, vehicle = slice(tasks, tasks + vehicles), tf.range(vehicles)[None]
    direct = tf.linalg.diag_part(instance.legs[:, starts, tasks + vehicles :])

    def by_slot(of_starts: Tensor, of_tasks: int = 0) -> Tensor:
        return tf.pad(of_starts, [[0, 0], [tasks, 0]], constant_values=of_tasks)

    links = by_slot(tasks + vehicles + vehicle), by_slot(direct), by_slot(vehicle, NOBODY)
    plan = Plan(*links, by_slot(0 * vehicle), direct / instance.speed)
    if limits:
        drive = tf.linalg.diag_part(limits.legs[:, starts, tasks + vehicles :]) / limits.speed
        times = limits.available, limits.deadline, drive, tf.zeros_like(drive)
        plan = plan._replace(
            duration=limits.moment((limits.available + drive)[:, None])[:, 0],
            schedule=Schedule._make([*map(by_slot, times), limits.capacity]),
        )
    return tf.nest.map_structure(
        lambda x: tf.broadcast_to(x[:, None], tf.concat([batch_shape, tf.shape(x)[1:]], 0)), plan
    )


def offers(instance: Missions, plan: Plan, task: Tensor) -> Offers:
    into, onward = _ways(instance.limits or instance, plan, task)
    fits, owner = plan.owner != NOBODY, tf.maximum(plan.owner, 0)
    limits, schedule, duration = instance.limits, plan.schedule, at(plan.duration, owner)
    if not (limits and schedule):
        extra = into + onward - plan.length
        return Offers(into, onward, extra, duration + extra / of(instance.speed, owner), fits)
    speed = of(limits.speed, owner)
    drive_in, drive_on = into / speed, onward / speed
    start = tf.maximum(schedule.departure + drive_in, of(limits.opens, task))
    visit = Visit(drive_in, start, drive_on, start + of(limits.service, task) + drive_on)
    has_room = of(limits.demand, task) <= schedule.room
    fits &= at(has_room & of(limits.served_by, task[..., 0]), owner)
    fits &= (start <= of(limits.closes, task)) & (visit.arrival <= schedule.latest)
    finish = tf.maximum(duration, limits.moment(visit.arrival + schedule.rest))
    into, onward = limits.length(into), limits.length(onward)
    return Offers(into, onward, into + onward - plan.length, finish, fits, visit)


def insert(instance: Missions, plan: Plan, task: Tensor, offer: Offers) -> Plan:
    """Inserts the task after the selected offer's slot, unless it does not fit there."""
    (tasks, vehicles), slot = instance.size, offer.slot

    def marks(size: Tensor, index: Tensor) -> Tensor:
        return tf.range(size) == tf.where(offer.fits, index, -2)

    def split(by_slot: Tensor, of_slot: Tensor, of_task: Tensor) -> Tensor:
        return tf.where(is_slot, of_slot, tf.where(is_task, of_task, by_slot))

    vehicle, rank = tf.where(offer.fits, at(plan.owner, slot), -2), at(plan.rank, slot)
    is_slot, is_task = marks(tasks + vehicles, slot), marks(tasks + vehicles, task)
    is_vehicle, is_own = marks(vehicles, vehicle), plan.owner == vehicle
    is_later, schedule, limits = is_own & (plan.rank > rank), plan.schedule, instance.limits
    if limits and schedule and offer.visit:
        is_earlier, visit = is_own & (plan.rank < rank), offer.visit
        ahead, rest, latest = (
            at(x, slot) for x in (schedule.ahead, schedule.rest, schedule.latest)
        )
        service, margin = of(limits.service, task), _ROUNDING * ahead
        latest_start = tf.minimum(of(limits.closes, task), latest - visit.drive_on - service)
        pushed = (visit.arrival + rest + margin) - schedule.ahead
        pulled = (latest_start - visit.drive_in + ahead - margin) - schedule.rest
        # In a matrix, a detour may save time. Not counting that keeps every limit on the safe side.
        from_task = service + visit.drive_on + rest
        added = tf.nn.relu(visit.drive_in + from_task - ahead)
        growth = tf.where(is_earlier, added, 0)
        departure = tf.where(is_later, tf.maximum(schedule.departure, pushed), schedule.departure)
        earlier = tf.where(is_earlier, tf.minimum(schedule.latest, pulled), schedule.latest)
        schedule = Schedule(
            departure=tf.where(is_task, visit.start + service, departure),
            latest=split(earlier, latest_start, latest),
            ahead=split(schedule.ahead + growth, ahead + added, visit.drive_on + rest),
            rest=split(schedule.rest + growth, from_task, rest),
            room=schedule.room - tf.where(is_vehicle, of(limits.demand, task), 0),
        )
    return Plan(
        following=split(plan.following, task, at(plan.following, slot)),
        length=split(plan.length, offer.into, offer.onward),
        owner=tf.where(is_task, vehicle, plan.owner),
        rank=tf.where(is_task, rank + 1, plan.rank + tf.cast(is_later, tf.int32)),
        duration=tf.where(is_vehicle, offer.finish, plan.duration),
        schedule=schedule,
    )


def unserved(instance: Missions, plan: Plan) -> Tensor:
    """Returns how many tasks are in no route, as float32; `[B, R]`."""
    is_out = (plan.owner[..., : instance.size[0]] == NOBODY) & instance.is_task[:, None]
    return tf.reduce_sum(tf.cast(is_out, tf.float32), axis=-1)


def select(offer: Offers, slot: Tensor) -> Offers:
    chosen: Offers = tf.nest.map_structure(lambda x: at(x, slot), offer)
    return chosen._replace(slot=slot)


def at(by_rollout: Tensor, index: Tensor) -> Tensor:
    """Looks up each rollout's indices in its own row of a `[B, R, ...]` tensor."""
    return tf.gather(by_rollout, index, batch_dims=2)


def of(by_mission: Tensor, index: Tensor) -> Tensor:
    """Looks up each rollout's indices in its mission's row of a `[B, ...]` tensor."""
    return tf.gather(by_mission, index, batch_dims=1)


def _ways(source: Missions | Limits, plan: Plan, task: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the distance from each slot to the task, and from there to the end of the leg."""
    shape = tf.shape(source.legs)
    onward = of(tf.reshape(source.legs, [shape[0], -1]), task * shape[1] + plan.following)
    into = of(source.legs_back, task[..., 0])[..., : tf.shape(onward)[-1]]
    return tf.broadcast_to(into, tf.shape(onward)), onward
