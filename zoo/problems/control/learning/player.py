"""Playing copies of an environment with the policy that is being trained."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.core.types import Nest, Tensor
from zoo.problems.control.environments.copies import Copies, Template
from zoo.problems.control.instances import SEEDS
from zoo.problems.control.learning.base import ControlNetwork
from zoo.problems.control.learning.data import ControlData


class Played(NamedTuple):
    """Consecutive steps of each copy, `[copies, T, ...]`."""

    observation: np.ndarray
    memory: np.ndarray
    action: Nest
    encoded_action: np.ndarray
    executed: np.ndarray
    """The row that the environment was sent."""
    next_observation: np.ndarray
    next_memory: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


@dataclasses.dataclass
class _Episode:
    """An episode in progress. Its seed and actions are enough to play it again."""

    seed: int
    memory: np.ndarray
    actions: list[np.ndarray] = dataclasses.field(default_factory=list)
    total: float = 0.0
    key: int = 0
    hold: int = 0
    """For how many more steps `key` is to be used."""

    def add(self, action: np.ndarray, memory: np.ndarray, reward: float) -> None:
        self.actions.append(action)
        self.memory, self.total = memory, self.total + reward

    def held_key(self, fresh: int, max_hold: int) -> int:
        """Keeps a key for n steps or more with a chance of 1 / n, as in Dabney et al. (2021)."""
        if not self.hold:
            self.key, self.hold = fresh, min(2**63 // (fresh + 1), max_hold)
        self.hold -= 1
        return self.key


class Player:
    """Samples actions in numbered copies of the environment, whose episodes outlast a batch.

    A checkpoint holds each episode's seed and actions, so resuming needs no pickled environment.
    """

    def __init__(self, policy: ControlNetwork, data: ControlData, jit_compile: bool = False):
        self._policy, self._data = policy, data
        self._episodes: dict[int, _Episode] = {}
        self._copies: dict[tuple[int, ...], Copies] = {}
        self._saved: Mapping[str, np.ndarray] = {}
        specs = (
            tf.TensorSpec([None, policy.spaces.row_size]),
            tf.TensorSpec([None, policy.memory_size]),
            tf.TensorSpec([None], tf.uint64),
        )
        sample = tf.function(self._sample, jit_compile=jit_compile, autograph=False)
        self._act = sample.get_concrete_function(*specs)

    def play(
        self, rngs: Mapping[int, np.random.Generator], steps: int, max_hold: int = 1
    ) -> Played:
        """Plays this many steps in each copy.

        Args:
            rngs: A generator for each copy, by its number.
            steps: The number of steps for each.
            max_hold: The most steps for which a copy repeats its random numbers. Noise that lasts
                explores much further than noise that cancels out.
        """
        copies, records = self._open(rngs), []
        fresh_keys = np.array([rng.integers(2**63, size=steps) for rng in rngs.values()])
        for fresh in fresh_keys.T.tolist():
            episodes = [self._episodes[number] for number in rngs]
            keys = [x.held_key(key, max_hold) for x, key in zip(episodes, fresh, strict=True)]
            seen, memory = copies.rows, np.stack([episode.memory for episode in episodes])
            acted = self._act(tf.constant(seen), tf.constant(memory), tf.constant(keys, tf.uint64))
            action, encoded, outputs, next_memory = tf.nest.map_structure(np.asarray, acted)
            executed = self._policy.spaces.action_rows(outputs)
            reward, terminated, truncated = copies.step(executed)
            records.append(
                Played(
                    seen,
                    memory,
                    action,
                    encoded,
                    executed,
                    copies.rows,
                    next_memory,
                    reward,
                    terminated,
                    truncated,
                )
            )
            for episode, *step in zip(episodes, executed, next_memory, reward, strict=True):
                episode.add(*step)
            copies.begin(self._renew(rngs, terminated | truncated))
        played: Played = tf.nest.map_structure(lambda *x: np.stack(x, axis=1), *records)
        return played

    def get_state(self) -> dict[str, np.ndarray]:
        state = {f"ended_{number}": np.array(x) for number, x in self._data.ended.items()}
        for number, episode in self._episodes.items():
            state[f"{number}_{episode.seed}"] = np.array(episode.actions)
            state[f"memory_{number}"] = episode.memory
            state[f"noise_{number}"] = np.array([episode.key, episode.hold], np.uint64)
        return state if self._episodes else dict(self._saved)

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        self.close()
        self._episodes, self._saved = {}, state
        self._data.ended.clear()

    def close(self) -> None:
        while self._copies:
            self._copies.popitem()[1].close()

    def _open(self, rngs: Mapping[int, np.random.Generator]) -> Copies:
        """Creates copies only when they are first played, since some belong to other workers."""
        numbers = tuple(rngs)
        if numbers not in self._copies:
            template = Template(self._data.options, self._policy.spaces)
            self._copies[numbers] = copies = Copies(template, len(numbers), self._data.is_slow)
            for number, rng in rngs.items():
                self._episodes[number] = self._saved_episode(number) or self._new_episode(rng)
            _catch_up(copies, [self._episodes[number] for number in numbers])
        return self._copies[numbers]

    def _saved_episode(self, number: int) -> _Episode | None:
        saved = self._saved
        if (name := next((x for x in saved if x.startswith(f"{number}_")), None)) is None:
            return None
        self._data.ended[number] = list(saved.get(f"ended_{number}", ()))
        memory = saved.get(f"memory_{number}", np.zeros(0, np.float32))
        actions = list(saved[name].reshape(-1, self._policy.spaces.action_size))
        key, hold = map(int, saved.get(f"noise_{number}", (0, 0)))
        return _Episode(int(name.partition("_")[2]), memory, actions, key=key, hold=hold)

    def _new_episode(self, rng: np.random.Generator) -> _Episode:
        return _Episode(int(rng.integers(SEEDS)), np.zeros(self._policy.memory_size, np.float32))

    def _renew(self, rngs: Mapping[int, np.random.Generator], ended: np.ndarray) -> dict[int, int]:
        """Replaces the episodes that have ended, and returns the new seeds by place."""
        seeds = {}
        for place, (number, rng) in enumerate(rngs.items()):
            if ended[place]:
                if self._data.validates_by_training:
                    self._data.ended.setdefault(number, []).append(self._episodes[number].total)
                self._episodes[number] = self._new_episode(rng)
                seeds[place] = self._episodes[number].seed
        return seeds

    def _sample(self, rows: Tensor, memory: Tensor, keys: Tensor) -> Nest:
        policy = self._policy
        action, memory = policy.act(rows, memory, keys)
        return action, policy.encode_action(action), policy.for_environment(action), memory


def _catch_up(copies: Copies, episodes: Sequence[_Episode]) -> None:
    """Begins each episode, and repeats the actions that it has taken so far."""
    copies.begin({place: episode.seed for place, episode in enumerate(episodes)})
    rows = np.zeros((len(episodes), copies.action_size))
    for time in range(max(len(episode.actions) for episode in episodes)):
        is_behind = np.array([time < len(episode.actions) for episode in episodes])
        rows[is_behind] = [x.actions[time] for x in episodes if time < len(x.actions)]
        reward, terminated, truncated = copies.step(rows, is_behind)
        for episode, gained in zip(episodes, reward, strict=True):
            episode.total += gained
        # An environment with randomness of its own may end early this time. It then starts over.
        for place in np.flatnonzero(terminated | truncated).tolist():
            episodes[place].actions, episodes[place].total = [], 0.0
            copies.begin({place: episodes[place].seed})
