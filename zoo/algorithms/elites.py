"""Elite replay: training on the best episode so far of each instance, alongside new samples."""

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
    """A source that revisits instances, and replays the best episode found on each (its elite).

    It cycles through a pool of batches. From an instance's second visit on, the first rollout is
    its elite and the others are sampled. Episodes are compared only within an instance, so easy
    instances do not crowd out hard ones.

    An elite's actions go through the simulator again, so its rewards are recomputed. It keeps the
    log-probabilities from when it was sampled, so that `PPO` or `Reinforce.importance_weights` can
    correct for it being off-policy.

    Args:
        model: The policy. Its action must be a single tensor, not a nest.
        data: Supplies the instances and the simulator.
        batch_size: The number of instances per training step.
        rollouts: The number of episodes per instance, including the elite.
        batches: The number of batches in the pool.
        visits: How many times a batch is played before a new one replaces it.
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
        """Returns the batch, and the actions and log-probabilities of its best episodes."""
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
