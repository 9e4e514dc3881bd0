"""Decodes one mission's routes from its distance matrix, inside the TensorFlow graph."""

from collections.abc import Callable

import tensorflow as tf

from zoo.core import loops, noise, rollout
from zoo.core.policy import Policy
from zoo.core.types import Nest, Tensor
from zoo.problems.routing.learning.simulator import RoutingSimulator
from zoo.problems.routing.learning.tensors import Unarranged, arrange


def compile_router(policy: Policy) -> Callable[..., dict[str, Tensor]]:
    """Returns a function from (legs, speeds, has_end, samples, seed) to routes and their times."""
    inputs = [([None, None], tf.float64), ([None], tf.float64), ([None], tf.bool)]
    inputs += [([], tf.int32)] * 2

    @tf.function(input_signature=[tf.TensorSpec(*each) for each in inputs], autograph=False)
    def route(legs: Tensor, speeds: Tensor, has_end: Tensor, samples: Tensor, seed: Tensor) -> Nest:
        def without_tasks() -> dict[str, Tensor]:
            times = tf.linalg.diag_part(legs[: tf.size(speeds), tf.size(speeds) :]) / speeds
            sizes = tf.zeros_like(speeds, tf.int32)
            return {"order": sizes[:0], "route_sizes": sizes, "times": times}

        return tf.cond(
            tf.shape(legs)[0] > 2 * tf.size(speeds),
            lambda: _decode(policy, legs, speeds, has_end, samples, seed),
            without_tasks,
        )

    return route


def _decode(
    policy: Policy, legs: Tensor, speeds: Tensor, has_end: Tensor, samples: Tensor, seed: Tensor
) -> dict[str, Tensor]:
    """Returns the best of one greedy rollout and `samples - 1` sampled ones, timed in float64."""
    vehicles = tf.size(speeds)
    tasks = tf.shape(legs)[0] - 2 * vehicles
    given = Unarranged(
        tf.cast(tf.math.divide_no_nan(legs, tf.reduce_max(legs)), tf.float32),
        tf.cast(speeds / tf.reduce_max(speeds), tf.float32),
        has_end,
        tasks,
        vehicles,
    )
    mission = arrange(tf.nest.map_structure(lambda x: x[None], given))
    keys = noise.split(tf.cast(seed, tf.uint64)[None], samples)
    played, _ = rollout.play_greedily(
        policy, RoutingSimulator(), mission, keys, sampled=tf.range(samples) > 0
    )
    # Break ties in the longest time by the total time.
    cost = tf.reduce_max(played.duration, axis=-1) + 1e-4 * tf.reduce_mean(played.duration, axis=-1)
    best = loops.gather_rollouts(played, tf.argmin(cost, axis=1))
    owner, rank, following = best.owner[0], best.rank[0], best.following[0]

    node = tf.concat([mission.order[0], tasks + tf.range(2 * vehicles)], axis=0)
    flown = tf.gather_nd(legs, tf.stack([node[:-vehicles], tf.gather(node, following)], axis=1))
    return {
        "order": tf.gather(node, tf.argsort((owner * (tasks + 1) + rank)[:tasks])),
        "route_sizes": tf.math.unsorted_segment_sum(tf.ones_like(owner), owner, vehicles) - 1,
        "times": tf.math.unsorted_segment_sum(flown, owner, vehicles) / speeds,
    }
