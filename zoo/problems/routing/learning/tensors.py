"""Missions as normalised tensors, with the tasks in the order in which they are inserted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core import loops
from zoo.core.types import Nest, Tensor
from zoo.problems.routing.instances import Mission

WORK_PER_RADIUS = 0.5
"""On a uniform square, inserting a task lengthens a good tour by about this share of its radius."""
_LEAST_RADIUS = 1e-4


class Unarranged(NamedTuple):
    """A batch padded to N tasks and M vehicles, in input order. The counts give the true sizes."""

    legs: Tensor
    """Distances laid out like `Mission.legs`, in any unit; `[B, N + 2M, N + 2M]`."""
    speed: Tensor
    has_end: Tensor
    task_count: Tensor
    vehicle_count: Tensor


class Missions(NamedTuple):
    """A batch scaled so that the top speed is 1 and the longest route should take about 1."""

    legs: Tensor
    legs_back: Tensor
    """`legs` transposed, since rows are faster to gather than columns."""
    unit: Tensor
    """The unit of time, a rough forecast of the longest route, in the input's units; `[B, 1]`."""
    order: Tensor
    """Each task's index in the input; `[B, N]`."""
    radius: Tensor
    """Each task's distance from the nearest earlier task, start or end; 0 for padding."""
    reach: Tensor
    """The time of the fastest route that visits only this task; `[B, N]`."""
    speed: Tensor
    has_end: Tensor
    is_vehicle: Tensor
    earlier_twins: Tensor
    """True where the column's vehicle is identical to the row's and precedes it; `[B, M, M]`."""

    @property
    def is_task(self) -> Tensor:
        return self.radius > 0

    @property
    def size(self) -> tuple[Tensor, Tensor]:
        return tf.shape(self.radius)[1], tf.shape(self.speed)[1]


UNARRANGED_SPEC = Unarranged(
    tf.TensorSpec([None, None, None], tf.float32),
    tf.TensorSpec([None, None], tf.float32),
    tf.TensorSpec([None, None], tf.bool),
    tf.TensorSpec([None], tf.int32),
    tf.TensorSpec([None], tf.int32),
)


def stack(missions: Sequence[Mission], tasks: int, vehicles: int) -> Unarranged:
    """Stacks missions into one batch, padded to `tasks` tasks and `vehicles` vehicles."""
    legs = np.zeros((len(missions), tasks + 2 * vehicles, tasks + 2 * vehicles), np.float32)
    speed = np.ones((len(missions), vehicles), np.float32)
    has_end = np.zeros((len(missions), vehicles), bool)
    for row, mission in enumerate(missions):
        own_tasks, own = mission.size
        nodes = np.r_[:own_tasks, tasks : tasks + own, tasks + vehicles : tasks + vehicles + own]
        legs[row][np.ix_(nodes, nodes)] = mission.legs / (mission.legs.max() or 1)
        speed[row, :own], has_end[row, :own] = (
            mission.speeds / mission.speeds.max(),
            mission.has_end,
        )
    counts = np.array([mission.size for mission in missions], np.int32)
    return Unarranged(legs, speed, has_end, *counts.T)


def arrange(given: Unarranged) -> Missions:
    """Normalises a batch and orders its tasks coarse to fine, by farthest-first traversal."""
    vehicles = tf.shape(given.speed)[1]
    tasks = tf.shape(given.legs)[1] - 2 * vehicles
    is_task = tf.sequence_mask(given.task_count, tasks)
    is_vehicle = tf.sequence_mask(given.vehicle_count, vehicles)
    there = given.legs[:, tasks : tasks + vehicles, :tasks]
    back = tf.linalg.matrix_transpose(given.legs[:, :tasks, tasks + vehicles :])

    def least_over_vehicles(values: Tensor) -> Tensor:
        return tf.reduce_min(tf.where(is_vehicle[..., None], values, 1e30), axis=1)

    to_fleet = least_over_vehicles(
        tf.where(given.has_end[..., None], tf.minimum(there, back), there)
    )
    returning = tf.reduce_any(given.has_end & is_vehicle, axis=1, keepdims=True)
    order, radius = _farthest_first(given.legs[:, :tasks, :tasks], to_fleet, is_task, returning)
    reach = tf.where(is_task, least_over_vehicles((there + back) / given.speed[..., None]), 0.0)
    fleet_speed = tf.reduce_sum(tf.where(is_vehicle, given.speed, 0.0), axis=1, keepdims=True)
    work = WORK_PER_RADIUS * tf.reduce_sum(tf.nn.relu(radius), axis=1, keepdims=True) / fleet_speed
    unit = tf.maximum(0.7 * tf.reduce_max(reach, axis=1, keepdims=True) + work, 1e-9)

    others = tf.broadcast_to(tasks + tf.range(2 * vehicles), [tf.shape(order)[0], 2 * vehicles])
    nodes = tf.concat([order, others], axis=1)
    legs_back = tf.linalg.matrix_transpose(tf.gather(given.legs, nodes, batch_dims=1))
    legs_back = tf.gather(legs_back, nodes, batch_dims=1) / unit[..., None]
    return Missions(
        legs=tf.linalg.matrix_transpose(legs_back),
        legs_back=legs_back,
        unit=unit,
        order=order,
        radius=tf.where(is_task, tf.maximum(radius / unit, _LEAST_RADIUS), 0.0),
        reach=tf.gather(reach, order, batch_dims=1) / unit,
        speed=given.speed,
        has_end=given.has_end,
        is_vehicle=is_vehicle,
        earlier_twins=_earlier_twins(tf.concat([there, back, given.speed[..., None]], axis=2)),
    )


def _farthest_first(
    between: Tensor, to_fleet: Tensor, is_task: Tensor, returning: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the tasks' insertion order and their radii. Padding comes last.

    If vehicles return, remote tasks determine the longest route. They therefore come earlier, and
    tasks that lie on the way to an earlier task come later.
    """
    tasks = tf.shape(to_fleet)[1]
    urgency = tf.where(returning, to_fleet**0.6 + 1e-6, 1.0)
    remoteness = tf.where(returning, 0.3 * to_fleet, 0.0)

    def pick(gaps: Nest, time: Tensor) -> tuple[Nest, Nest]:
        gap, novelty = gaps
        score = tf.where(gap < 0, gap, tf.nn.relu(novelty) * urgency)
        task = tf.argmax(score, axis=1, output_type=tf.int32)[:, None]
        apart = tf.gather(between, task[:, 0], batch_dims=1)
        beyond = apart + remoteness - tf.gather(remoteness, task, batch_dims=1)
        nearer = tf.where(tf.range(tasks) == task, -2.0, tf.minimum(gap, apart))
        return (nearer, tf.minimum(novelty, beyond)), (task, tf.gather(gap, task, batch_dims=1))

    start = tf.where(is_task, to_fleet, -1.0), to_fleet + remoteness
    order, radius = loops.scan(pick, start, tasks)[1]
    return order[:, 0], radius[:, 0]


def _earlier_twins(traits: Tensor) -> Tensor:
    alike = tf.reduce_all(traits[:, :, None] == traits[:, None], axis=-1)
    vehicle = tf.range(tf.shape(traits)[1])
    return alike & (vehicle < vehicle[:, None])
