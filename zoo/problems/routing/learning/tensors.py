"""Missions as normalised tensors, with the tasks in the order in which they are inserted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core import loops
from zoo.core.types import Nest, Tensor
from zoo.problems.routing.instances.constraints import SLACK, TASK_DEFAULTS, VEHICLE_DEFAULTS
from zoo.problems.routing.instances.missions import Mission

WORK_PER_RADIUS = 0.5
"""On a uniform square, inserting a task lengthens a good tour by about this share of its radius."""
_LEAST_RADIUS = 1e-4


class Given(NamedTuple):
    """A batch in the input's own units and order, padded to N tasks and M vehicles; float64.

    The counts give the true sizes, and the fields that follow them are those of `Constraints`.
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


class Limits(NamedTuple):
    """`Given`, with the tasks in the order of `Missions` and with `SLACK` in every upper limit.

    Feasibility is decided on these, since float32 cannot tell a tie from being slightly late.
    """

    legs: Tensor
    legs_back: Tensor
    speed: Tensor
    service: Tensor
    demand: Tensor
    opens: Tensor
    closes: Tensor
    capacity: Tensor
    available: Tensor
    deadline: Tensor
    served_by: Tensor
    """Whether each vehicle has each task's skills; `[B, N, M]`."""
    origin: Tensor
    """When the first vehicle becomes available; `[B, 1, 1]`, like the two scales."""
    time_scale: Tensor
    length_scale: Tensor

    def moment(self, time: Tensor) -> Tensor:
        """Converts times of the day, `[B, R, ...]`, to float32 in `Missions.unit`."""
        return self.span(time - _fitted(self.origin, time))

    def span(self, time: Tensor) -> Tensor:
        """Converts durations likewise."""
        return tf.cast(time * _fitted(self.time_scale, time), tf.float32)

    def length(self, distance: Tensor) -> Tensor:
        """Converts distances likewise."""
        return tf.cast(distance * _fitted(self.length_scale, distance), tf.float32)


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
    """The time of the fastest route that visits only this task, or 0 if none can; `[B, N]`."""
    speed: Tensor
    has_end: Tensor
    is_vehicle: Tensor
    earlier_twins: Tensor
    """True where the column's vehicle is identical to the row's and precedes it; `[B, M, M]`."""
    limits: Limits | tuple[()] = ()

    @property
    def is_task(self) -> Tensor:
        return self.radius > 0

    @property
    def size(self) -> tuple[Tensor, Tensor]:
        return tf.shape(self.radius)[1], tf.shape(self.speed)[1]


