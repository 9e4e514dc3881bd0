"""The contract of a problem's dynamics."""

import abc
from typing import NamedTuple

from zoo.core.types import Nest, Tensor


class Transition(NamedTuple):
    """What one step did. Each field is `[B, R]`, or `[B, R, A]` with several agents."""

    executed: Nest
    """The action that took effect, which a safety layer may have changed."""
    reward: Tensor
    """float32; 0 where the step is not valid."""
    valid: Tensor
    """False for padding, and once the episode is over."""
    terminated: Tensor
    """The episode ended here: nothing more can be earned."""
    truncated: Tensor
    """A time limit cut the episode here: the next state still has value."""


class Simulator(abc.ABC):
    """Batched, stateless tensor functions.

    Every tensor of an instance is `[B, ...]`. Every tensor of a state or an observation is
    `[B, R, ...]`, so that search can gather rollouts. `keys` are uint64 `[B, R]`, for
    `zoo.core.noise`. An episode that is over must tolerate further steps.
    """

    def for_expert(self) -> "Simulator":
        """The dynamics for demonstrations, which a safety layer must not alter."""
        return self

    @abc.abstractmethod
    def horizon(self, instance: Nest) -> Tensor:
        """The number of steps that the longest episode of the batch can take."""

    @abc.abstractmethod
    def reset(self, instance: Nest, keys: Tensor) -> Nest:
        """The first state of each rollout."""

    @abc.abstractmethod
    def observe(self, instance: Nest, state: Nest) -> Nest:
        """What the policy sees, with the mask of legal actions if some are not."""

    @abc.abstractmethod
    def step(
        self, instance: Nest, state: Nest, action: Nest, keys: Tensor
    ) -> tuple[Nest, Transition]:
        """The next state, and what happened on the way."""
