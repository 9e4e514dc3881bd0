"""Missions as normalised tensors, with the tasks in the order in which they are inserted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core import loops
from zoo.core.types import Nest, Tensor
from zoo.problems.routing.instances.constraints import (
    DEFAULTS,
    SLACK,
    TASK_DEFAULTS,
    VEHICLE_DEFAULTS,
)
from zoo.problems.routing.instances.missions import NO_ROAD, Mission

WORK_PER_RADIUS = 0.5
"""On a uniform square, inserting a task lengthens a good tour by about this share of its radius."""
_LEAST_RADIUS = 1e-4
# Every shift ends before a vehicle could cover a leg without a road, so no such leg ever fits.
_END_OF_TIME, _ENDLESS_LEG = 1e25, 1e27


class Given(NamedTuple):
    """A batch in the input's own units and order, padded to N tasks and M vehicles; float64.

    The counts give the true sizes. After them come the fields of `Constraints` and `Objective`.
    """

    legs: Tensor
    """Distances laid out like `Mission.legs`; `[B, N + 2M, N + 2M]`."""
    speed: Tensor
    has_end: Tensor
    task_count: Tensor
    vehicle_count: Tensor
    service: Tensor
    demand: Tensor
    opens: Tensor
    closes: Tensor
    capacity: Tensor
    available: Tensor
    max_time: Tensor
    can_serve: Tensor
    by_distance: Tensor
    vehicle_cost: Tensor


class Limits(NamedTuple):
    """What feasibility is decided on, in float64, since float32 cannot tell a tie from a delay.

    Units and order are those of `Missions`, and every upper limit includes `SLACK`.
    """

    legs: Tensor
    """`[B, (N + 2M) ** 2]`."""
    slowness: Tensor
    service: Tensor
    demand: Tensor
    opens: Tensor
    closes: Tensor
    capacity: Tensor
    available: Tensor
    deadline: Tensor
    served_by: Tensor
    """Whether each vehicle has each task's skills; `[B, N, M]`."""
    has_windows: Tensor
    """`[B, 1, 1]`."""


class Missions(NamedTuple):
    """A batch scaled so that the top speed is 1 and the longest route should take about 1.

    Time counts from when the first vehicle becomes available.
    """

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
    """The time of the fastest route that visits only this task, or 0 if none can; `[B, N]`."""
    speed: Tensor
    has_end: Tensor
    is_vehicle: Tensor
    earlier_twins: Tensor
    """True where the column's vehicle is identical to the row's and precedes it; `[B, M, M]`."""
    limits: Limits
    is_limited: Tensor
    """Whether any constraint differs from its default; `[B, 1, 1]`, like the objective's fields."""
    by_distance: Tensor
    vehicle_cost: Tensor

    @property
    def is_task(self) -> Tensor:
        return self.radius > 0

    @property
    def size(self) -> tuple[Tensor, Tensor]:
        # Indexing a shape would add four nodes to the graph, at each of a hundred uses.
        return tf.unstack(tf.shape(self.radius))[1], tf.unstack(tf.shape(self.speed))[1]


GIVEN_SPEC = Given(
    legs=tf.TensorSpec([None, None, None], tf.float64),
    has_end=tf.TensorSpec([None, None], tf.bool),
    task_count=tf.TensorSpec([None], tf.int32),
    vehicle_count=tf.TensorSpec([None], tf.int32),
    can_serve=tf.TensorSpec([None, None, None], tf.bool),
    by_distance=tf.TensorSpec([None], tf.bool),
    vehicle_cost=tf.TensorSpec([None], tf.float64),
    **dict.fromkeys(
        ("speed", *TASK_DEFAULTS, *VEHICLE_DEFAULTS), tf.TensorSpec([None, None], tf.float64)
    ),
)


