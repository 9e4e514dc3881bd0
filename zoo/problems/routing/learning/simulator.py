"""The batched simulator, which inserts tasks in a fixed order, each into a leg of some route.

A slot is a task or a start, and identifies the leg that leaves it. An action picks one of a
vehicle's `CHOICES` cheapest slots. Any insertion gives valid routes, so every rollout is feasible.
"""

from typing import NamedTuple

import tensorflow as tf

from zoo.core.simulator import Simulator, Transition
from zoo.core.types import Tensor
from zoo.problems.routing.learning import features
from zoo.problems.routing.learning.features import CHOICES, Candidates, View
from zoo.problems.routing.learning.tensors import Missions

_NEVER = 1e30


class State(NamedTuple):
    time: Tensor
    """The task to insert, which is the same for all rollouts."""
    following: Tensor
    """The node each slot's leg leads to; `[B, R, N + M]`, like `length`, `owner` and `rank`."""
    length: Tensor
    owner: Tensor
    """The vehicle that each slot belongs to, or -1 for a task that is not inserted yet."""
    rank: Tensor
    """Each slot's position in its route: 0 for the start, 1 for the first task."""
    duration: Tensor
    """The travel time of each vehicle's route; `[B, R, M]`."""
    detour: Tensor
    """The shortest detour to each task from any leg the vehicle has had so far; `[B, R, M, N]`."""


class RoutingSimulator(Simulator):
    """The only reward is at the last step: minus the longest route's time, in `Missions.unit`."""

    def horizon(self, instance: Missions) -> Tensor:
        return instance.size[0]

    def reset(self, instance: Missions, keys: Tensor) -> State:
        (tasks, vehicles), vehicle = instance.size, tf.range(instance.size[1])
        starts, ends = slice(tasks, tasks + vehicles), slice(tasks + vehicles, None)
        # An unused vehicle still has to get from its start to its end.
        direct = tf.linalg.diag_part(instance.legs[:, starts, ends])
        round_trip = instance.legs[:, starts, :tasks] + instance.legs_back[:, ends, :tasks]

        def for_rollouts(x: Tensor) -> Tensor:
            return tf.broadcast_to(x[:, None], tf.concat([tf.shape(keys), tf.shape(x)[1:]], 0))

        def by_slot(of_tasks: int, of_starts: Tensor) -> Tensor:
            values = tf.pad(of_starts, [[tasks, 0]], constant_values=of_tasks)
            return for_rollouts(values[None])

        return State(
            time=tf.zeros_like(keys, tf.int32),
            following=by_slot(0, tasks + vehicles + vehicle),
            length=for_rollouts(tf.pad(direct, [[0, 0], [tasks, 0]])),
            owner=by_slot(-1, vehicle),
            rank=by_slot(0, 0 * vehicle),
            duration=for_rollouts(direct / instance.speed),
            detour=for_rollouts(tf.nn.relu(round_trip - direct[..., None])),
        )

    def observe(self, instance: Missions, state: State) -> View:
        task, (tasks, vehicles) = _task(instance, state), instance.size
        into, onward, extra = _splits(instance, state)
        slot, exists = _cheapest(instance, state, extra)
        following = _at(state.following, slot)
        is_used = state.following[..., tasks:] < tasks
        # Among identical unused vehicles, only the first is a legal choice.
        is_spare = tf.reduce_any(instance.earlier_twins[:, None] & ~is_used[:, :, None], axis=-1)
        is_offered = instance.is_vehicle[:, None] & (is_used | ~is_spare)
        candidates = Candidates(
            legal=exists & is_offered[..., None],
            into=_at(into, slot),
            onward=_at(onward, slot),
            extra=_at(extra, slot),
            is_first=slot >= tasks,
            is_last=following >= tasks + vehicles,
            detour=tf.minimum(
                state.detour[:, :, :, None], _detours(instance, task, slot, following)
            ),
        )
        return features.observe(instance, task, state.duration, state.detour, is_used, candidates)

    def step(
        self, instance: Missions, state: State, action: Tensor, keys: Tensor
    ) -> tuple[State, Transition]:
        task, (tasks, vehicles) = _task(instance, state), instance.size
        count = tf.reduce_sum(tf.cast(instance.is_task, tf.int32), axis=1, keepdims=True)
        valid = state.time < count
        into, onward, extra = _splits(instance, state)
        offered = tf.reshape(_cheapest(instance, state, extra)[0], _flat(state, vehicles * CHOICES))
        slot, vehicle = _at(offered, action[..., None]), action[..., None] // CHOICES
        following, rank = _at(state.following, slot), _at(state.rank, slot)

        def where_valid(condition: Tensor) -> Tensor:
            return condition & valid[..., None]

        is_slot = where_valid(tf.range(tasks + vehicles) == slot)
        is_task = where_valid(tf.range(tasks + vehicles) == task)
        is_vehicle = where_valid(tf.range(vehicles) == vehicle)
        moves_back = where_valid((state.owner == vehicle) & (state.rank > rank))
        added = _at(extra, slot) / instance.speed[:, None]
        nearer = tf.minimum(state.detour, _detours(instance, task, slot, following))
        state = State(
            time=state.time + 1,
            following=tf.where(is_slot, task, tf.where(is_task, following, state.following)),
            length=tf.where(is_slot, into, tf.where(is_task, _at(onward, slot), state.length)),
            owner=tf.where(is_task, vehicle, state.owner),
            rank=tf.where(is_task, rank + 1, state.rank + tf.cast(moves_back, tf.int32)),
            duration=state.duration + tf.where(is_vehicle, added, 0.0),
            detour=tf.where(is_vehicle[..., None], nearer, state.detour),
        )
        is_last = state.time == count
        reward = tf.where(is_last, -tf.reduce_max(state.duration, axis=-1), 0.0)
        return state, Transition(action, reward, valid, is_last, tf.zeros_like(valid))


