"""A replay buffer, which keeps past steps for an off-policy learner."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from zoo.core.types import Tensor


class Steps(NamedTuple):
    """Consecutive steps in one environment. The fields share their leading axes."""

    observation: Tensor
    action: Tensor
    """As the policy's `encode_action` gives it."""
    reward: Tensor
    next_observation: Tensor
    terminated: Tensor
    is_last: Tensor
    """Whether what follows this step, if anything, belongs to another episode."""


class ReplayBuffer:
    """The latest steps of one environment, in a ring that holds at most `max_bytes`."""

    def __init__(self, max_bytes: int):
        self._max_bytes, self._ring, self._added = max_bytes, Steps(*[np.empty(0)] * 6), 0

    def add(self, steps: Steps) -> None:
        """Appends steps, `[T, ...]`."""
        if not self._added:
            self._allocate(steps)
        places = (self._added + np.arange(len(steps.reward))) % len(self._ring.reward)
        for ring, new in zip(self._ring, steps, strict=True):
            ring[places] = new
        self._added += len(places)

    def sample(self, rng: np.random.Generator, count: int, length: int, recency: float) -> Steps:
        """Draws sequences, `[count, length, ...]`.

        The chance of a step grows with its rank, from the oldest on, to the power of `recency`.
        """
        capacity = len(self._ring.reward)
        held = min(self._added, capacity)
        first = (held * rng.random(count) ** (1 / (1 + recency))).astype(int)
        ranks = (first[:, None] + np.arange(length)) % held
        drawn = Steps(*(ring[(self._added - held + ranks) % capacity] for ring in self._ring))
        is_last = drawn.is_last | (ranks == held - 1) | (np.arange(length) == length - 1)
        return drawn._replace(is_last=is_last)

    def get_state(self) -> dict[str, np.ndarray]:
        filled = {name: ring[: self._added] for name, ring in self._ring._asdict().items()}
        return {"added": np.array(self._added), **filled}

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._added = 0
        self.add(Steps(*(state[name] for name in Steps._fields)))
        self._added = int(state["added"])

    def _allocate(self, example: Steps) -> None:
        capacity = max(self._max_bytes // sum(field[0].nbytes for field in example), 1)
        # The system provides the memory only as it is written to.
        self._ring = Steps(*(np.zeros((capacity, *x.shape[1:]), x.dtype) for x in example))
