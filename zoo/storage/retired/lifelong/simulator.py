"""Streams of goals as a simulator. An action is a robot's preferences for the five moves."""

import dataclasses
from typing import NamedTuple

import gin
import numpy as np
import tensorflow as tf

from zoo.core.policy import ILLEGAL_LOGIT
from zoo.core.rollout import Trajectory
from zoo.core.simulator import Simulator, Transition
from zoo.core.types import Tensor
from zoo.errors import require_counts
from zoo.problems.pathfinding.fleet.guidance import WAIT_COST
from zoo.problems.pathfinding.learning.tensors import Surroundings
from zoo.storage.retired.lifelong import features, shield
from zoo.storage.retired.lifelong.fleet import (
    Fleet,
    PibtState,
    Sensed,
    arrive,
    flat_index,
    of_robots,
    pick,
)
from zoo.storage.retired.lifelong.signature import OFFSETS


class Worlds(NamedTuple):
    """A batch of streams on same-shaped maps, with C cells, A robots and G different goals each."""

    free: Tensor
    costs: Tensor
    """The guidance, `[B, C, 5]`."""
    goals: Tensor
    tables: Tensor
    """The cost-to-go for each goal, `[B, G, C]`."""
    tasks: Tensor
    """Indices into `goals`, which are dealt out to the robots in turn."""
    starts: Tensor
    reached: Tensor


class Shift(NamedTuple):
    """The simulator's state."""

    fleet: Fleet
    reached: Tensor
    """The number of goals that each robot has reached, `[B, R, A]`."""


@gin.configurable(module="zoo.pathfinding")
@dataclasses.dataclass(frozen=True)
class StreamSimulator(Simulator):
    """A robot's reward is its progress: the fall in its cost-to-go, less the cost of a wait.

    Attributes:
        steps: After which a training episode is cut.
        expert_steps: The length of a demonstration, which `LifelongData` sets.
        toll_share: How much of what a move costs beyond a wait is charged too.
        shielded: Without the shield, each robot makes the move that an expert's label marks with 0.
    """

    steps: int = 32
    expert_steps: int = 16
    toll_share: float = 0.25
    shielded: bool = True

    def __post_init__(self) -> None:
        require_counts("StreamSimulator", steps=self.steps)

    def for_expert(self) -> "StreamSimulator":
        return dataclasses.replace(self, steps=self.expert_steps, shielded=False)

    def horizon(self, instance: Worlds) -> Tensor:
        return self.steps

    def reset(self, instance: Worlds, keys: Tensor) -> Shift:
        cell, reached = (
            tf.repeat(x[:, None], tf.shape(keys)[1], axis=1)
            for x in (instance.starts, instance.reached)
        )
        fresh = PibtState(*[0 * cell] * len(PibtState._fields))
        return _sense(instance, fresh, cell, reached, keys)

    def observe(self, instance: Worlds, state: Shift) -> features.View:
        return features.observe(state.fleet, tf.shape(instance.costs)[1])

    def step(
        self, instance: Worlds, state: Shift, action: Tensor, keys: Tensor
    ) -> tuple[Shift, Transition]:
        fleet, is_busy = state.fleet, ~state.fleet.is_resting
        if self.shielded:
            move = shield.safe_moves(fleet, action, tf.shape(instance.costs)[1])
        else:
            move = tf.argmin(tf.abs(action), axis=-1, output_type=tf.int32)
        cell = pick(fleet.cells, move)
        reached = state.reached + tf.cast(cell + 1 == fleet.robots.goal, tf.int32)
        progress = tf.cast(fleet.to_go[..., 0] - pick(fleet.to_go, move), tf.float32) / WAIT_COST
        toll = tf.cast(pick(fleet.costs, move), tf.float32) / WAIT_COST - 1
        reward = tf.where(is_busy, progress - 1 - self.toll_share * toll, 0.0)
        never = tf.zeros_like(is_busy)
        following = _sense(instance, fleet.robots, cell, reached, keys)
        return following, Transition(move, reward, is_busy, never, never)

    def consulted(self, action: Tensor, transition: Transition) -> Tensor:
        """The shield never read the choices below the one that it granted."""
        granted = pick(action, transition.executed)[..., None]
        return tf.where(action >= granted, action, ILLEGAL_LOGIT)


def _sense(worlds: Worlds, before: PibtState, cell: Tensor, reached: Tensor, keys: Tensor) -> Shift:
    def look_up(table: Tensor, index: Tensor, *row: int) -> Tensor:
        size = tf.size(table) // tf.shape(table)[0] // int(np.prod(row))
        return tf.gather(tf.reshape(table, [-1, *row]), flat_index(index, size, axes=1))

    _, height, width = tf.unstack(tf.shape(worlds.free))
    around, robots = Surroundings.of(cell, OFFSETS, height, width), tf.shape(cell)[-1]
    task = look_up(worlds.tasks, (reached * robots + tf.range(robots)) % tf.shape(worlds.tasks)[1])
    to_go = look_up(worlds.tables, task[..., None] * height * width + around.cells)
    goal, costs = look_up(worlds.goals, task), look_up(worlds.costs, cell, 5)
    return Shift(arrive(before, Sensed(around, goal, to_go, costs), height * width, keys), reached)


@gin.register(module="zoo.pathfinding")
def with_neighbours(
    batch: Trajectory, advantage: Tensor, shares: tuple[float, float, float] = (1.0, 1.0, 0.8)
) -> Tensor:
    """Adds the advantages of the robots in view to each robot's own, for use as `PPO.baseline`.

    Without that, no robot would gain by keeping out of another's way.

    Args:
        batch: Rollouts of `StreamSimulator`.
        advantage: Each robot's own, `[B, R, T, A]`.
        shares: The weight of a robot that is one, two or three steps away.
    """
    own = tf.where(batch.valid, advantage, 0.0)
    own -= tf.reduce_mean(own, axis=[1, 3], keepdims=True)
    weights = np.array(shares, np.float32)[np.abs(OFFSETS[1:]).sum(axis=1) - 1]
    return own + tf.reduce_sum(weights * of_robots(own, batch.observation.near, axes=3), axis=-1)
