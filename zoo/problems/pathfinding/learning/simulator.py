"""Robots on a grid. An action is a robot's preferences for the five moves."""

import dataclasses

import gin
import tensorflow as tf

from zoo.core.simulator import Simulator, Transition
from zoo.core.types import Tensor
from zoo.errors import require, require_counts
from zoo.problems.pathfinding.learning import features, shield
from zoo.problems.pathfinding.learning.floor import Floor
from zoo.problems.pathfinding.learning.tensors import RobotState, Scenes

MOST_STEPS = 256
"""Of a training episode."""
_REWARD_PER_STEP, _MOST_FORFEITED = 0.1, 30.0


@gin.configurable(module="zoo.pathfinding")
@dataclasses.dataclass(frozen=True)
class GridSimulator(Simulator):
    """A robot's own rewards add up to a tenth of its delay against its shortest way, negated.

    Attributes:
        steps: After which a training episode is cut.
        sharing: The share of a robot's loss that each robot beside it bears too; half of that at
            two steps' distance.
        shielded: Without the shield, each robot makes its first choice, as an expert's plan may.
    """

    steps: int = 32
    sharing: float = 0.5
    shielded: bool = True

    def __post_init__(self) -> None:
        require_counts("GridSimulator", steps=self.steps)
        require(self.steps <= MOST_STEPS, f"GridSimulator.steps must be at most {MOST_STEPS}.")

    def for_expert(self) -> "GridSimulator":
        return dataclasses.replace(self, shielded=False)

    def horizon(self, instance: Scenes) -> Tensor:
        return self.steps

    def reset(self, instance: Scenes, keys: Tensor) -> RobotState:
        rollouts = tf.shape(keys)[1]
        return RobotState(*(tf.repeat(x[:, None], rollouts, axis=1) for x in instance.robots))

    def observe(self, instance: Scenes, state: RobotState) -> features.View:
        return features.observe(Floor(instance, state))

    def step(
        self, instance: Scenes, state: RobotState, action: Tensor, keys: Tensor
    ) -> tuple[RobotState, Transition]:
        floor = Floor(instance, state)
        was_running = ~are_all_home(instance, state)[..., None] | tf.zeros_like(state.cell, tf.bool)
        preferences = tf.reshape(
            tf.where(was_running[..., None], action, tf.one_hot(0, 5)), [-1, 5]
        )
        moved = self.move(floor, preferences, keys)

        distance, old = floor.distances(moved.cell)[:, 0], floor.robots
        delay = tf.where(floor.is_at_goal & (distance == 0), 0.0, 1 + distance)
        delay += tf.where(distance > 0, tf.minimum(old.rested, _MOST_FORFEITED), 0.0)
        delay -= floor.distances(floor.here)[:, 0]
        # Neighbours bear it too, or no robot would gain by keeping out of another's way.
        by_place, near = floor.mark(floor.here, delay), floor.moves(floor.options[:, 1:])
        is_other = near != floor.here[:, None, None]
        shares = tf.where(floor.legal[:, 1:, None] & is_other, [1, 0.5, 0.5, 0.5, 0.5], 0.0)
        shares = tf.where((near == near[..., :1]) & (tf.range(5) > 0), 0.0, shares)
        nearby = tf.reduce_sum(shares * tf.gather(by_place, floor.place(near)), axis=[1, 2])
        reward = floor.unflatten(-_REWARD_PER_STEP * (delay + self.sharing * nearby))

        state = RobotState(*map(floor.unflatten, moved))
        terminated = are_all_home(instance, state)[..., None] | ~was_running
        # The state has no clock, so it is the rollout that marks an episode as cut at the horizon.
        return state, Transition(
            state.last_move, reward, was_running, terminated, tf.zeros_like(terminated)
        )

    def move(self, floor: Floor, preferences: Tensor, keys: Tensor) -> RobotState:
        """One joint step, `[N]`. `keys` is `[B, R]`."""
        if self.shielded:
            cell = shield.safe_cells(floor, preferences, keys)
        else:
            cell = tf.gather(floor.options, tf.argmax(preferences, axis=1), batch_dims=1)
        old, (distance, tolled) = floor.robots, tf.unstack(floor.distances(cell), axis=1)
        is_home = distance == 0
        # A detour round others' goals is no stall.
        stalled = old.stalled + tf.cast(tolled >= floor.distances(floor.here)[:, 1], tf.float32)
        return RobotState(
            cell=cell,
            last_move=tf.argmax(floor.options == cell[:, None], axis=1, output_type=tf.int32),
            priority=tf.where(is_home, old.priority % 1, old.priority + 1),
            rested=tf.where(is_home & floor.is_at_goal, old.rested + 1, 0.0),
            nearest=tf.minimum(old.nearest, distance),
            stalled=tf.where(is_home | (distance < old.nearest), 0.0, stalled),
        )


def are_all_home(scenes: Scenes, state: RobotState) -> Tensor:
    """`[B, R]`."""
    return tf.reduce_all(state.cell == scenes.goals[:, None], axis=-1)
