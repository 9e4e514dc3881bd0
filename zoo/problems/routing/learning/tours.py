"""One mission's routes as a single sequence of nodes, from which tasks are quick to remove."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.routing.learning.plans import NOBODY, Plan, Schedule
from zoo.problems.routing.learning.tensors import Limits, Missions


class Tour(NamedTuple):
    """The unserved tasks, and then each route from its start to its end; `[N + 2M]`."""

    nodes: Tensor
    owner: Tensor
    """The vehicle at each position."""


def from_plan(plan: Plan, rollout: Tensor) -> Tour:
    owner, rank = plan.owner[0, rollout], plan.rank[0, rollout]
    vehicle, last = tf.range(tf.shape(plan.duration)[2]), tf.reduce_max(rank) + 1
    owner, rank = tf.concat([owner, vehicle], 0), tf.concat([rank, last + 0 * vehicle], 0)
    nodes = tf.argsort(owner * (last + 1) + rank)
    return Tour(nodes, tf.gather(owner, nodes))


def to_plans(mission: Missions, tour: Tour, removed: Tensor) -> Plan:
    """Returns a plan for each row of `removed`, `[R, K]`, that lacks the tasks in that row.

    A route that breaks a time limit gets an infinite duration. In a matrix, removing a task can
    cause that.
    """
    (tasks, vehicles), size = mission.size, tf.size(tour.nodes)
    position, rollouts = tf.math.invert_permutation(tour.nodes), tf.shape(removed)[0]
    places = tf.gather(position, removed) + size * tf.range(rollouts)[:, None]
    is_kept = tf.tile(tour.owner != NOBODY, [rollouts])
    is_kept = tf.tensor_scatter_nd_update(is_kept, places[..., None], tf.zeros_like(places, bool))
    kept_nodes = tf.boolean_mask(tf.tile(tour.nodes, [rollouts]), is_kept)
    following = tf.gather(tf.pad(kept_nodes, [[0, 1]]), tf.cumsum(tf.cast(is_kept, tf.int32)))
    is_kept, following = (tf.reshape(x, [rollouts, size]) for x in (is_kept, following))
    has_leg = is_kept & (tour.nodes < tasks + vehicles)

    def lengths(legs: Tensor) -> Tensor:
        found = tf.gather(tf.reshape(legs, [-1]), tour.nodes * size + following)
        return found * tf.cast(has_leg, legs.dtype)

    def by_slot(by_position: Tensor) -> Tensor:
        return tf.gather(by_position, position[: tasks + vehicles], axis=1)[None]

    def by_vehicle(by_position: Tensor) -> Tensor:
        totals = tf.math.unsorted_segment_sum(tf.transpose(by_position), tour.owner, vehicles)
        return tf.transpose(totals)[None]

    length = lengths(mission.legs)
    plan = Plan(
        following=by_slot(following),
        length=by_slot(length),
        owner=by_slot(tf.cast(is_kept, tf.int32) * (tour.owner - NOBODY) + NOBODY),
        rank=tf.tile(position[None, None, : tasks + vehicles], [1, rollouts, 1]),
        duration=by_vehicle(length) / mission.speed[:, None],
    )
    if not (limits := mission.limits):
        return plan
    drive = lengths(limits.legs) / tf.gather(limits.speed[0], tf.maximum(tour.owner, 0))
    departure, latest, rest = _timetable(limits, tour, drive, is_kept)
    is_late = has_leg & (departure + drive > latest)
    finish = limits.moment(tf.gather(departure, position[tasks + vehicles :], axis=1)[None])
    demand = tf.gather(tf.pad(limits.demand[0], [[0, 2 * vehicles]]), tour.nodes)
    room = limits.capacity[:, None] - by_vehicle(demand * tf.cast(is_kept, tf.float64))
    return plan._replace(
        duration=tf.where(by_vehicle(tf.cast(is_late, tf.int32)) > 0, np.inf, finish),
        schedule=Schedule._make([*map(by_slot, (departure, latest, rest + drive, rest)), room]),
    )


def _timetable(limits: Limits, tour: Tour, drive: Tensor, is_kept: Tensor) -> tuple[Tensor, ...]:
    """Returns a `Schedule`'s departure, latest and rest by position, given each leg's `drive`."""
    tasks, vehicles = tf.shape(limits.service)[1], tf.shape(limits.speed)[1]
    never = tf.fill([vehicles], tf.constant(-np.inf, tf.float64))
    zero = tf.zeros_like(never)

    def by_position(of_tasks: Tensor, of_starts: Tensor, of_ends: Tensor, other: float) -> Tensor:
        values = tf.gather(tf.concat([of_tasks[0], of_starts, of_ends], 0), tour.nodes)
        return tf.where(is_kept, values, other)

    # A step of minus infinity at a start or an end separates the routes.
    onward = by_position(limits.service, never, zero, 0) + tf.roll(drive, 1, axis=1)
    backward = by_position(limits.service, zero, never, 0) + drive
    ready = by_position(limits.opens + limits.service, limits.available[0], never, -np.inf)
    due = by_position(-limits.closes, never, -limits.deadline[0], -np.inf)
    done = by_position(tf.fill([1, tasks], never[0]), never, zero, -np.inf)
    steps = tf.stack([onward, backward[:, ::-1], backward[:, ::-1]])
    floors = tf.stack([ready, due[:, ::-1], done[:, ::-1]])
    longest = tf.reduce_max(tf.math.bincount(tour.owner - NOBODY)[1:])
    departure, early, rest = tf.unstack(running_max(steps, floors, longest), 3)
    latest, rest = (tf.roll(x[:, ::-1], -1, axis=1) for x in (-early, rest))
    return departure, latest, tf.nn.relu(rest)


def running_max(steps: Tensor, floors: Tensor, reach: Tensor) -> Tensor:
    """Solves x[i] = max(x[i - 1] + steps[i], floors[i]) along the last axis, by doubling.

    Every run of `reach` steps must include one of minus infinity.
    """

    def double(shift: Tensor, steps: Tensor, floors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        floors = tf.maximum(floors, tf.roll(floors, shift, axis=-1) + steps)
        return 2 * shift, steps + tf.roll(steps, shift, axis=-1), floors

    return tf.while_loop(lambda shift, *_: shift < reach, double, (1, steps, floors))[2]
