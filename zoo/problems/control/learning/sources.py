"""Sources of rollouts, from the TensorFlow simulator or from Gymnasium."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from zoo.algorithms.sources import Rollouts
from zoo.core import noise
from zoo.core.learning import Draw, Source
from zoo.core.rollout import Trajectory
from zoo.core.types import Nest, Tensor
from zoo.errors import require_counts
from zoo.problems.control import environments
from zoo.problems.control.instances import SEEDS
from zoo.problems.control.learning.data import ControlData
from zoo.problems.control.learning.network import ControlPolicy


@gin.register(module="zoo.control")
def play(
    model: ControlPolicy, data: ControlData, batch_size: int = 16, rollouts: int = 2
) -> Source:
    """Builds a source that plays `batch_size` groups of `rollouts` copies of the environment.

    A leave-one-out baseline compares the copies within a group.
    """
    require_counts("play", batch_size=batch_size, rollouts=rollouts)
    source = (Rollouts if data.task else GymnasiumRollouts)(model, data, batch_size, rollouts)
    source.environment_steps = batch_size * rollouts * data.steps
    return source


@dataclasses.dataclass
class _Copy:
    """One environment, with the seed and the actions needed to replay its current episode."""

    env: environments.Env
    masked: bool
    seed: int = 0
    actions: list[Any] = dataclasses.field(default_factory=list)
    observation: Any = None

    def begin(self, seed: int) -> None:
        self.seed, self.actions = seed, []
        self.observation = environments.reset(self.env, seed, self.masked).ravel()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool]:
        self.actions.append(action)
        observation, reward, terminated, truncated = environments.step(
            self.env, action, self.masked
        )
        self.observation = observation.ravel()
        return self.observation, reward, terminated, truncated


class GymnasiumRollouts(Source):
    """Rollouts in Gymnasium. Episodes continue across batches, and are reset as soon as they end.

    A checkpoint holds each episode's seed and actions, so resuming needs no pickled environment.
    """

    def __init__(self, model: ControlPolicy, data: ControlData, batch_size: int, rollouts: int):
        self.policy, self.data, self.batch_size, self.rollouts = model, data, batch_size, rollouts
        self._copies: dict[int, _Copy] = {}
        self._saved: dict[str, np.ndarray] = {}
        specs = (
            tf.TensorSpec([None, model.spaces.observation_size + model.spaces.mask_size]),
            tf.TensorSpec([None], tf.uint64),
        )
        self._act = tf.function(self._sample, autograph=False).get_concrete_function(*specs)

    def fetch(self, draw: Draw) -> Nest:
        numbers = [row * self.rollouts + n for row in draw.rows for n in range(self.rollouts)]
        rngs = [rng for row in draw.row_rngs() for rng in row.spawn(self.rollouts)]
        for number, rng in zip(numbers, rngs, strict=True):
            if number not in self._copies:
                self._open(number, rng)
        copies, steps = [self._copies[number] for number in numbers], []
        for keys in np.transpose([rng.integers(2**63, size=self.data.steps) for rng in rngs]):
            seen = np.stack([copy.observation for copy in copies])
            acted = self._act(tf.constant(seen), tf.constant(keys, tf.uint64))
            action, executed = (x.numpy() for x in acted)
            results = [copy.step(each) for copy, each in zip(copies, executed, strict=True)]
            for copy, rng, (_, _, *ended) in zip(copies, rngs, results, strict=True):
                if any(ended):
                    copy.begin(int(rng.integers(SEEDS)))
            steps.append((seen, action, executed, *map(np.array, zip(*results, strict=True))))
        stacked = (np.stack(column, axis=1) for column in zip(*steps, strict=True))
        return tuple(x.reshape(len(draw.rows), self.rollouts, *x.shape[1:]) for x in stacked)

    def collect(self, fetched: Nest) -> Trajectory:
        seen, action, executed, following, reward, terminated, truncated = fetched
        scores = self.policy.score((), seen, action, ())
        # A truncated episode bootstraps from its final observation, not from the next reset.
        next_value = self.policy.step((), following, ())[0].value
        is_last = tf.range(self.data.steps) == self.data.steps - 1
        return Trajectory(
            instance=(),
            memory=(),
            observation=seen,
            action=action,
            log_prob=scores.log_prob,
            value=scores.value,
            next_value=next_value,
            executed=executed,
            reward=tf.cast(reward / self.data.reward_scale, tf.float32),
            valid=tf.ones_like(terminated),
            terminated=terminated,
            truncated=(truncated | is_last) & ~terminated,
        )

    def get_state(self) -> dict[str, np.ndarray]:
        playing = {f"{n}_{copy.seed}": np.array(copy.actions) for n, copy in self._copies.items()}
        return playing or self._saved

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        for copy in self._copies.values():
            copy.env.close()
        self._copies, self._saved = {}, dict(state)

    def _open(self, number: int, rng: np.random.Generator) -> None:
        """Creates a copy and replays its saved episode, lazily since some are other workers'."""
        name = next((name for name in self._saved if name.startswith(f"{number}_")), None)
        masked = bool(self.policy.spaces.is_masked)
        copy = self._copies[number] = _Copy(environments.make(self.data.options), masked)
        copy.begin(int(rng.integers(SEEDS) if name is None else name.partition("_")[2]))
        for action in () if name is None else self._saved[name]:
            copy.step(action)

    def _sample(self, observations: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        action = noise.sample(self.policy.step((), observations, ())[0].distribution, keys)
        return action, self.policy.for_environment(action)
