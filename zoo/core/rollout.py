"""A policy playing a simulator, inside the graph."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from zoo.core import loops, noise
from zoo.core.policy import Decision, Policy, Scores
from zoo.core.simulator import Simulator, Transition
from zoo.core.types import Nest, Tensor

# Separate streams, so that a simulator's luck never correlates with the policy's.
_RESET, _ACT, _STEP = range(3)


class Trajectory(NamedTuple):
    """Recorded play. From `observation` on, tensors are `[B, R, T, ...]`.

    With several agents, all fields from `action` on have an agent axis after time. `Transition`
    explains `executed` and the last four.
    """

    instance: Nest
    memory: Nest
    """The policy's memory before the first step, `[B, R, ...]`."""
    observation: Nest
    action: Nest
    """As sampled; `log_prob` belongs to this, not to `executed`."""
    log_prob: Tensor
    value: Tensor
    next_value: Tensor
    """The value of the state that the step led to, before any reset."""
    executed: Nest
    reward: Tensor
    valid: Tensor
    terminated: Tensor
    truncated: Tensor

    def scored_by(self, policy: Policy) -> Scores:
        """The policy's present view of these actions, with gradients."""
        encoding = policy.encode(self.instance)
        return policy.score(encoding, self.observation, self.action, self.memory)


class _Step(NamedTuple):
    observation: Nest
    action: Nest
    decision: Decision
    transition: Transition


class _Game:
    """One rollout per key `[B, R]`. A position is the simulator's state and the policy's memory."""

    def __init__(self, policy: Policy, simulator: Simulator, instance: Nest, keys: Tensor):
        self._policy, self._simulator, self._instance = policy, simulator, instance
        self._encoding = policy.encode(instance)
        self._act_keys, self._step_keys = noise.fold(keys, _ACT), noise.fold(keys, _STEP)
        self.first_state = simulator.reset(instance, noise.fold(keys, _RESET))
        self.first_memory = policy.first_memory(self._encoding, keys)
        self.start = self.first_state, self.first_memory

    def move(self, state: Nest, action: Nest, time: Tensor) -> tuple[Nest, Transition]:
        keys = noise.fold(self._step_keys, time)
        return self._simulator.step(self._instance, state, action, keys)

    def play(
        self, position: Nest, time: Tensor, choose: Callable[[Any, Tensor], Nest] = noise.sample
    ) -> tuple[Nest, _Step]:
        """The next position. `choose` takes an action from a distribution and keys."""
        state, memory = position
        observation = self._simulator.observe(self._instance, state)
        decision, memory = self._policy.step(self._encoding, observation, memory)
        action = choose(decision.distribution, noise.fold(self._act_keys, time))
        state, transition = self.move(state, action, time)
        return (state, memory), _Step(observation, action, decision, transition)


def play_sampled(policy: Policy, simulator: Simulator, instance: Nest, keys: Tensor) -> Trajectory:
    """Records one sampled rollout per key `[B, R]`."""
    game = _Game(policy, simulator, instance, keys)

    def advance(position: Nest, time: Tensor) -> tuple[Nest, Nest]:
        position, (observation, action, decision, transition) = game.play(position, time)
        log_prob = decision.distribution.log_prob(action)
        return position, (observation, action, log_prob, decision.value, transition)

    # One step more than the horizon gives the value of the last state.
    _, steps = loops.scan(advance, game.start, simulator.horizon(instance) + 1)
    played = tf.nest.map_structure(lambda x: x[:, :, :-1], steps)
    observation, action, log_prob, value, transition = played
    next_value = steps[3][:, :, 1:]
    return Trajectory(
        instance, game.first_memory, observation, action, log_prob, value, next_value, *transition
    )


def follow(
    policy: Policy, simulator: Simulator, instance: Nest, keys: Tensor, actions: Nest
) -> Trajectory:
    """Records given actions `[B, R, T]`, as taken with certainty and without a critic."""
    game = _Game(policy, simulator, instance, keys)

    def advance(state: Nest, time: Tensor) -> tuple[Nest, Nest]:
        action = loops.at_time(actions, time)
        following, transition = game.move(state, action, time)
        return following, (simulator.observe(instance, state), action, transition)

    _, steps = loops.scan(advance, game.first_state, simulator.horizon(instance))
    observation, action, transition = steps
    zero = tf.zeros_like(transition.reward)
    return Trajectory(
        instance, game.first_memory, observation, action, zero, zero, zero, *transition
    )


def roll_in(
    policy: Policy, simulator: Simulator, instance: Nest, keys: Tensor, steps: Tensor
) -> tuple[Nest, Nest]:
    """The state and the memory after some sampled steps, of which nothing is recorded."""
    game = _Game(policy, simulator, instance, keys)

    def advance(time: Tensor, position: Nest) -> tuple[Tensor, Nest]:
        following, _ = game.play(position, time)
        return time + 1, loops.shaped_as(position, following)

    _, reached = tf.while_loop(lambda time, _: time < steps, advance, (0, game.start))
    return reached


def play_greedily(
    policy: Policy, simulator: Simulator, instance: Nest, keys: Tensor, sampled: Tensor = None
) -> tuple[Nest, Nest]:
    """Takes the likeliest action at every step. Returns the last state and the transitions.

    The rollouts that `sampled[R]` marks draw their actions instead, which must be scalars.
    """
    game = _Game(policy, simulator, instance, keys)

    def choose(distribution: Any, act_keys: Tensor) -> Nest:
        if sampled is None:
            return distribution.mode()
        return tf.where(sampled, noise.sample(distribution, act_keys), distribution.mode())

    def advance(position: Nest, time: Tensor) -> tuple[Nest, Nest]:
        position, step = game.play(position, time, choose)
        return position, step.transition

    (state, _), transitions = loops.scan(advance, game.start, simulator.horizon(instance))
    return state, transitions