def stack(missions: Sequence[Mission], tasks: int, vehicles: int) -> Given:
    """Stacks missions into one batch, padded to `tasks` tasks and `vehicles` vehicles."""
    legs = np.zeros((len(missions), tasks + 2 * vehicles, tasks + 2 * vehicles))
    speed, has_end = np.ones((len(missions), vehicles)), np.zeros((len(missions), vehicles), bool)
    for row, mission in enumerate(missions):
        own_tasks, own = mission.size
        nodes = np.r_[:own_tasks, tasks : tasks + own, tasks + vehicles : tasks + vehicles + own]
        legs[row][np.ix_(nodes, nodes)] = mission.legs
        speed[row] = mission.speeds.max()
        speed[row, :own], has_end[row, :own] = mission.speeds, mission.has_end

    def padded(name: str, *shape: int) -> np.ndarray:
        joined = np.zeros((len(missions), *shape), type(DEFAULTS[name]))
        for target, mission in zip(joined, missions, strict=True):
            values = getattr(mission.limits, name)
            target[tuple(map(slice, values.shape))] = values
        return joined

    lists = {name: padded(name, tasks) for name in TASK_DEFAULTS}
    lists |= {name: padded(name, vehicles) for name in VEHICLE_DEFAULTS}
    lists["can_serve"] = padded("can_serve", vehicles, tasks)
    lists["by_distance"] = np.array([each.objective.by_distance for each in missions])
    lists["vehicle_cost"] = np.array([each.objective.vehicle_cost for each in missions], float)
    counts = np.array([mission.size for mission in missions], np.int32).T
    return Given(legs, speed, has_end, counts[0], counts[1], **lists)


def arrange(given: Given) -> Missions:
    """Normalises a batch and orders its tasks coarse to fine, by farthest-first traversal."""
    vehicles, tasks = tf.shape(given.speed)[1], tf.shape(given.service)[1]
    is_task = tf.sequence_mask(given.task_count, tasks)
    is_vehicle = tf.sequence_mask(given.vehicle_count, vehicles)
    # At first, the longest leg and the top speed are 1. A leg without a road looks twice as long.
    longest, top_speed = longest_leg(given.legs), tf.reduce_max(given.speed, 1, keepdims=True)
    legs = single(tf.minimum(given.legs / longest[..., None], 2))
    speed, per_time = single(given.speed / top_speed), top_speed / longest
    origin = tf.reduce_min(tf.where(is_vehicle, given.available, np.inf), axis=1, keepdims=True)

    there, back = direct_ways(legs, vehicles)
    nearer_way = tf.where(given.has_end[..., None], tf.minimum(there, back), there)
    to_fleet = tf.reduce_min(tf.where(is_vehicle[..., None], nearer_way, 1e30), axis=1)
    returning = tf.reduce_any(given.has_end & is_vehicle, axis=1, keepdims=True)
    order, radius = _farthest_first(legs[:, :tasks, :tasks], to_fleet, is_task, returning)
    others = tf.broadcast_to(tasks + tf.range(2 * vehicles), [tf.shape(order)[0], 2 * vehicles])
    nodes = tf.concat([order, others], axis=1)

    soonest = soonest_finish(given, *direct_ways(given.legs, vehicles))
    reach = single(tf.where(is_task & (soonest < np.inf), soonest - origin, 0) * per_time)
    fleet_speed = tf.reduce_sum(tf.where(is_vehicle, speed, 0.0), axis=1, keepdims=True)
    work = WORK_PER_RADIUS * tf.reduce_sum(tf.nn.relu(radius), axis=1, keepdims=True) / fleet_speed
    service = single(tf.reduce_sum(given.service, axis=1, keepdims=True) * per_time)
    work += service / single(given.vehicle_count[:, None])
    unit = tf.maximum(0.7 * tf.reduce_max(reach, axis=1, keepdims=True) + work, 1e-9)
    per_time, per_length = per_time / double(unit), 1 / (longest * double(unit))

    def in_order(by_task: Tensor) -> Tensor:
        return tf.gather(by_task, order, batch_dims=1)

    exact = tf.gather(tf.gather(given.legs, nodes, batch_dims=1), nodes, axis=2, batch_dims=1)
    exact = tf.where(exact < NO_ROAD, exact * per_length[..., None], _ENDLESS_LEG)
    deadline = (SLACK * (given.available + given.max_time) - origin) * per_time
    has_window = is_task & ((given.opens > origin) | (given.closes < np.inf))
    limits = Limits(
        legs=tf.reshape(exact, [tf.shape(exact)[0], -1]),
        slowness=top_speed / given.speed,
        service=in_order(given.service * per_time),
        demand=in_order(given.demand),
        opens=in_order((given.opens - origin) * per_time),
        closes=in_order((SLACK * given.closes - origin) * per_time),
        capacity=SLACK * given.capacity,
        available=(given.available - origin) * per_time,
        deadline=tf.minimum(deadline, _END_OF_TIME),
        served_by=in_order(tf.linalg.matrix_transpose(given.can_serve)),
        has_windows=tf.reduce_any(has_window, axis=1)[:, None, None],
    )
    fleet_limits = tf.stack([getattr(given, name) for name in VEHICLE_DEFAULTS], axis=2)
    twins = _earlier_twins(tf.concat([there, back, speed[..., None]], axis=2))
    scaled = tf.minimum(single(exact), 2 / unit[..., None])
    per_cost = tf.where(given.by_distance[:, None], per_length, per_time)
    return Missions(
        legs=scaled,
        legs_back=tf.linalg.matrix_transpose(scaled),
        unit=1 / per_time,
        order=order,
        radius=tf.where(is_task, tf.maximum(radius / unit, _LEAST_RADIUS), 0.0),
        reach=in_order(reach) / unit,
        speed=speed,
        has_end=given.has_end,
        is_vehicle=is_vehicle,
        earlier_twins=twins & _earlier_twins(fleet_limits) & _earlier_twins(given.can_serve),
        limits=limits,
        is_limited=_is_limited(given, is_task, is_vehicle)[:, None, None],
        by_distance=given.by_distance[:, None, None],
        vehicle_cost=(given.vehicle_cost[:, None] * per_cost)[..., None],
    )


