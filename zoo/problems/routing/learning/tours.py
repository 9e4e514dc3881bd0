"""One mission's routes as a single sequence of nodes, from which tasks are quick to remove."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.routing.learning.plans import NOBODY, Plan, Score
from zoo.problems.routing.learning.tensors import Missions, double

RANK_STEP = 32
"""The difference in rank between neighbours, which leaves room for the tasks that are inserted."""


class Tour(NamedTuple):
    """The unserved tasks, and then each route from its start to its end; `[N + 2M]`."""

    nodes: Tensor
    owner: Tensor
    """The vehicle at each position."""

    @classmethod
    def of(cls, owner: Tensor, rank: Tensor, vehicles: Tensor) -> "Tour":
        """Sorts the tasks and starts, `[N + M]`, by owner and rank, and adds the ends."""
        last = tf.reduce_max(rank) + 1
        owner = tf.concat([owner, tf.range(vehicles)], axis=0)
        nodes = tf.argsort(owner * (last + 1) + tf.concat([rank, tf.fill([vehicles], last)], 0))
        return cls(nodes, tf.gather(owner, nodes))

    def lay(self, of_tasks: Tensor, of_starts: Tensor = 0, of_ends: Tensor = 0) -> Tensor:
        """Returns a value for each position, from those of one mission's tasks and vehicles."""
        vehicles = (tf.size(self.nodes) - tf.size(of_tasks)) // 2
        zeros = tf.zeros([1, vehicles], of_tasks.dtype)
        by_node = tf.concat([of_tasks, zeros + of_starts, zeros + of_ends], axis=1)
        return tf.gather(tf.squeeze(by_node, 0), self.nodes)

    def by_vehicle(self, by_position: Tensor) -> Tensor:
        return tf.math.unsorted_segment_sum(by_position, self.owner, self.owner[-1] + 1)

    def arriving(self, legs: Tensor) -> Tensor:
        """Returns the length of the leg that leads to each position, or 0 if there is none."""
        index = tf.roll(self.nodes, 1, axis=0) * tf.size(self.nodes) + self.nodes
        before = tf.pad(self.owner, [[1, 0]], constant_values=NOBODY)[:-1]
        follows = (self.owner == before) & (self.owner != NOBODY)
        return tf.where(follows, tf.gather(tf.reshape(legs, [-1]), index), 0)

    def start_times(self, drive: Tensor, service: Tensor, opens: Tensor, leaves: Tensor) -> Tensor:
        """Returns when the vehicle leaves each start, begins each task and reaches each end."""
        steps = tf.roll(self.lay(service), 1, axis=0) + drive + self.lay(0 * service, -np.inf)
        return running_max(steps, self.lay(opens, leaves, -np.inf), tf.size(drive))

    def score(self, mission: Missions) -> Score:
        """Times the routes exactly. If they break a limit, all tasks count as unserved twice."""
        limits, is_routed = mission.limits, self.owner != NOBODY
        length = self.arriving(limits.legs)
        drive = length * tf.gather(limits.slowness[0], tf.nn.relu(self.owner))
        times = self.start_times(drive, limits.service, limits.opens, limits.available)
        is_late = is_routed & (times > self.lay(limits.closes, np.inf, limits.deadline))
        is_full = self.by_vehicle(self.lay(limits.demand)) > limits.capacity[0]
        is_broken = tf.reduce_any(is_late) | tf.reduce_any(is_full)
        is_used = self.by_vehicle(tf.ones_like(self.nodes)) > 2
        finish = self.by_vehicle(tf.where(self.nodes >= sum(mission.size), times, 0))
        unserved = tf.where(
            is_broken, double(2 * tf.size(drive)), tf.reduce_sum(double(~is_routed))
        )
        return Score(
            finish=tf.where(is_used | (self.by_vehicle(length) > 0), finish, 0),
            is_used=is_used,
            distance=tf.reduce_sum(length),
            unserved=unserved,
        )