def _task(instance: Missions, state: State) -> Tensor:
    return tf.minimum(state.time[0, 0], instance.size[0] - 1)


def _splits(instance: Missions, state: State) -> tuple[Tensor, Tensor, Tensor]:
    """Returns, for each slot, the distances to and from the task, and the length it would add."""
    task, slots = _task(instance, state), sum(instance.size)
    onward = tf.gather(tf.gather(instance.legs, task, axis=1), state.following, batch_dims=1)
    into = tf.gather(instance.legs_back, task, axis=1)[:, None, :slots] + tf.zeros_like(onward)
    return into, onward, into + onward - state.length


def _cheapest(instance: Missions, state: State, extra: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each vehicle's cheapest slots, and which of them exist; `[B, R, M, CHOICES]`."""
    is_own = state.owner[:, :, None] == tf.range(instance.size[1])[:, None]
    cost, slots, exists = tf.where(is_own, extra[:, :, None], _NEVER), [], []
    index = tf.range(sum(instance.size))
    for _ in range(CHOICES):
        least = tf.reduce_min(cost, axis=-1, keepdims=True)
        # Rounding must not break ties, or a rotated map would get different routes.
        slot = tf.reduce_max(tf.where(cost <= least + 1e-6, index, 0), axis=-1, keepdims=True)
        cost = tf.where(index == slot, _NEVER, cost)
        slots.append(slot)
        exists.append(least < _NEVER)
    return tf.concat(slots, axis=-1), tf.concat(exists, axis=-1)


def _detours(instance: Missions, task: Tensor, slot: Tensor, following: Tensor) -> Tensor:
    """Returns the shortest detour to each task from the two legs that each insertion creates."""
    tasks = instance.size[0]
    from_slot = tf.gather(instance.legs, slot, batch_dims=1)
    to_following = tf.gather(instance.legs_back, following, batch_dims=1)
    spread = (slice(None), *[None] * (slot.shape.rank - 1), slice(tasks))
    to_task = tf.gather(instance.legs_back, task, axis=1)[spread]
    from_task = tf.gather(instance.legs, task, axis=1)[spread]
    before = from_slot[..., :tasks] + to_task - tf.gather(from_slot, [task], axis=-1)
    after = from_task + to_following[..., :tasks] - tf.gather(to_following, [task], axis=-1)
    return tf.nn.relu(tf.minimum(before, after))


def _at(by_slot: Tensor, slot: Tensor) -> Tensor:
    return tf.gather(by_slot, slot, batch_dims=2)


def _flat(state: State, size: Tensor) -> Tensor:
    return tf.concat([tf.shape(state.time), [size]], axis=0)