GIVEN_SPEC = Given(
    legs=tf.TensorSpec([None, None, None], tf.float64),
    has_end=tf.TensorSpec([None, None], tf.bool),
    task_count=tf.TensorSpec([None], tf.int32),
    vehicle_count=tf.TensorSpec([None], tf.int32),
    can_serve=tf.TensorSpec([None, None, None], tf.bool),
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
        rows = [getattr(mission.limits, name) for mission in missions]
        joined = np.zeros((len(rows), *shape), rows[0].dtype)
        for target, row in zip(joined, rows, strict=True):
            target[tuple(map(slice, row.shape))] = row
        return joined

    lists = {name: padded(name, tasks) for name in TASK_DEFAULTS}
    lists |= {name: padded(name, vehicles) for name in VEHICLE_DEFAULTS}
    counts = np.array([mission.size for mission in missions], np.int32).T
    can_serve = padded("can_serve", vehicles, tasks)
    return Given(legs, speed, has_end, counts[0], counts[1], can_serve=can_serve, **lists)


def arrange(given: Given, constrained: bool) -> Missions:
    """Normalises a batch and orders its tasks coarse to fine, by farthest-first traversal.

    Unless `constrained` is True, the result has no `limits`, and is quicker to work on.
    """
    legs, speed = _shares_of_largest(given.legs, [1, 2]), _shares_of_largest(given.speed, [1])
    vehicles = tf.shape(speed)[1]
    tasks = tf.shape(legs)[1] - 2 * vehicles
    is_task = tf.sequence_mask(given.task_count, tasks)
    is_vehicle = tf.sequence_mask(given.vehicle_count, vehicles)
    there, back = direct_ways(legs, vehicles)

    def least_over_vehicles(values: Tensor) -> Tensor:
        return tf.reduce_min(tf.where(is_vehicle[..., None], values, 1e30), axis=1)

    to_fleet = least_over_vehicles(
        tf.where(given.has_end[..., None], tf.minimum(there, back), there)
    )
    returning = tf.reduce_any(given.has_end & is_vehicle, axis=1, keepdims=True)
    order, radius = _farthest_first(legs[:, :tasks, :tasks], to_fleet, is_task, returning)
    others = tf.broadcast_to(tasks + tf.range(2 * vehicles), [tf.shape(order)[0], 2 * vehicles])
    nodes = tf.concat([order, others], axis=1)
    fleet_speed = tf.reduce_sum(tf.where(is_vehicle, speed, 0.0), axis=1, keepdims=True)
    work = WORK_PER_RADIUS * tf.reduce_sum(tf.nn.relu(radius), axis=1, keepdims=True) / fleet_speed
    twins = _earlier_twins(tf.concat([there, back, speed[..., None]], axis=2))
    limits: Limits | tuple[()] = ()
    if constrained:
        limits = _limits(given, order, nodes, is_vehicle)
        soonest = soonest_finish(given, *direct_ways(given.legs, vehicles))[:, None]
        reach = limits.moment(tf.where(tf.math.is_finite(soonest), soonest, limits.origin))[:, 0]
        service = limits.span(tf.reduce_sum(given.service[:, None], axis=2, keepdims=True))[:, 0]
        work += service / tf.cast(given.vehicle_count[:, None], tf.float32)
        twins &= _earlier_twins(tf.stack([given.capacity, given.available, given.max_time], axis=2))
        twins &= _earlier_twins(given.can_serve)
    else:
        reach = least_over_vehicles((there + back) / speed[..., None])
    reach = tf.where(is_task, reach, 0.0)
    unit = tf.maximum(0.7 * tf.reduce_max(reach, axis=1, keepdims=True) + work, 1e-9)
    if limits:
        per_unit = 1 / tf.cast(unit[..., None], tf.float64)
        limits = limits._replace(
            time_scale=limits.time_scale * per_unit, length_scale=limits.length_scale * per_unit
        )
    legs_back = _transposed(legs, nodes) / unit[..., None]
    return Missions(
        legs=tf.linalg.matrix_transpose(legs_back),
        legs_back=legs_back,
        unit=unit,
        order=order,
        radius=tf.where(is_task, tf.maximum(radius / unit, _LEAST_RADIUS), 0.0),
        reach=tf.gather(reach, order, batch_dims=1) / unit,
        speed=speed,
        has_end=given.has_end,
        is_vehicle=is_vehicle,
        earlier_twins=twins,
        limits=limits,
    )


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
    fits &= arrival <= SLACK * given.closes[:, None]
    fits &= finish <= SLACK * (available + given.max_time[..., None])
    return tf.reduce_min(tf.where(fits, finish, np.inf), axis=1)


def _limits(given: Given, order: Tensor, nodes: Tensor, is_vehicle: Tensor) -> Limits:
    """Arranges the constraints. Their scales make the longest leg and the top speed 1."""
    by_task = given.service, given.demand, given.opens, SLACK * given.closes
    service, demand, opens, closes = (tf.gather(x, order, batch_dims=1) for x in by_task)
    longest = tf.reduce_max(given.legs, axis=[1, 2], keepdims=True)
    per_length, legs_back = 1 / tf.where(longest > 0, longest, 1), _transposed(given.legs, nodes)
    return Limits(
        legs=tf.linalg.matrix_transpose(legs_back),
        legs_back=legs_back,
        speed=given.speed,
        service=service,
        demand=demand,
        opens=opens,
        closes=closes,
        capacity=SLACK * given.capacity,
        available=given.available,
        deadline=SLACK * (given.available + given.max_time),
        served_by=tf.gather(tf.linalg.matrix_transpose(given.can_serve), order, batch_dims=1),
        origin=tf.reduce_min(tf.where(is_vehicle, given.available, np.inf), axis=1)[:, None, None],
        time_scale=tf.reduce_max(given.speed, axis=1)[:, None, None] * per_length,
        length_scale=per_length,
    )


def _shares_of_largest(values: Tensor, axes: list[int]) -> Tensor:
    largest = tf.reduce_max(values, axes, keepdims=True)
    return tf.cast(tf.math.divide_no_nan(values, largest), tf.float32)


def _transposed(legs: Tensor, nodes: Tensor) -> Tensor:
    """Returns the transposed matrix, with its rows and columns in the order of `nodes`."""
    columns = tf.linalg.matrix_transpose(tf.gather(legs, nodes, batch_dims=1))
    return tf.gather(columns, nodes, batch_dims=1)


def _fitted(by_mission: Tensor, values: Tensor) -> Tensor:
    """Gives a `[B, 1, 1]` tensor as many axes as `values` has."""
    return by_mission[(..., *[None] * (values.shape.rank - 3))]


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