def without(mission: Missions, tour: Tour, removed: Tensor) -> tuple[Plan, Score]:
    """Returns a plan for each row of `removed`, `[R, K]`, that lacks the tasks in that row.

    Its slots are the tour's positions, `[R, N + 2M]`. In a matrix, removing a task can make a route
    late, and such a plan gets an infinite distance. Times come from running sums over the whole
    tour, which are quick but inexact, so `Tour.score` must confirm what is built on them.
    """
    (tasks, vehicles), size, limits = mission.size, tf.size(tour.nodes), mission.limits
    position, rollouts = tf.math.invert_permutation(tour.nodes), tf.shape(removed)[0]
    starts, ends, vehicle = position[tasks:-vehicles], position[-vehicles:], tf.nn.relu(tour.owner)
    places = tf.gather(position, removed) + size * tf.range(rollouts)[:, None]
    is_kept = tf.tile(tour.owner != NOBODY, [rollouts])
    is_kept = tf.tensor_scatter_nd_update(is_kept, places[..., None], tf.zeros_like(places, bool))
    kept_nodes = tf.boolean_mask(tf.tile(tour.nodes, [rollouts]), is_kept)
    following = tf.gather(tf.pad(kept_nodes, [[0, 1]]), tf.cumsum(tf.cast(is_kept, tf.int32)))
    is_kept, following = (tf.reshape(x, [rollouts, size]) for x in (is_kept, following))
    has_leg = is_kept & (tour.nodes < tasks + vehicles)
    weight, slowness = double(has_leg), tf.gather(limits.slowness[0], vehicle)

    def columns(by_position: Tensor, index: Tensor) -> Tensor:
        return tf.gather(by_position, index, axis=1)

    # This clock never waits, and runs on from one route into the next.
    length = weight * tf.gather(limits.legs[0], tour.nodes * size + following)
    drive = length * slowness
    step = weight * tour.lay(limits.service) + drive
    arrival = tf.cumsum(step, axis=1)
    begin, last_arrival = arrival - step, columns(arrival, ends)
    lag, lead = limits.available - columns(begin, starts), limits.deadline - last_arrival
    # Windows make the true time lag further behind the clock, and limit how far it may.
    opens = tf.where(has_leg, tour.lay(limits.opens, -np.inf), -np.inf) - begin
    closes = tf.where(has_leg, tour.lay(limits.closes, np.inf), np.inf) - begin
    lags = tf.maximum(opens, columns(lag, vehicle))
    leads = tf.minimum(tf.roll(closes, -1, axis=1), columns(lead, vehicle))
    forward, backward = (tour.lay(0 * limits.service, *x) for x in ((-np.inf, 0), (0, -np.inf)))
    barriers = tf.stack([forward, backward[::-1]])[:, None]
    reach = tf.where(limits.has_windows[0, 0, 0], tf.reduce_max(ends - starts) + 1, 0)
    carried = running_max(barriers, tf.stack([lags, -leads[:, ::-1]]), reach)
    lags, leads = carried[0], -carried[1, :, ::-1]

    loads = tf.cumsum(weight * tour.lay(limits.demand), axis=1)
    room = limits.capacity - (columns(loads, ends) - columns(loads, starts))
    finish, is_used = last_arrival + columns(lags, ends), columns(following, starts) < tasks
    plan = Plan(
        node=tf.tile(tour.nodes[None], [rollouts, 1]),
        following=following,
        owner=tf.where(has_leg, tour.owner, NOBODY),
        rank=tf.tile(RANK_STEP * tf.range(size)[None], [rollouts, 1]),
        length=length,
        departure=arrival - drive + lags,
        latest=arrival + leads,
        rest=columns(last_arrival, vehicle) - arrival,
        slowness=weight * slowness,
        finish=columns(finish, vehicle),
        room=tf.where(has_leg, columns(room, vehicle), -1),
    )
    is_late = tf.reduce_any(has_leg & (lags > leads), axis=1)
    return plan, Score(
        finish=tf.where(is_used | (columns(length, starts) > 0), finish, 0),
        is_used=is_used,
        distance=tf.where(is_late, double(np.inf), tf.reduce_sum(length, axis=1)),
        unserved=double(tasks + vehicles) - tf.reduce_sum(weight, axis=1),
    )


def running_max(steps: Tensor, floors: Tensor, reach: Tensor) -> Tensor:
    """Solves x[i] = max(x[i - 1] + steps[i], floors[i]) along the last axis, by doubling.

    Every run of `reach` steps must include one of minus infinity.
    """

    def stride(shift: Tensor, steps: Tensor, floors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        floors = tf.maximum(floors, tf.roll(floors, shift, axis=-1) + steps)
        return 2 * shift, steps + tf.roll(steps, shift, axis=-1), floors

    return tf.while_loop(lambda shift, *_: shift < reach, stride, (1, steps, floors))[2]
