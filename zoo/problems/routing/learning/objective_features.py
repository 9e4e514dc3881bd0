"""Features of a candidate insertion for when distance or the number of vehicles counts."""

import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.routing.instances.objectives import SEED_PRICE
from zoo.problems.routing.learning.candidates import Candidates, fleet_sum, of_task
from zoo.problems.routing.learning.tensors import WORK_PER_RADIUS, Missions, single

OBJECTIVE_SIZE = 14


def of_objective(instance: Missions, task: Tensor, legs: Candidates) -> tuple[Tensor, list[Tensor]]:
    """Returns the cost by the rule for the least distance, and features of each candidate.

    The rule seeds as many routes as the loads need, with tasks that lie far apart. It then counts
    the added distance, and the share of the route that the task's load takes up.
    """
    limits, extra = instance.limits, legs.offer.extra
    to_come = (tf.range(instance.size[0]) >= task) & instance.is_task
    is_vehicle, is_used = instance.is_vehicle[:, None, :, None], legs.is_used
    used, unused = fleet_sum(single(is_used)), fleet_sum(single(is_vehicle & ~is_used))

    def remaining(by_task: Tensor) -> Tensor:
        return tf.reduce_sum(tf.where(to_come, by_task, 0), axis=1)[:, None, None, None]

    def vehicles_short(needed: Tensor, left: Tensor, whole: Tensor) -> Tensor:
        """How many more vehicles the remaining tasks need, beyond what the used ones have left."""
        missing = needed - fleet_sum(tf.where(is_used, tf.minimum(left, 1e20), 0))
        largest = tf.reduce_max(tf.minimum(whole, 1e20), axis=2, keepdims=True)
        return single(tf.math.divide_no_nan(missing, largest))

    capacity = limits.capacity[:, None, :, None]
    shift = single(limits.deadline - limits.available)[:, None, :, None]
    work = remaining(WORK_PER_RADIUS * instance.radius + single(limits.service))
    by_load = vehicles_short(remaining(limits.demand), legs.room, capacity)
    by_time = vehicles_short(work, shift - legs.busy, shift)

    share = single(tf.math.divide_no_nan(of_task(limits.demand, task), capacity))
    fee, length = single(instance.vehicle_cost)[..., None], legs.length + extra
    opening = (extra + fee) * tf.where(by_load > 1e-6, SEED_PRICE, 1.0)
    rule = tf.where(is_used, extra, opening) + share * length

    radius, reach = (of_task(x, task) + 1e-4 for x in (instance.radius, instance.reach))
    mean_length = fleet_sum(tf.where(is_used, legs.length, 0.0)) / (used + 1e-3)
    return rule, [
        single(instance.by_distance)[..., None],
        tf.math.log1p(fee),
        tf.where(is_used, 0.0, tf.math.log1p(fee / radius)),
        by_load,
        by_time,
        3 * by_load / (used + 1),
        3 * by_time / (used + 1),
        2 / (1 + unused),
        2 * extra / reach,
        4 * radius / reach,
        length / reach - 1,
        length / (mean_length + 0.1) - 1,
        share * length / radius,
        extra / radius,
    ]
