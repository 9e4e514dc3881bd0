"""The interface for a problem's dynamics: a batched environment that runs in the graph."""

import abc
from typing import NamedTuple

from zoo.core.types import Nest, Tensor


class Transition(NamedTuple):
    """The result of one simulator step. Each field is `[B, R]`, or `[B, R, A]` with A agents."""

    executed: Nest
    """The action that took effect, which a safety layer may have changed."""
    reward: Tensor
    """The float32 reward. It must be 0 where `valid` is False."""
    valid: Tensor
    """False for padding, and for steps after the end of the episode."""
    terminated: Tensor
    """True if this step reached a terminal state, after which there is no more reward."""
    truncated: Tensor
    """True if a time limit ended the episode, so that returns bootstrap from the next state."""


class Simulator(abc.ABC):
    """An environment written as batched, stateless tensor functions.

    A batch has B instances, and R rollouts of each. Every tensor of an instance is `[B, ...]`.
    Every tensor of a state or an observation is `[B, R, ...]`, so that a search can gather
    rollouts. All randomness must come from `keys`, uint64 `[B, R]`, through `zoo.core.noise`.

    All rollouts of a batch are stepped together, so `observe` and `step` must accept episodes that
    have already ended. See `Packing` in examples/knapsack.py.
    """

    def for_expert(self) -> "Simulator":
        """Returns the simulator that replays an expert's actions; by default, this one.

        Override it if `step` has a safety layer, which must not alter demonstrations.
        """
        return self

    def consulted(self, action: Nest, transition: Transition) -> Nest:
        """Returns the part of an action that had any effect; by default, all of it.

        Only that part is recorded and learned from. Override it if an action ranks several options,
        of which `step` reads only the first few.
        """
        return action

    @abc.abstractmethod
    def horizon(self, instance: Nest) -> Tensor:
        """Returns the most steps that any episode of the batch can take, as an int32 scalar."""

    @abc.abstractmethod
    def reset(self, instance: Nest, keys: Tensor) -> Nest:
        """Returns the initial state, `[B, R, ...]`, with one rollout for each of `keys[B, R]`."""

    @abc.abstractmethod
    def observe(self, instance: Nest, state: Nest) -> Nest:
        """Returns the policy's input, including an action mask if some actions are illegal."""

    @abc.abstractmethod
    def step(
        self, instance: Nest, state: Nest, action: Nest, keys: Tensor
    ) -> tuple[Nest, Transition]:
        """Advances every rollout by one step.

        Args:
            instance: The instances, `[B, ...]`.
            state: The current state, `[B, R, ...]`.
            action: The policy's action, `[B, R, ...]`.
            keys: Random keys for this step, uint64 `[B, R]`.

        Returns:
            The next state, with the structure and shapes of `state`, and the `Transition`.
        """
