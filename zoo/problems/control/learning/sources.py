"""Sources of batches: fresh rollouts for on-policy learners, and replayed steps for `SAC`."""

import dataclasses
import math
from collections.abc import Mapping

import gin
import numpy as np
import tensorflow as tf

from zoo.algorithms.replay import ReplayBuffer, Steps
from zoo.algorithms.sources import Rollouts
from zoo.core.learning import Draw, Source
from zoo.core.rollout import Trajectory
from zoo.core.types import Nest
from zoo.errors import require, require_counts, require_number
from zoo.problems.control.instances import USUAL_COPIES
from zoo.problems.control.learning.base import ControlNetwork
from zoo.problems.control.learning.data import ControlData
from zoo.problems.control.learning.network import SoftActor
from zoo.problems.control.learning.player import Played, Player

# With --total_steps, rollouts are shortened to give this many batches, but not below some steps.
_WANTED_BATCHES, _SHORTEST_ROLLOUT = 100, 8


@gin.register(module="zoo.control")
def play(
    model: ControlNetwork, data: ControlData, batch_size: int = 16, rollouts: int = 2
) -> Source:
    """Builds a source that plays `batch_size` groups of `rollouts` copies of the environment.

    A leave-one-out baseline compares the copies within a group.
    """
    require_counts("play", batch_size=batch_size, rollouts=rollouts)
    require(
        not isinstance(model, SoftActor),
        "This model was trained off-policy, and has no critic. Fine-tune it with control/default.",
    )
    if not data.task or model.memory_size:
        return GymnasiumRollouts(model, data, batch_size, rollouts)
    source = Rollouts(model, data, batch_size, rollouts)
    source.environment_steps = batch_size * rollouts * data.steps
    return source


