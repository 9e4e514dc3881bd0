"""Batches of partial plans, and the insertion step that the simulator and the search share.

A slot is a task or a start, and identifies the leg that leaves it. Tensors by slot are
`[B, R, S]`. The simulator has a slot for every task and start, in the order of the nodes, and the
search only for those near a change. A task or slot that is chosen for each rollout is `[B, R, 1]`,
or `[B, 1, 1]` if all rollouts share it. Times and lengths are float64, in `Missions.unit`.
"""

from typing import NamedTuple

import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.routing.learning.tensors import Missions, double

NOBODY = -1
"""The owner of a task that is in no route."""
# A difference of two huge times is imprecise, so it is rounded towards the safe side by this share.
_ROUNDING = 1e-15


class Plan(NamedTuple):
    """What it takes to check an insertion after each slot in constant time."""

    node: Tensor
    following: Tensor
    """The node that the slot's leg leads to."""
    owner: Tensor
    rank: Tensor
    """Rises along each route."""
    length: Tensor
    departure: Tensor
    latest: Tensor
    """The latest arrival at the end of the leg that keeps the rest of the route on time."""
    rest: Tensor
    """The travel and service that remain at the end of the leg."""
    # Each slot repeats these values of its vehicle, which is quicker than looking them up.
    slowness: Tensor
    finish: Tensor
    room: Tensor
    """The unused capacity, or -1 for a task that is in no route."""


class Task(NamedTuple):
    node: Tensor
    service: Tensor
    demand: Tensor
    opens: Tensor
    closes: Tensor

    @classmethod
    def of(cls, instance: Missions, node: Tensor) -> "Task":
        return cls(node, *(of(getattr(instance.limits, name), node) for name in cls._fields[1:]))


class Offers(NamedTuple):
    """What inserting a task after each slot would do."""

    into: Tensor
    onward: Tensor
    extra: Tensor
    """The length that it would add."""
    start: Tensor
    arrival: Tensor
    """The arrival at the end of the slot's leg."""
    finish: Tensor
    fits: Tensor


def empty(instance: Missions, batch_shape: Tensor) -> Plan:
    """Returns the plan in which every vehicle goes straight to its end."""
    (tasks, vehicles), limits = instance.size, instance.limits
    vehicle = tf.range(vehicles) + tf.zeros_like(instance.speed, tf.int32)
    direct = lengths(instance, tasks + vehicle, tasks + vehicles + vehicle)

    def by_slot(of_starts: Tensor, of_tasks: int = 0) -> Tensor:
        return tf.pad(of_starts, [[0, 0], [tasks, 0]], constant_values=of_tasks)

    plan = Plan(
        node=tf.range(tasks + vehicles)[None],
        following=by_slot(tasks + vehicles + vehicle),
        owner=by_slot(vehicle, NOBODY),
        rank=by_slot(0 * vehicle),
        length=by_slot(direct),
        departure=by_slot(limits.available),
        latest=by_slot(limits.deadline),
        rest=by_slot(0 * direct),
        slowness=by_slot(limits.slowness),
        finish=by_slot(limits.available + direct * limits.slowness),
        room=by_slot(limits.capacity, -1),
    )
    shape = tf.concat([batch_shape, [tasks + vehicles]], axis=0)
    return Plan._make(tf.broadcast_to(x[:, None], shape) for x in plan)


def offers(instance: Missions, plan: Plan, task: Task) -> Offers:
    into, onward = (
        lengths(instance, plan.node, task.node),
        lengths(instance, task.node, plan.following),
    )
    extra = into + onward - plan.length
    start = tf.maximum(plan.departure + into * plan.slowness, task.opens)
    arrival = start + task.service + onward * plan.slowness
    finish = arrival + plan.rest
    # With windows, a later wait may absorb a delay, and a detour that saves time is not counted.
    finish = tf.maximum(finish, plan.finish * double(instance.limits.has_windows))
    served_by = tf.reshape(instance.limits.served_by, [tf.shape(into)[0], -1])
    fits = of(served_by, task.node * instance.size[1] + tf.nn.relu(plan.owner))
    fits &= (task.demand <= plan.room) & (start <= task.closes) & (arrival <= plan.latest)
    return Offers(into, onward, extra, start, arrival, finish, fits)


