"""Decodes one mission's routes from its distance matrix, inside the TensorFlow graph."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from zoo.core import noise, rollout
from zoo.core.policy import Policy
from zoo.core.types import Tensor
from zoo.problems.routing.learning import plans, tours
from zoo.problems.routing.learning.improvement import improve
from zoo.problems.routing.learning.simulator import RoutingSimulator
from zoo.problems.routing.learning.tensors import GIVEN_SPEC, Given, arrange
from zoo.problems.routing.learning.tours import Tour


class Query(NamedTuple):
    """A batch of one mission, without padding, and how hard to work on it."""

    given: Given
    samples: Tensor
    """The number of rollouts. The first is greedy, and the others are sampled."""
    effort: Tensor
    """The number of rounds of ruin and recreate on the best rollout."""
    seed: Tensor


_QUERY_SPEC = Query(GIVEN_SPEC, *[tf.TensorSpec([], tf.int32)] * 3)


def compile_router(policy: Policy, *, constrained: bool, searches: bool) -> Callable[[Query], Tour]:
    """Returns a function from a query to routes, with the nodes numbered as in `Mission.legs`.

    Args:
        policy: The network.
        constrained: If False, the function ignores the constraints, and is quicker.
        searches: If False, it ignores the effort, and is quicker to compile.
    """
    route = functools.partial(_route, policy, constrained, searches)
    compiled: Callable[[Query], Tour] = tf.function(
        route, input_signature=[_QUERY_SPEC], autograph=False
    )
    return compiled


def _route(policy: Policy, constrained: bool, searches: bool, query: Query) -> Tour:
    given = query.given
    tasks, vehicles = given.task_count[0], given.vehicle_count[0]

    def without_tasks() -> Tour:
        position = tf.range(2 * vehicles)
        return Tour(position // 2 + position % 2 * vehicles, position // 2)

    def with_tasks() -> Tour:
        mission = arrange(_from_origin(given) if constrained else given, constrained)
        keys = noise.split(tf.cast(query.seed, tf.uint64)[None], query.samples)
        sampled = tf.range(query.samples) > 0
        plan = rollout.play_greedily(policy, RoutingSimulator(), mission, keys, sampled)[0].plan
        # Ties in the latest finish are broken by the total time.
        cost = tf.reduce_max(plan.duration, axis=-1) + 1e-4 * tf.reduce_mean(plan.duration, axis=-1)
        cost += 1e3 * plans.unserved(mission, plan)
        tour = tours.from_plan(plan, tf.argmin(cost[0], output_type=tf.int32))
        if searches:
            tour = improve(mission, tour, query.effort, query.seed)
        in_input = tf.concat([mission.order[0], tasks + tf.range(2 * vehicles)], axis=0)
        return tour._replace(nodes=tf.gather(in_input, tour.nodes))

    found: Tour = tf.cond(tasks > 0, with_tasks, without_tasks)
    return found


def _from_origin(given: Given) -> Given:
    """Keeps vehicles at their starts until `Mission.origin`, which changes no route's times.

    Otherwise a long wait for the first window would leave float32 no digits for the travel.
    """
    longest_drive = tf.reduce_max(given.legs) / tf.reduce_min(given.speed)
    idle = tf.nn.relu(tf.reduce_min(given.opens) - longest_drive - given.available)
    # A vehicle whose shift ends too soon for any task must still reach its end.
    idle = tf.minimum(idle, tf.nn.relu(given.max_time - longest_drive))
    return given._replace(available=given.available + idle, max_time=given.max_time - idle)
