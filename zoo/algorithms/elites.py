"""Elite replay: the best episode so far on an instance is played again beside fresh ones."""

import dataclasses
from collections.abc import Mapping

import gin
import numpy as np
import tensorflow as tf

from zoo.core import loops, noise, rollout
from zoo.core.learning import Draw, Source, TrainingData
from zoo.core.policy import Policy
from zoo.core.rollout import Trajectory
from zoo.core.types import Nest, Tensor
from zoo.errors import require, require_counts


@gin.register(module="zoo")
class EliteReplay(Source):
    """As `Rollouts`, but batches come back, and each instance's first rollout is then its elite.

    Episodes compete only on the same instance, so easy instances do not crowd out hard ones. An
    elite is played through the simulator again, so its rewards are fresh. It keeps the
    probabilities that it was sampled with, for `PPO` or `Reinforce.importance_weights`.

    Args:
        model: Its actions must be single tensors.
        data: Gives the instances.
        batch_size: Instances a step.
        rollouts: Episodes on each.
        batches: How many take turns.
        visits: How often each is played before a new one takes its place.
    """

    def __init__(
        self,
        model: Policy,
        data: TrainingData,
        batch_size: int = 32,
        rollouts: int = 8,
        batches: int = 8,
        visits: int = 4,
    ):
        require_counts("EliteReplay", rollouts=rollouts, batches=batches, visits=visits)
        require(rollouts > 1, "EliteReplay.rollouts must be at least 2, since one is the elite.")
        require(
            tf.distribute.get_strategy().num_replicas_in_sync == 1,
            "EliteReplay keeps its elites in one process, so it cannot be distributed.",
        )
        self.policy, self.data, self.simulator = model, data, data.simulator()
        self.batch_size, self.rollouts = batch_size, rollouts
        self.batches, self.visits = batches, visits
        self._elites: dict[str, np.ndarray] = {}
        self._compiled_play = tf.function(self._play, autograph=False, reduce_retracing=True)

    def fetch(self, draw: Draw) -> Trajectory:
        *run, step = draw.stream
        slot, visit = step % self.batches, step // self.batches % self.visits
        first_draw = dataclasses.replace(draw, stream=(*run, step - visit * self.batches))
        names = f"action_{slot}", f"log_prob_{slot}"
        elite = [self._elites[name] for name in names] if visit else None
        played, best = self._compiled_play(self.data.sample(first_draw), draw.row_keys(), elite)
        self._elites |= {name: x.numpy() for name, x in zip(names, best, strict=True)}
        trajectory: Trajectory = played
        return trajectory

    def get_state(self) -> dict[str, np.ndarray]:
        return dict(self._elites)

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._elites = dict(state)

    def _play(self, instance: Nest, keys: Tensor, elite: Nest) -> tuple[Trajectory, Nest]:
        """The batch, and the actions and log-probabilities of its best episodes."""
        keys = noise.split(keys, self.rollouts)
        played = rollout.play_sampled(self.policy, self.simulator, instance, keys)
        if elite is not None:
            actions, log_prob = elite
            again = rollout.follow(self.policy, self.simulator, instance, keys[:, :1], actions)
            joined = tf.nest.map_structure(
                lambda old, new: tf.concat([old, new[:, 1:]], axis=1),
                again._replace(log_prob=log_prob)[1:],
                played[1:],
            )
            played = Trajectory(instance, *joined)
        returns = tf.reduce_sum(played.reward, axis=list(range(2, played.reward.shape.rank)))
        best = tf.argmax(returns, axis=1)[:, None]
        return played, loops.gather_rollouts((played.action, played.log_prob), best)