def insert(instance: Missions, plan: Plan, task: Task, offered: Offers, slot: Tensor) -> Plan:
    """Inserts the task after the slot, unless it does not fit there."""
    offer = Offers._make(at(x, slot) for x in offered)
    old = Plan._make(at(x, slot) for x in plan)

    def marks(values: Tensor, wanted: Tensor) -> Tensor:
        return values == tf.where(offer.fits, wanted, NOBODY - 1)

    is_slot, is_task = marks(plan.node, old.node), marks(plan.node, task.node)
    is_own = marks(plan.owner, old.owner)
    is_earlier, is_later = is_own & (plan.rank < old.rank), is_own & (plan.rank > old.rank)
    is_on_route = is_own | is_task

    def split(by_slot: Tensor, of_slot: Tensor, of_task: Tensor) -> Tensor:
        return tf.where(is_slot, of_slot, tf.where(is_task, of_task, by_slot))

    from_task = task.service + offer.onward * old.slowness
    added = task.service + offer.extra * old.slowness
    latest_start = tf.minimum(task.closes, old.latest - from_task)
    # Without windows, a change shifts all of a route's times alike. In a matrix, it may save time.
    saved = tf.where(instance.limits.has_windows, double(0), tf.minimum(added, 0))
    ahead = from_task + old.rest
    pushed = (offer.arrival + old.rest + _ROUNDING * ahead) - (
        plan.rest + plan.length * plan.slowness
    )
    pulled = (latest_start + (1 - _ROUNDING) * ahead - added) - plan.rest
    departure = tf.where(is_later, tf.maximum(plan.departure + saved, pushed), plan.departure)
    latest = tf.where(is_earlier, tf.minimum(plan.latest - saved, pulled), plan.latest)
    return Plan(
        node=plan.node,
        following=split(plan.following, task.node, old.following),
        owner=tf.where(is_task, old.owner, plan.owner),
        rank=tf.where(is_task, old.rank + 1, plan.rank + tf.cast(is_later, tf.int32)),
        length=split(plan.length, offer.into, offer.onward),
        departure=tf.where(is_task, offer.start + task.service, departure),
        latest=split(latest, latest_start, old.latest),
        rest=split(tf.where(is_earlier, plan.rest + added, plan.rest), ahead, old.rest),
        slowness=tf.where(is_task, old.slowness, plan.slowness),
        finish=tf.where(is_on_route, offer.finish, plan.finish),
        room=tf.where(is_on_route, old.room - task.demand, plan.room),
    )


class Score(NamedTuple):
    """The totals of some plans. The first two fields have a last axis for the vehicles."""

    finish: Tensor
    """When each vehicle finishes, or 0 if it never leaves its start."""
    is_used: Tensor
    distance: Tensor
    unserved: Tensor

    @classmethod
    def of(cls, instance: Missions, plan: Plan) -> "Score":
        """Scores plans that have all slots."""
        tasks, is_routed = instance.size[0], plan.owner != NOBODY
        is_used = plan.following[..., tasks:] < tasks
        moves = is_used | (plan.length[..., tasks:] > 0)
        is_out = ~is_routed[..., :tasks] & instance.is_task[:, None]
        return cls(
            finish=tf.where(moves, plan.finish[..., tasks:], 0),
            is_used=is_used,
            distance=tf.reduce_sum(tf.where(is_routed, plan.length, 0), axis=-1),
            unserved=tf.reduce_sum(double(is_out), axis=-1),
        )

    def cost(self, instance: Missions) -> Tensor:
        """Returns the objective, which leaves out the unserved tasks; `[B, R]`."""
        longest, used = tf.reduce_max(self.finish, -1), tf.reduce_sum(double(self.is_used), -1)
        measure = tf.where(instance.by_distance[:, 0], self.distance, longest)
        return measure + instance.vehicle_cost[:, 0] * used


def lengths(instance: Missions, origin: Tensor, target: Tensor) -> Tensor:
    tasks, vehicles = instance.size
    return of(instance.limits.legs, origin * (tasks + 2 * vehicles) + target)


def at(by_rollout: Tensor, index: Tensor) -> Tensor:
    """Looks up each rollout's indices in its own row of a `[B, R, ...]` tensor."""
    return tf.gather(by_rollout, index, batch_dims=2)


def of(by_mission: Tensor, index: Tensor) -> Tensor:
    """Looks up each rollout's indices in its mission's row of a `[B, ...]` tensor."""
    return tf.gather(by_mission, index, batch_dims=1)
