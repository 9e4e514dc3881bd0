"""Runs the policy for inference, with little noise, until all robots are at their goals."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core import loops, noise
from zoo.core.policy import Policy
from zoo.core.types import Nest, Tensor
from zoo.errors import require
from zoo.problems.pathfinding.instances import Scenario
from zoo.problems.pathfinding.learning import features
from zoo.problems.pathfinding.learning.floor import Floor
from zoo.problems.pathfinding.learning.simulator import GridSimulator, are_all_home
from zoo.problems.pathfinding.learning.tensors import SCENES_SPEC, RobotState, Scenes, stack
from zoo.problems.pathfinding.solution import OUT_OF_STEPS, OUT_OF_TIME, Plan

_SIMULATOR = GridSimulator()
# With no noise at all, robots could repeat a cycle forever, so sample at a low temperature.
_TEMPERATURE = 0.2
_ROBOT_STEPS_PER_ROUND = 400


class Episode(NamedTuple):
    """One rollout of each scene, after `time` steps."""

    time: Tensor
    robots: RobotState
    memory: Nest


def at_start(policy: Policy, scenes: Scenes) -> Episode:
    keys = tf.zeros([tf.shape(scenes.goals)[0], 1], tf.uint64)
    memory = policy.first_memory(policy.encode(scenes), keys)
    return Episode(tf.constant(0), _SIMULATOR.reset(scenes, keys), memory)


class Memory:
    """Converts a policy's recurrent state, of any structure, to one row a robot and back."""

    def __init__(self, policy: Policy, example: Scenes):
        self._structure = at_start(policy, example).memory
        self._parts = tf.nest.flatten(self._structure)
        require(
            all(part.shape[2:3] == example.goals.shape[1:] for part in self._parts),
            "Each part of a path finding policy's memory must have the axes [B, R, robots, ...].",
        )
        self._sizes = [part.shape[3:].num_elements() for part in self._parts]
        self.size = sum(self._sizes)

    def to_rows(self, memory: Nest, robots: Tensor) -> Tensor:
        pairs = zip(tf.nest.flatten(memory), self._sizes, strict=True)
        columns = [tf.reshape(tf.cast(part, tf.float32), [robots, size]) for part, size in pairs]
        return tf.concat([tf.zeros([robots, 0]), *columns], axis=1)

    def from_rows(self, rows: Tensor) -> Nest:
        columns = tf.split(rows, self._sizes, axis=1) if self._sizes else []
        parts = [
            tf.cast(tf.reshape(values, [1, 1, -1, *part.shape[3:]]), part.dtype)
            for values, part in zip(columns, self._parts, strict=True)
        ]
        return tf.nest.pack_sequence_as(self._structure, parts)


def take_step(policy: Policy, scenes: Scenes, episode: Episode, seed: Tensor) -> Episode:
    floor = Floor(scenes, episode.robots)
    decision, memory = policy.step(policy.encode(scenes), features.observe(floor), episode.memory)
    key = noise.fold(tf.cast(seed, tf.uint64), episode.time)
    own_keys, shield_keys = (
        noise.split(noise.fold(key, n), floor.shape[0])[:, None] for n in (0, 1)
    )
    sharpened = decision.distribution.logits_parameter() / _TEMPERATURE
    preferences = tf.reshape(_TEMPERATURE * noise.perturbed(sharpened, own_keys), [-1, 5])
    robots = RobotState(*map(floor.unflatten, _SIMULATOR.move(floor, preferences, shield_keys)))
    following: Episode = loops.shaped_as(episode, Episode(episode.time + 1, robots, memory))
    return following


def play(
    policy: Policy, scenes: Scenes, episode: Episode, seed: Tensor, until: Tensor
) -> tuple[Episode, Tensor]:
    """Steps until all robots are at their goals, or the time reaches `until`.

    Returns the final episode, and the cells of the first scene's robots at each step, `[T, A]`.
    """

    def is_running(episode: Episode, _: tf.TensorArray) -> Tensor:
        return (episode.time < until) & ~tf.reduce_all(are_all_home(scenes, episode.robots))

    def advance(before: Episode, trail: tf.TensorArray) -> Nest:
        after = take_step(policy, scenes, before, seed)
        return after, trail.write(after.time - episode.time, after.robots.cell[0, 0])

    trail = tf.TensorArray(tf.int32, 1, dynamic_size=True).write(0, episode.robots.cell[0, 0])
    last, trail = tf.while_loop(is_running, advance, (episode, trail))
    return last, trail.stack()


def least_costs(scenes: Scenes, episode: Episode) -> Tensor:
    """Returns each scene's sum of costs if every robot now took a shortest path to its goal."""
    floor = Floor(scenes, episode.robots)
    costs = (
        tf.cast(episode.time, tf.float32) - floor.robots.rested + floor.distances(floor.here)[:, 0]
    )
    return tf.reduce_sum(floor.unflatten(costs), axis=[1, 2])


class Player:
    """Runs the policy on one scenario of any size, a few steps at a time so it can be stopped."""

    def __init__(self, policy: Policy):
        self._policy = policy
        self._start = tf.function(
            lambda scenes: at_start(policy, scenes), input_signature=[SCENES_SPEC], autograph=False
        )
        shapes = self._start.get_concrete_function().structured_outputs
        episode = tf.nest.map_structure(tf.TensorSpec.from_tensor, shapes)
        number = tf.TensorSpec([], tf.int32)
        self._play = tf.function(
            self._play_and_cost,
            input_signature=[SCENES_SPEC, episode, number, number],
            autograph=False,
        )

    def __call__(
        self, scenario: Scenario, rounds: Iterable[object], seed: int, to_beat: float = np.inf
    ) -> Plan:
        scenes = tf.nest.map_structure(tf.convert_to_tensor, stack([scenario]))
        episode, steps, limit = self._start(scenes), [scenario.starts[None]], scenario.step_limit
        steps_per_round = 1 + _ROBOT_STEPS_PER_ROUND // len(scenario.starts)
        for _ in rounds:
            until = min(int(episode.time) + steps_per_round, limit)
            episode, cells, cost = self._play(scenes, episode, seed, until)
            steps.append(cells.numpy()[1:])
            if len(cells) == 1 or cost >= to_beat:
                break
        failure = OUT_OF_STEPS if episode.time >= limit else OUT_OF_TIME
        return Plan(np.concatenate(steps).T, failure)

    def _play_and_cost(self, scenes: Scenes, episode: Episode, seed: Tensor, until: Tensor) -> Nest:
        episode, cells = play(self._policy, scenes, episode, seed, until)
        return episode, cells, least_costs(scenes, episode)[0]