def single(values: Tensor) -> Tensor:
    return tf.cast(values, tf.float32)


def double(values: Tensor) -> Tensor:
    return tf.cast(values, tf.float64)


def longest_leg(legs: Tensor) -> Tensor:
    """Returns the length of the longest leg that has a road, or 1 if that is 0; `[B, 1]`."""
    longest = tf.reduce_max(tf.where(legs < NO_ROAD, legs, 0), axis=[1, 2])[:, None]
    return tf.where(longest > 0, longest, 1)


def direct_ways(legs: Tensor, vehicles: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the legs from each start to each task, and from there to each end; `[B, M, N]`."""
    tasks = tf.shape(legs)[1] - 2 * vehicles
    back = tf.linalg.matrix_transpose(legs[:, :tasks, tasks + vehicles :])
    return legs[:, tasks : tasks + vehicles, :tasks], back


def soonest_finish(given: Given, there: Tensor, back: Tensor) -> Tensor:
    """Returns when a route with only this task can finish, or infinity if none is feasible."""
    speed, available = given.speed[..., None], given.available[..., None]
    arrival = available + there / speed
    finish = tf.maximum(arrival, given.opens[:, None]) + given.service[:, None] + back / speed
    fits = given.can_serve & (given.demand[:, None] <= SLACK * given.capacity[..., None])
    fits &= tf.maximum(there, back) < NO_ROAD
    fits &= arrival <= SLACK * given.closes[:, None]
    fits &= finish <= SLACK * (available + given.max_time[..., None])
    return tf.reduce_min(tf.where(fits, finish, np.inf), axis=1)


def _is_limited(given: Given, is_task: Tensor, is_vehicle: Tensor) -> Tensor:
    is_real = dict.fromkeys(TASK_DEFAULTS, is_task) | dict.fromkeys(VEHICLE_DEFAULTS, is_vehicle)
    differs = [(getattr(given, name) != DEFAULTS[name]) & real for name, real in is_real.items()]
    lacks_skill = tf.reduce_any(~given.can_serve & is_task[:, None], axis=2) & is_vehicle
    return tf.reduce_any(tf.concat([*differs, lacks_skill], axis=1), axis=1)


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
