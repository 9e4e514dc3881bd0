"""The batched simulator, which inserts tasks in a fixed order, each into a leg of some route.

An action picks one of a vehicle's `CHOICES` cheapest slots among those that keep to every
constraint, so every rollout is feasible. A task that fits nowhere stays unserved.
"""

from typing import NamedTuple

import tensorflow as tf

from zoo.core.simulator import Simulator, Transition
from zoo.core.types import Tensor
from zoo.problems.routing.learning import features, plans
from zoo.problems.routing.learning.candidates import CHOICES, Candidates
from zoo.problems.routing.learning.features import View
from zoo.problems.routing.learning.plans import Offers, Plan, Score, Task, at
from zoo.problems.routing.learning.tensors import Missions, direct_ways, single

# What training counts for each unserved task, in `Missions.unit`. Under the objective `distance`,
# that must be more than a vehicle of its own would cost.
UNSERVED_TIME, UNSERVED_DISTANCE = 0.3, 2.0
_NEVER = 1e30


class State(NamedTuple):
    time: Tensor
    """The task to insert, which is the same for all rollouts."""
    plan: Plan
    lengths: Tensor
    """The length of each route; `[B, R, M]`."""
    detour: Tensor
    """The shortest detour to each task from any leg the vehicle has had so far; `[B, R, M, N]`."""


class RoutingSimulator(Simulator):
    """The only reward is at the last step: minus the objective and the unserved tasks' cost."""

    def horizon(self, instance: Missions) -> Tensor:
        return instance.size[0]

    def reset(self, instance: Missions, keys: Tensor) -> State:
        (tasks, vehicles), plan = instance.size, plans.empty(instance, tf.shape(keys))
        round_trip = tf.add(*direct_ways(instance.legs, vehicles))[:, None]
        direct = single(plan.length[..., tasks:])
        detour = tf.nn.relu(round_trip - direct[..., None])
        return State(tf.zeros_like(keys, tf.int32), plan, direct, detour)

    def observe(self, instance: Missions, state: State) -> View:
        task, plan = _task(instance, state), state.plan
        offers = plans.offers(instance, plan, _for_all(instance, task))
        slot, exists = _cheapest(instance, plan, offers)
        legs = Candidates.of(instance, plan, offers, slot, exists, state.lengths)
        nearer = tf.minimum(state.detour[:, :, :, None], _detours(instance, task, plan, slot))
        return features.observe(instance, task, legs, state.detour, nearer)

    def step(
        self, instance: Missions, state: State, action: Tensor, keys: Tensor
    ) -> tuple[State, Transition]:
        task, plan, vehicles = _task(instance, state), state.plan, instance.size[1]
        count = tf.reduce_sum(tf.cast(instance.is_task, tf.int32), axis=1, keepdims=True)
        valid, inserted = state.time < count, _for_all(instance, task)
        offers = plans.offers(instance, plan, inserted)
        flat = tf.concat([tf.shape(state.time), [vehicles * CHOICES]], axis=0)
        slot = at(tf.reshape(_cheapest(instance, plan, offers)[0], flat), action[..., None])
        offers = offers._replace(fits=offers.fits & valid[..., None])
        is_vehicle = (tf.range(vehicles) == at(plan.owner, slot)) & at(offers.fits, slot)
        nearer = tf.minimum(state.detour, _detours(instance, task, plan, slot))
        state = State(
            time=state.time + 1,
            plan=plans.insert(instance, plan, inserted, offers, slot),
            lengths=state.lengths + tf.where(is_vehicle, single(at(offers.extra, slot)), 0.0),
            detour=tf.where(is_vehicle[..., None], nearer, state.detour),
        )
        is_last = state.time == count
        reward = tf.where(is_last, -_penalised_cost(instance, state.plan), 0.0)
        return state, Transition(action, reward, valid, is_last, tf.zeros_like(valid))


def _penalised_cost(instance: Missions, plan: Plan) -> Tensor:
    score = Score.of(instance, plan)
    penalty = tf.where(instance.by_distance[:, 0], UNSERVED_DISTANCE, UNSERVED_TIME)
    penalty += single(instance.vehicle_cost[:, 0])
    return single(score.cost(instance)) + penalty * single(score.unserved)


def _task(instance: Missions, state: State) -> Tensor:
    return tf.minimum(state.time[0, 0], instance.size[0] - 1)


def _for_all(instance: Missions, task: Tensor) -> Task:
    return Task.of(instance, tf.fill([tf.shape(instance.radius)[0], 1, 1], task))


def _cheapest(instance: Missions, plan: Plan, offers: Offers) -> tuple[Tensor, Tensor]:
    """Returns each vehicle's cheapest slots, and which of them exist; `[B, R, M, CHOICES]`."""
    # With time windows, a short detour may still mean a long wait.
    cost = single(offers.extra + 0.5 * (offers.finish - plan.finish))
    owner = tf.where(offers.fits, plan.owner, plans.NOBODY)
    is_own = owner[:, :, None] == tf.range(instance.size[1])[:, None]
    cost, slots, exists = tf.where(is_own, cost[:, :, None], _NEVER), [], []
    index = tf.range(sum(instance.size))
    for _ in range(CHOICES):
        least = tf.reduce_min(cost, axis=-1, keepdims=True)
        # Rounding must not break ties, or a rotated map would get different routes.
        slot = tf.reduce_max(tf.where(cost <= least + 1e-6, index, 0), axis=-1, keepdims=True)
        cost = tf.where(index == slot, _NEVER, cost)
        slots.append(slot)
        exists.append(least < _NEVER)
    return tf.concat(slots, axis=-1), tf.concat(exists, axis=-1)


def _detours(instance: Missions, task: Tensor, plan: Plan, slot: Tensor) -> Tensor:
    """Returns the shortest detour to each task from the two legs that each insertion creates."""
    tasks = instance.size[0]
    from_slot = plans.of(instance.legs, slot)
    to_following = plans.of(instance.legs_back, at(plan.following, slot))
    spread = (slice(None), *[None] * (slot.shape.rank - 1), slice(tasks))
    to_task = tf.gather(instance.legs_back, task, axis=1)[spread]
    from_task = tf.gather(instance.legs, task, axis=1)[spread]
    before = from_slot[..., :tasks] + to_task - tf.gather(from_slot, [task], axis=-1)
    after = from_task + to_following[..., :tasks] - tf.gather(to_following, [task], axis=-1)
    return tf.nn.relu(tf.minimum(before, after))
