"""A policy playing a simulator, inside the graph."""

from typing import NamedTuple

import tensorflow as tf

from zoo.core import loops, noise
from zoo.core.policy import Policy, Scores
from zoo.core.simulator import Simulator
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


def play_sampled(policy: Policy, simulator: Simulator, instance: Nest, keys: Tensor) -> Trajectory:
    """Records one sampled rollout per key `[B, R]`."""
    encoding = policy.encode(instance)
    first_memory = policy.first_memory(encoding, keys)
    act_keys, step_keys = noise.fold(keys, _ACT), noise.fold(keys, _STEP)

    def advance(carry: Nest, time: Tensor) -> tuple[Nest, Nest]:
        state, memory = carry
        observation = simulator.observe(instance, state)
        decision, memory = policy.step(encoding, observation, memory)
        action = noise.sample(decision.distribution, noise.fold(act_keys, time))
        state, transition = simulator.step(instance, state, action, noise.fold(step_keys, time))
        log_prob = decision.distribution.log_prob(action)
        return (state, memory), (observation, action, log_prob, decision.value, transition)

    # One step more than the horizon gives the value of the last state.
    start = simulator.reset(instance, noise.fold(keys, _RESET))
    _, steps = loops.scan(advance, (start, first_memory), simulator.horizon(instance) + 1)
    observation, action, log_prob, value, transition = tf.nest.map_structure(
        lambda x: x[:, :, :-1], steps
    )
    next_value = steps[3][:, :, 1:]
    return Trajectory(
        instance, first_memory, observation, action, log_prob, value, next_value, *transition
    )


def follow(
    policy: Policy, simulator: Simulator, instance: Nest, keys: Tensor, actions: Nest
) -> Trajectory:
    """Records given actions `[B, R, T]`, as taken with certainty and without a critic."""
    step_keys = noise.fold(keys, _STEP)

    def advance(state: Nest, time: Tensor) -> tuple[Nest, Nest]:
        action = loops.at_time(actions, time)
        following, transition = simulator.step(instance, state, action, noise.fold(step_keys, time))
        return following, (simulator.observe(instance, state), action, transition)

    start = simulator.reset(instance, noise.fold(keys, _RESET))
    _, (observation, action, transition) = loops.scan(advance, start, simulator.horizon(instance))
    memory = policy.first_memory(policy.encode(instance), keys)
    zero = tf.zeros_like(transition.reward)
    return Trajectory(instance, memory, observation, action, zero, zero, zero, *transition)


def roll_in(
    policy: Policy, simulator: Simulator, instance: Nest, keys: Tensor, steps: Tensor
) -> tuple[Nest, Nest]:
    """The state and the memory after some sampled steps, of which nothing is recorded."""
    encoding = policy.encode(instance)
    act_keys, step_keys = noise.fold(keys, _ACT), noise.fold(keys, _STEP)

    def advance(time: Tensor, carry: Nest) -> tuple[Tensor, Nest]:
        state, memory = carry
        decision, memory = policy.step(encoding, simulator.observe(instance, state), memory)
        action = noise.sample(decision.distribution, noise.fold(act_keys, time))
        state, _ = simulator.step(instance, state, action, noise.fold(step_keys, time))
        return time + 1, loops.shaped_as(carry, (state, memory))

    start = simulator.reset(instance, noise.fold(keys, _RESET)), policy.first_memory(encoding, keys)
    reached: tuple[Nest, Nest] = tf.while_loop(lambda time, _: time < steps, advance, (0, start))[1]
    return reached


def play_greedily(
    policy: Policy, simulator: Simulator, instance: Nest, keys: Tensor, sampled: Tensor = None
) -> tuple[Nest, Nest]:
    """Takes the likeliest action at every step. Returns the last state and the transitions.

    The rollouts that `sampled[R]` marks draw their actions instead, which must be scalars.
    """
    encoding = policy.encode(instance)
    step_keys = noise.fold(keys, _STEP)

    def advance(carry: Nest, time: Tensor) -> tuple[Nest, Nest]:
        state, memory = carry
        decision, memory = policy.step(encoding, simulator.observe(instance, state), memory)
        action = decision.distribution.mode()
        if sampled is not None:
            act_keys = noise.fold(noise.fold(keys, _ACT), time)
            action = tf.where(sampled, noise.sample(decision.distribution, act_keys), action)
        state, transition = simulator.step(instance, state, action, noise.fold(step_keys, time))
        return (state, memory), transition

    start = simulator.reset(instance, noise.fold(keys, _RESET))
    carry = start, policy.first_memory(encoding, keys)
    (state, _), transitions = loops.scan(advance, carry, simulator.horizon(instance))
    return state, transitions
