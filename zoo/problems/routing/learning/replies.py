"""Turns a tour into the outputs of a signature, with times in float64 and a lower bound."""

import numpy as np
import tensorflow as tf

from zoo.core.types import Tensor
from zoo.exporting.rows import Tensors
from zoo.problems.routing.learning.plans import NOBODY
from zoo.problems.routing.learning.tensors import Given, direct_ways, soonest_finish
from zoo.problems.routing.learning.tours import Tour, running_max


def describe(given: Given, tour: Tour, is_metric: bool) -> Tensors:
    """Returns the outputs for a batch of one mission, without padding."""
    tasks, vehicles = tf.size(given.service), tf.size(given.speed)
    is_routed = tour.owner != NOBODY
    nodes, owner = (tf.boolean_mask(x, is_routed) for x in tour)
    times, is_task = _start_times(given, nodes, owner), nodes < tasks
    order, by_stop = tf.boolean_mask(nodes, is_task), tf.boolean_mask(owner, is_task)
    finishes = tf.boolean_mask(times, nodes >= tasks + vehicles)
    longest = tf.reduce_max(finishes)
    unserved = tf.sort(tf.boolean_mask(tour.nodes, ~is_routed))
    return {
        "order": order,
        "route_sizes": tf.math.unsorted_segment_sum(tf.ones_like(order), by_stop, vehicles),
        "start_times": tf.boolean_mask(times, is_task),
        "unserved": unserved,
        "times": finishes,
        "loads": tf.math.unsorted_segment_sum(tf.gather(given.demand[0], order), by_stop, vehicles),
        "longest": longest,
        "lower_bound": tf.minimum(_bound(given, tf.size(unserved), is_metric), longest),
    }


def _start_times(given: Given, nodes: Tensor, owner: Tensor) -> Tensor:
    """Returns when the vehicle leaves each start, begins each task and reaches each end."""
    before = tf.roll(nodes, 1, axis=0)
    never = tf.fill(tf.shape(given.speed[0]), np.float64(-np.inf))
    drive = tf.gather_nd(given.legs[0], tf.stack([before, nodes], axis=1))
    service = tf.concat([given.service[0], tf.zeros_like(never), never], axis=0)
    steps = tf.gather(service, before) + drive / tf.gather(given.speed[0], owner)
    ready = tf.gather(tf.concat([given.opens[0], given.available[0], never], axis=0), nodes)
    return running_max(steps, ready, tf.size(nodes))


def _bound(given: Given, unserved: Tensor, is_metric: bool) -> Tensor:
    """Returns the soonest finish of the hardest task, if the `unserved` hardest are left out."""
    tasks = tf.size(given.service)
    there, back = direct_ways(given.legs, tf.size(given.speed))
    if not is_metric:  # A path through other tasks may be shorter than the direct leg.
        between = given.legs[0, :tasks, :tasks]
        there, back = (
            _shortest_ways(there[0], between),
            _shortest_ways(back[0], tf.transpose(between)),
        )
    hardest_first = tf.sort(soonest_finish(given, there, back)[0], direction="DESCENDING")
    return tf.pad(hardest_first, [[0, 1]])[unserved]


def _shortest_ways(first_legs: Tensor, between: Tensor) -> Tensor:
    """Returns each task's shortest-path distance from the nearest vehicle, by Bellman-Ford."""

    def relax(ways: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        shorter = tf.minimum(ways, tf.reduce_min(ways[:, None] + between, axis=0))
        return shorter, tf.reduce_any(shorter < ways)

    start = tf.reduce_min(first_legs, axis=0), tf.constant(True)
    return tf.while_loop(lambda _, changed: changed, relax, start)[0][None, None]