class GymnasiumRollouts(Source):
    """Rollouts in Gymnasium. With fewer copies than rollouts, each copy plays several in a row."""

    def __init__(self, model: ControlNetwork, data: ControlData, batch_size: int, rollouts: int):
        self.policy, self.data, self.batch_size, self.rollouts = model, data, batch_size, rollouts
        count, self._steps = batch_size * rollouts, data.steps
        if total := data.options.total_steps:
            self._steps = min(
                data.steps, max(total // (count * _WANTED_BATCHES), _SHORTEST_ROLLOUT)
            )
        self._turns, rest = divmod(count, data.options.copies or count)
        require(not rest, f"--copies must divide {count}, which is this recipe's rollouts a batch.")
        _require_copies_for_each_replica(count // self._turns)
        self.environment_steps, self._player = count * self._steps, Player(model, data)

    def fetch(self, draw: Draw) -> Played:
        numbers = [row * self.rollouts + n for row in draw.rows for n in range(self.rollouts)]
        rngs = [rng for row in draw.row_rngs() for rng in row.spawn(self.rollouts)]
        playing = dict(list(zip(numbers, rngs, strict=True))[:: self._turns])
        played = self._player.play(playing, self._turns * self._steps)
        shape = len(draw.rows), self.rollouts, self._steps
        return tf.nest.map_structure(lambda x: x.reshape(*shape, *x.shape[2:]), played)

    def collect(self, fetched: Played) -> Trajectory:
        ended, memory = fetched.terminated | fetched.truncated, fetched.memory[:, :, 0]
        scores = self.policy.score(ended, fetched.observation, fetched.action, memory)
        # A truncated episode bootstraps from its final observation, not from the next reset.
        following, _ = self.policy.step((), fetched.next_observation, fetched.next_memory)
        is_last = tf.range(self._steps) == self._steps - 1
        return Trajectory(
            instance=ended,
            memory=memory,
            observation=fetched.observation,
            action=fetched.action,
            log_prob=scores.log_prob,
            value=scores.value,
            next_value=following.value,
            executed=fetched.executed,
            reward=tf.cast(fetched.reward / self.data.reward_scale, tf.float32),
            valid=tf.ones_like(ended),
            terminated=fetched.terminated,
            truncated=(fetched.truncated | is_last) & ~fetched.terminated,
        )

    def get_state(self) -> dict[str, np.ndarray]:
        return self._player.get_state()

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._player.set_state(state)

    def close(self) -> None:
        self._player.close()


@gin.register(module="zoo.control")
class Replay(Source):
    """Plays a few steps in each copy of the environment, and then draws from all steps so far.

    Args:
        model: The policy.
        data: Names the environment.
        steps: The number of steps to play for each batch, over all copies.
        batch_size: The number of stored steps in a batch.
        length: How many of those follow one another.
        recency: With 0, all stored steps are equally likely. With 1, the newest are twice as likely
            as the average, and the oldest are hardly drawn.
        max_hold: The most steps for which the noise in an action of choices stays the same.
        megabytes: The most memory for stored steps. Beyond that, the oldest are forgotten.
    """

    def __init__(
        self,
        model: ControlNetwork,
        data: ControlData,
        steps: int = 64,
        batch_size: int = 4096,
        length: int = 8,
        recency: float = 1.0,
        max_hold: int = 64,
        megabytes: int = 500,
    ):
        require_counts("Replay", steps=steps, length=length, max_hold=max_hold, megabytes=megabytes)
        require_number("Replay.recency", recency)
        require(
            not model.memory_size,
            "This model has a memory, which SAC cannot train. Fine-tune it with control/recurrent.",
        )
        self._copies = data.options.copies or USUAL_COPIES
        replicas = _require_copies_for_each_replica(self._copies)
        require(
            batch_size % (length * replicas) == 0,
            f"Replay.batch_size must be a multiple of Replay.length times {replicas} replicas.",
        )
        self._steps = math.ceil(steps / self._copies)
        self.batch_size, self.environment_steps = batch_size, self._steps * self._copies
        self._length, self._recency = length, recency
        # Lasting noise in a torque topples a robot, which then learns to move on its back.
        self._max_hold = 1 if model.real_count else max_hold
        self._bytes_each = megabytes * 10**6 // self._copies
        self._player = Player(model, data, jit_compile=True)
        self._buffers: dict[int, ReplayBuffer] = {}
        self._saved: dict[str, np.ndarray] = {}

    def fetch(self, draw: Draw) -> Nest:
        """Returns sequences that hold a step for each of `draw.rows`, and a key for each."""
        numbers = range(draw.rows.start, self._copies, draw.rows.step)
        rngs = dict(zip(numbers, dataclasses.replace(draw, rows=numbers).row_rngs(), strict=True))
        played = self._player.play(rngs, self._steps, self._max_hold)
        steps = Steps(
            played.observation,
            played.encoded_action,
            played.reward.astype(np.float32),
            played.next_observation,
            played.terminated,
            played.terminated | played.truncated,
        )
        count = len(draw.rows) // self._length
        each, drawn = math.ceil(count / len(numbers)), []
        for place, (number, rng) in enumerate(rngs.items()):
            buffer = self._buffer(number)
            buffer.add(Steps(*(field[place] for field in steps)))
            sequences = buffer.sample(rng, each, self._length, self._recency)
            drawn.append((sequences, rng.integers(2**63, size=each, dtype=np.uint64)))
        # The copies take turns, so that the batch is the same for any number of replicas.
        return tf.nest.map_structure(
            lambda *x: np.stack(x, axis=1).reshape(-1, *x[0].shape[1:])[:count], *drawn
        )

    def get_state(self) -> dict[str, np.ndarray]:
        stored = {
            f"replay_{number}/{name}": values
            for number, buffer in self._buffers.items()
            for name, values in buffer.get_state().items()
        }
        return self._player.get_state() | (stored or self._saved)

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._buffers, self._saved = {}, {k: state[k] for k in state if k.startswith("replay_")}
        self._player.set_state({k: state[k] for k in state.keys() - self._saved.keys()})

    def close(self) -> None:
        self._player.close()

    def _buffer(self, number: int) -> ReplayBuffer:
        if number not in self._buffers:
            self._buffers[number], prefix = ReplayBuffer(self._bytes_each), f"replay_{number}/"
            if keys := [key for key in self._saved if key.startswith(prefix)]:
                own = {key.removeprefix(prefix): self._saved.pop(key) for key in keys}
                self._buffers[number].set_state(own)
        return self._buffers[number]


def _require_copies_for_each_replica(copies: int) -> int:
    replicas = tf.distribute.get_strategy().num_replicas_in_sync
    require(copies % replicas == 0, f"--copies must be a multiple of the replicas ({replicas}).")
    return int(replicas)
