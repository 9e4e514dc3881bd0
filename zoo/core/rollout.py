"""Rolling out a policy in a simulator, inside the TensorFlow graph.

Every function takes `instance`, a nest of `[B, ...]` tensors, and `keys`, uint64 `[B, R]`. It plays
one rollout per key, so R rollouts of each of the B instances.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from zoo.core import loops, noise
from zoo.core.policy import Decision, Policy, Scores
from zoo.core.simulator import Simulator, Transition
from zoo.core.types import Nest, Tensor

# Separate random streams keep the simulator's noise independent of the policy's sampling.
_RESET, _ACT, _STEP = range(3)


class Trajectory(NamedTuple):
    """A batch of recorded rollouts.

    The tensors of `instance` are `[B, ...]`, and those from `observation` on are `[B, R, T, ...]`.
    With several agents, the fields from `action` on have an agent axis after the time axis.
    `executed`, `reward`, `valid`, `terminated` and `truncated` are described in `Transition`.
    """

    instance: Nest
    memory: Nest
    """The policy's memory before the first step, `[B, R, ...]`."""
    observation: Nest
    action: Nest
    """The action that the policy sampled. `log_prob` refers to this, not to `executed`."""
    log_prob: Tensor
    value: Tensor
    next_value: Tensor
    """The critic's value of the next state, for bootstrapping. A terminated step ignores it."""
    executed: Nest
    reward: Tensor
    valid: Tensor
    terminated: Tensor
    truncated: Tensor

    def scored_by(self, policy: Policy) -> Scores:
        """Scores the recorded actions under the policy's current weights, with gradients."""
        encoding = policy.encode(self.instance)
        return policy.score(encoding, self.observation, self.action, self.memory)


class _Step(NamedTuple):
    observation: Nest
    action: Nest
    decision: Decision
    transition: Transition


class _Game:
    """Steps one rollout per key `[B, R]`. A position is a pair (simulator state, policy memory)."""

    def __init__(self, policy: Policy, simulator: Simulator, instance: Nest, keys: Tensor):
        self._policy, self._simulator, self._instance = policy, simulator, instance
        self._encoding = policy.encode(instance)
        self._act_keys, self._step_keys = noise.fold(keys, _ACT), noise.fold(keys, _STEP)
        self.first_state = simulator.reset(instance, noise.fold(keys, _RESET))
        self.first_memory = policy.first_memory(self._encoding, keys)
        self.start = self.first_state, self.first_memory

    def move(self, state: Nest, action: Nest, time: Tensor) -> tuple[Nest, Transition]:
        keys = noise.fold(self._step_keys, time)
        state, transition = self._simulator.step(self._instance, state, action, keys)
        # The horizon cuts every episode that is still running, even if the simulator is silent.
        is_last = time + 1 == self._simulator.horizon(self._instance)
        is_cut = is_last & transition.valid & ~tf.convert_to_tensor(transition.terminated)
        return state, transition._replace(truncated=transition.truncated | is_cut)

    def play(
        self, position: Nest, time: Tensor, choose: Callable[[Any, Tensor], Nest] = noise.sample
    ) -> tuple[Nest, _Step]:
        """Plays one step, and returns the next position and a record of the step.

        `choose(distribution, keys)` selects the action.
        """
        state, memory = position
        observation = self._simulator.observe(self._instance, state)
        decision, memory = self._policy.step(self._encoding, observation, memory)
        action = choose(decision.distribution, noise.fold(self._act_keys, time))
        state, transition = self.move(state, action, time)
        return (state, memory), _Step(observation, action, decision, transition)


def first_inputs(simulator: Simulator, instance: Nest) -> dict[str, Nest]:
    """Returns what `Policy.call` takes for the first decision of one rollout on each instance."""
    instance = tf.nest.map_structure(tf.convert_to_tensor, instance)
    keys = tf.zeros([tf.shape(tf.nest.flatten(instance)[0])[0], 1], tf.uint64)
    observation = simulator.observe(instance, simulator.reset(instance, keys))
    return {"instance": instance, "observation": observation}


def play_sampled(policy: Policy, simulator: Simulator, instance: Nest, keys: Tensor) -> Trajectory:
    """Samples actions from the policy, and returns the `Trajectory` of all rollouts.

    Example:
        keys = noise.split(draw.row_keys(), 8)  # 8 rollouts of each instance.
        trajectory = play_sampled(policy, simulator, data.sample(draw), keys)
        returns = tf.reduce_sum(trajectory.reward, axis=2)  # [B, 8]
    """
    game = _Game(policy, simulator, instance, keys)

    def advance(position: Nest, time: Tensor) -> tuple[Nest, Nest]:
        position, (observation, action, decision, transition) = game.play(position, time)
        action = simulator.consulted(action, transition)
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
    """Replays the given `actions`, `[B, R, T]`, and returns their `Trajectory`.

    The policy only supplies the initial memory, so `log_prob`, `value` and `next_value` are 0.
    """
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
    """Samples `steps` steps without recording them, and returns the final state and memory."""
    game = _Game(policy, simulator, instance, keys)

    def advance(time: Tensor, position: Nest) -> tuple[Tensor, Nest]:
        following, _ = game.play(position, time)
        return time + 1, loops.shaped_as(position, following)

    _, reached = tf.while_loop(lambda time, _: time < steps, advance, (0, game.start))
    return reached


def play_greedily(
    policy: Policy, simulator: Simulator, instance: Nest, keys: Tensor, sampled: Tensor = None
) -> tuple[Nest, Nest]:
    """Decodes greedily, by taking the policy's most likely action at every step.

    Args:
        policy: The policy that chooses the actions.
        simulator: The problem's dynamics.
        instance: The instances, `[B, ...]`.
        keys: One uint64 key per rollout, `[B, R]`.
        sampled: An optional boolean mask, `[R]`, of rollouts that sample their actions instead. It
            works only with scalar actions.

    Returns:
        The final state, `[B, R, ...]`, and a `Transition` whose fields are `[B, R, T, ...]`.

    Example:
        keys = tf.zeros([batch_size, 1], tf.uint64)
        _, steps = play_greedily(policy, simulator, instance, keys)
        actions = steps.executed[:, 0]  # [B, T]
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
