"""Turns a tour into the outputs of a signature, with times in float64 and a lower bound."""

import numpy as np
import tensorflow as tf

from zoo.core.types import Tensor
from zoo.exporting.rows import Tensors
from zoo.problems.routing.learning.plans import NOBODY
from zoo.problems.routing.learning.tensors import Given, direct_ways, double, soonest_finish
from zoo.problems.routing.learning.tours import Tour, running_max


def describe(given: Given, tour: Tour, is_metric: Tensor) -> Tensors:
    """Returns the outputs for a batch of one mission, without padding."""
    tasks, vehicles = tf.size(given.service), tf.size(given.speed)
    is_stop, length = (tour.nodes < tasks) & (tour.owner != NOBODY), tour.arriving(given.legs)
    drive = length / tf.gather(given.speed[0], tf.nn.relu(tour.owner))
    leaves = given.available + _needless_wait(given, tour, drive)
    times = tour.start_times(drive, given.service, given.opens, leaves)
    finishes = tf.boolean_mask(times, tour.nodes >= tasks + vehicles)
    sizes, distances = tour.by_vehicle(tf.cast(is_stop, tf.int32)), tour.by_vehicle(length)
    longest = tf.reduce_max(tf.where((sizes > 0) | (distances > 0), finishes, 0))
    unserved = tf.sort(tf.boolean_mask(tour.nodes, tour.owner == NOBODY))
    return {
        "order": tf.boolean_mask(tour.nodes, is_stop),
        "route_sizes": sizes,
        "start_times": tf.boolean_mask(times, is_stop),
        "unserved": unserved,
        "leaves": leaves[0],
        "times": finishes,
        "loads": tour.by_vehicle(tour.lay(given.demand)),
        "distances": distances,
        "longest": longest,
        "distance": tf.reduce_sum(distances),
        "lower_bound": tf.minimum(_bound(given, tf.size(unserved), is_metric), longest),
    }


def _needless_wait(given: Given, tour: Tour, drive: Tensor) -> Tensor:
    """Returns how long each vehicle would wait, up to its first stop whose window closes."""
    times = tour.start_times(drive, given.service, given.opens, given.available)
    arrival = tf.roll(times + tour.lay(given.service), 1, axis=0) + drive
    closes = tour.lay(double(given.closes < np.inf))
    has_closed = running_max(tour.lay(0 * given.service, -np.inf), closes, tf.size(drive)) > 0
    counts = (tour.nodes < tf.size(given.service)) & ~tf.roll(has_closed, 1, axis=0)
    return tour.by_vehicle(tf.where(counts, tf.nn.relu(times - arrival), 0))


def _bound(given: Given, unserved: Tensor, is_metric: Tensor) -> Tensor:
    """Returns the soonest finish of the hardest task, if the `unserved` hardest are left out."""
    tasks = tf.size(given.service)
    there, back = direct_ways(given.legs, tf.size(given.speed))
    between = given.legs[0, :tasks, :tasks]

    def through_other_tasks() -> tuple[Tensor, Tensor]:
        return _shortest_ways(there[0], between), _shortest_ways(back[0], tf.transpose(between))

    # In a matrix, a path through other tasks may be shorter than the direct leg.
    ways = tf.cond(is_metric, lambda: (there, back), through_other_tasks)
    hardest_first = tf.sort(soonest_finish(given, *ways)[0], direction="DESCENDING")
    return tf.pad(hardest_first, [[0, 1]])[unserved]


def _shortest_ways(first_legs: Tensor, between: Tensor) -> Tensor:
    """Returns each task's shortest-path distance from the nearest vehicle, by Bellman-Ford."""

    def relax(ways: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        shorter = tf.minimum(ways, tf.reduce_min(ways[:, None] + between, axis=0))
        return shorter, tf.reduce_any(shorter < ways)

    start = tf.reduce_min(first_legs, axis=0), tf.constant(True)
    return tf.while_loop(lambda _, changed: changed, relax, start)[0][None, None]
