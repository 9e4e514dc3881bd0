"""Decodes one mission's routes from its distance matrix, inside the TensorFlow graph."""

from typing import NamedTuple

import tensorflow as tf

from zoo.core import rollout
from zoo.core.policy import Policy
from zoo.core.types import Nest, Tensor
from zoo.problems.routing.learning.improvement import Solution, improve
from zoo.problems.routing.learning.simulator import RoutingSimulator
from zoo.problems.routing.learning.tensors import (
    GIVEN_SPEC,
    Given,
    Missions,
    arrange,
    double,
    longest_leg,
)
from zoo.problems.routing.learning.tours import Tour


class Query(NamedTuple):
    """A batch of one mission, without padding, and how hard to work on it."""

    given: Given
    effort: Tensor
    """The number of rounds of ruin and recreate on the network's plan."""
    seed: Tensor


QUERY_SPEC = Query(GIVEN_SPEC, *[tf.TensorSpec([], tf.int32)] * 2)


def route(policy: Policy, query: Query, *, searches: bool) -> Tour:
    """Returns routes with the nodes numbered as in `Mission.legs`.

    Unless `searches` is True, it ignores the effort, and is quicker to compile.
    """
    tasks, vehicles = query.given.task_count[0], query.given.vehicle_count[0]
    owner = tf.pad(tf.range(vehicles), [[tasks, 0]], constant_values=-1)
    empty = Tour.of(owner, tf.zeros_like(owner), vehicles)

    def with_tasks() -> Tour:
        mission = arrange(_from_origin(query.given))
        first = _construct(policy, mission, empty)
        tour = improve(mission, first, query.effort, query.seed) if searches else first.tour
        in_input = tf.concat([mission.order[0], tasks + tf.range(2 * vehicles)], axis=0)
        return tour._replace(nodes=tf.gather(in_input, tour.nodes))

    found: Tour = tf.cond(tasks > 0, with_tasks, lambda: empty)
    return found


def _construct(policy: Policy, mission: Missions, empty: Tour) -> Solution:
    """Runs the network, and once more for the least distance if the first plan leaves tasks out.

    That is what the insertion rules do too, since balancing the routes wastes time and room.
    """
    hopeless = tf.reduce_sum(double(mission.reach == 0))

    def attempt(by_distance: Tensor, _: Tensor, best: Solution) -> Nest:
        asked, keys = mission._replace(by_distance=by_distance), tf.zeros([1, 1], tf.uint64)
        plan = rollout.play_greedily(policy, RoutingSimulator(), asked, keys)[0].plan
        tour = Tour.of(plan.owner[0, 0], plan.rank[0, 0], mission.size[1])
        best = best.or_better(Solution(tour, tour.score(mission)), mission)
        may_gain = ~by_distance[0, 0, 0] & (best.score.unserved > hopeless)
        return tf.ones_like(by_distance), may_gain, best

    start = mission.by_distance, True, Solution(empty, empty.score(mission))
    found: Solution = tf.while_loop(lambda _, may_gain, __: may_gain, attempt, start)[2]
    return found


def _from_origin(given: Given) -> Given:
    """Keeps vehicles at their starts until `Mission.origin`, which changes no route's times.

    Otherwise a long wait for the first window would leave float32 no digits for the travel.
    """
    longest_drive = longest_leg(given.legs) / tf.reduce_min(given.speed)
    idle = tf.nn.relu(tf.reduce_min(given.opens) - longest_drive - given.available)
    # A vehicle whose shift ends too soon for any task must still reach its end.
    idle = tf.minimum(idle, tf.nn.relu(given.max_time - longest_drive))
    return given._replace(available=given.available + idle, max_time=given.max_time - idle)
