"""CartPole, MountainCar and Acrobot as batched tensors, with Gymnasium's dynamics."""

import abc
import math
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from zoo.core import noise
from zoo.core.simulator import Simulator, Transition
from zoo.core.types import Tensor


class Task(abc.ABC):
    """The physics of one classic control task. A state is `[..., D]`."""

    start: Sequence[tuple[float, float]]
    """The range of each state variable at the start of an episode."""
    anywhere: Sequence[tuple[float, float]]
    """Wider start ranges for exploration, from which random play sometimes reaches the goal."""

    @abc.abstractmethod
    def move(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the next state, the reward and `terminated`. `action` is a float."""

    def observe(self, state: Tensor) -> Tensor:
        return state


class CartPole(Task):
    """A pole on a cart that is pushed left or right (Barto et al., 1983), in SI units."""

    start = anywhere = ((-0.05, 0.05),) * 4
    _FORCE, _GRAVITY, _SECONDS = 10, 9.8, 0.02
    _TOTAL_MASS, _POLE_MASS, _HALF_LENGTH = 1.1, 0.1, 0.5

    def move(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        _, speed, angle, spin = tf.unstack(state, axis=-1)
        sin, cos = tf.sin(angle), tf.cos(angle)
        mass, moment = self._TOTAL_MASS, self._POLE_MASS * self._HALF_LENGTH
        push = (self._FORCE * (2 * action - 1) + moment * spin**2 * sin) / mass
        inertia = self._HALF_LENGTH * (4 / 3 - self._POLE_MASS * cos**2 / mass)
        turning = (self._GRAVITY * sin - push * cos) / inertia
        acceleration = push - moment * turning * cos / mass
        state += self._SECONDS * tf.stack([speed, acceleration, spin, turning], axis=-1)
        fell = (tf.abs(state[..., 0]) > 2.4) | (tf.abs(state[..., 2]) > math.radians(12))
        return state, tf.ones_like(action), fell


class MountainCar(Task):
    """A car too weak to climb straight out of its valley (Moore, 1990)."""

    start, anywhere = ((-0.6, -0.4), (0.0, 0.0)), ((-1.2, 0.5), (-0.06, 0.06))

    def move(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        place, speed = tf.unstack(state, axis=-1)
        speed += 0.001 * (action - 1) - 0.0025 * tf.cos(3 * place)
        speed = tf.clip_by_value(speed, -0.07, 0.07)
        place = tf.clip_by_value(place + speed, -1.2, 0.6)
        speed = tf.where(place <= -1.2, tf.maximum(speed, 0.0), speed)
        return tf.stack([place, speed], -1), -tf.ones_like(action), (place >= 0.5) & (speed >= 0)


class Acrobot(Task):
    """Two links of unit mass, length and moment of inertia, as in Sutton and Barto's book."""

    start, anywhere = ((-0.1, 0.1),) * 4, ((-1.0, 1.0), (-2.0, 2.0), (-2.0, 2.0), (-4.0, 4.0))

    def move(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Takes one fourth-order Runge-Kutta step of 0.2 s."""
        slopes = [self._slope(state, action - 1)]
        for seconds in (0.1, 0.1, 0.2):
            slopes.append(self._slope(state + seconds * slopes[-1], action - 1))
        state += 0.2 / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
        angles = (state[..., :2] + math.pi) % math.tau - math.pi
        limits = tf.constant([4 * math.pi, 9 * math.pi])
        state = tf.concat([angles, tf.clip_by_value(state[..., 2:], -limits, limits)], axis=-1)
        is_up = -tf.cos(angles[..., 0]) - tf.cos(angles[..., 0] + angles[..., 1]) > 1
        return state, tf.where(is_up, 0.0, -1.0), is_up

    def observe(self, state: Tensor) -> Tensor:
        upper, lower, *spins = tf.unstack(state, axis=-1)
        return tf.stack([tf.cos(upper), tf.sin(upper), tf.cos(lower), tf.sin(lower), *spins], -1)

    def _slope(self, state: Tensor, torque: Tensor) -> Tensor:
        upper, lower, upper_spin, lower_spin = tf.unstack(state, axis=-1)
        sin, cos = tf.sin(lower), tf.cos(lower)
        inertia, coupling = 3.5 + cos, 1.25 + cos / 2
        lower_pull = 4.9 * tf.sin(upper + lower)
        coriolis = (lower_spin / 2 + upper_spin) * lower_spin * sin
        upper_pull = 14.7 * tf.sin(upper) + lower_pull - coriolis
        moment = torque + coupling / inertia * upper_pull - upper_spin**2 * sin / 2 - lower_pull
        lower_turning = moment / (1.25 - coupling**2 / inertia)
        upper_turning = -(coupling * lower_turning + upper_pull) / inertia
        return tf.stack([upper_spin, lower_spin, upper_turning, lower_turning], axis=-1)


TASKS: dict[str, Task] = {
    "CartPole-v0": CartPole(),
    "CartPole-v1": CartPole(),
    "MountainCar-v0": MountainCar(),
    "Acrobot-v1": Acrobot(),
}


class State(NamedTuple):
    time: Tensor
    physics: Tensor


class ControlSimulator(Simulator):
    """Plays a fixed number of steps, and begins a new episode whenever one terminates.

    An instance is a boolean, `[B]`: True if its episodes start in the `Task.anywhere` ranges.
    """

    def __init__(self, task: Task, steps: int, reward_scale: float):
        self.task, self.steps, self.reward_scale = task, steps, reward_scale

    def horizon(self, instance: Tensor) -> Tensor:
        return tf.constant(self.steps)

    def reset(self, instance: Tensor, keys: Tensor) -> State:
        ranges = tf.where(instance[:, None, None, None], self.task.anywhere, self.task.start)
        low, high = tf.unstack(ranges, axis=-1)
        chance = noise.uniform(noise.split(keys, len(self.task.start)))
        return State(tf.zeros_like(keys, tf.int32), low + chance * (high - low))

    def observe(self, instance: Tensor, state: State) -> Tensor:
        return self.task.observe(state.physics)

    def step(
        self, instance: Tensor, state: State, action: Tensor, keys: Tensor
    ) -> tuple[State, Transition]:
        physics, reward, terminated = self.task.move(state.physics, tf.cast(action, tf.float32))
        physics = tf.where(terminated[..., None], self.reset(instance, keys).physics, physics)
        is_cut = (state.time + 1 == self.steps) & ~terminated
        valid = state.time < self.steps
        transition = Transition(action, reward / self.reward_scale, valid, terminated, is_cut)
        return State(state.time + 1, physics), transition
