"""Batch sources that work with any problem. Select one in gin with `Stage.source`."""

import dataclasses
import functools

import gin
import keras
import tensorflow as tf

from zoo.core import noise, rollout
from zoo.core.learning import Draw, Source, TrainingData
from zoo.core.policy import Policy
from zoo.core.types import Nest
from zoo.errors import require_counts


@gin.register(module="zoo")
class TableBatches(Source):
    """A source that passes on the rows from `TrainingData.sample`, and needs no simulator.

    Args:
        model: Unused.
        data: Supplies the rows.
        batch_size: The smallest number of rows per training step.
        min_share: The batch size is doubled until it is at least this fraction of `data.rows`, so
            that a fixed number of steps still covers a large table.
    """

    def __init__(
        self,
        model: keras.Model,
        data: TrainingData,
        batch_size: int = 256,
        min_share: float = 0.0,
    ):
        require_counts("TableBatches", batch_size=batch_size)
        while batch_size < min_share * data.rows:
            batch_size *= 2
        self.data, self.batch_size = data, batch_size

    def fetch(self, draw: Draw) -> Nest:
        return self.data.sample(draw)


@gin.register(module="zoo")
class Rollouts(Source):
    """An on-policy source, which samples episodes from the policy in the problem's simulator.

    Args:
        model: The policy.
        data: Supplies the instances and the simulator.
        batch_size: The number of instances per training step.
        rollouts: The number of episodes per instance.
    """

    def __init__(self, model: Policy, data: TrainingData, batch_size: int = 32, rollouts: int = 8):
        require_counts("Rollouts", rollouts=rollouts)
        self.policy, self.data, self.simulator = model, data, data.simulator()
        self.batch_size, self.rollouts = batch_size, rollouts

    def fetch(self, draw: Draw) -> Nest:
        return self.data.sample(draw), draw.row_keys()

    def collect(self, fetched: Nest) -> rollout.Trajectory:
        instance, keys = fetched
        keys = noise.split(keys, self.rollouts)
        return rollout.play_sampled(self.policy, self.simulator, instance, keys)


@gin.register(module="zoo")
class FixedRollouts(Rollouts):
    """An on-policy source that plays the same instances in every step, as `MultiValue` needs."""

    def fetch(self, draw: Draw) -> Nest:
        first_step = dataclasses.replace(draw, stream=(*draw.stream[:-1], 0), progress=0.0)
        return self.data.sample(first_step), draw.row_keys()


@gin.register(module="zoo")
class Demonstrations(Source):
    """A source of expert episodes from `TrainingData.demonstrate`, one per instance."""

    def __init__(self, model: Policy, data: TrainingData, batch_size: int = 64):
        self.policy, self.data, self.simulator = model, data, data.simulator().for_expert()
        self.batch_size = batch_size

    def fetch(self, draw: Draw) -> Nest:
        instance, actions = self.data.demonstrate(draw)
        return instance, draw.row_keys(), actions

    def collect(self, fetched: Nest) -> rollout.Trajectory:
        instance, *per_instance = fetched
        keys, actions = tf.nest.map_structure(lambda x: x[:, None], per_instance)
        return rollout.follow(self.policy, self.simulator, instance, keys, actions)


@gin.register(module="zoo")
class DAgger(Demonstrations):
    """A source of expert episodes from states that the policy reaches (Ross et al., 2011).

    The policy plays a random number of steps, and the expert finishes the episode. Only the
    expert's steps are trained on.

    Args:
        model: The policy. Its memory carries over into the demonstration.
        data: Supplies the instances, and the expert through its `correct` method.
        batch_size: The number of instances per training step.
        max_steps: The most steps that the policy plays before the expert takes over.
        fresh_share: The fraction of batches in which the expert plays the whole episode.
    """

    def __init__(
        self,
        model: Policy,
        data: TrainingData,
        batch_size: int = 8,
        max_steps: int = 32,
        fresh_share: float = 0.3,
    ):
        Demonstrations.__init__(self, model, data, batch_size)
        require_counts("DAgger", max_steps=max_steps)
        self.max_steps, self.fresh_share = max_steps, fresh_share
        play = functools.partial(rollout.roll_in, model, data.simulator())
        self._roll_in = tf.function(play, autograph=False, jit_compile=True)

    def fetch(self, draw: Draw) -> Nest:
        rng, instance, keys = draw.batch_rng(), self.data.sample(draw), draw.row_keys()
        steps = 0 if rng.random() < self.fresh_share else rng.integers(self.max_steps) + 1
        state, memory = self._roll_in(instance, keys[:, None], tf.constant(steps, tf.int32))
        state = tf.nest.map_structure(lambda x: x[:, 0], state)
        instance, actions = self.data.correct(draw, instance, state)
        return (instance, keys, actions), memory

    def collect(self, fetched: Nest) -> rollout.Trajectory:
        demonstration, memory = fetched
        return super().collect(demonstration)._replace(memory=memory)
