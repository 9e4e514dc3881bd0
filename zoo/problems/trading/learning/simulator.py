"""The trading simulator, and the features that the policy computes from closing prices."""

from typing import NamedTuple

import tensorflow as tf

from zoo.core.simulator import Simulator, Transition
from zoo.core.types import Tensor

_SPANS, _MEANS = (5, 10, 20, 60, 200), (50, 200)
FEATURE_SIZE = 3 + len(_SPANS) + len(_MEANS) + 1


class Days(NamedTuple):
    """A batch of B episodes of T consecutive days."""

    features: Tensor
    """`[B, T, FEATURE_SIZE]`."""
    change: Tensor
    """The return of the day that each decision is for; `[B, T]`."""
    period: Tensor
    """Which of the policy's networks decides; `[B]`."""


class Holding(NamedTuple):
    time: Tensor
    held: Tensor


def describe_closes(windows: Tensor) -> Tensor:
    """Computes features from float64 closes `[..., WINDOW]`, scaled by the window's volatility."""
    logs = tf.cast(tf.math.log(windows / windows[..., -1:]), tf.float32)
    daily = logs[..., 1:] - logs[..., :-1]
    recent, usual = (tf.sqrt(tf.reduce_mean(daily[..., -n:] ** 2, -1)) + 1e-6 for n in (20, 200))
    moves = [
        *(daily[..., -n] for n in (1, 2, 3)),
        *(-logs[..., -1 - span] / span**0.5 for span in _SPANS),
        *(-tf.reduce_mean(logs[..., -span:], axis=-1) / (span / 3) ** 0.5 for span in _MEANS),
    ]
    features = tf.stack([*(move / usual for move in moves), 2 * tf.math.log(recent / usual)], -1)
    return tf.clip_by_value(features, -4.0, 4.0)


class TradingSimulator(Simulator):
    """An action is the position. The reward is the day's log growth in percent, after costs."""

    def __init__(self, cost: float):
        self.cost = cost

    def horizon(self, instance: Days) -> Tensor:
        return tf.shape(instance.change)[1]

    def reset(self, instance: Days, keys: Tensor) -> Holding:
        return Holding(tf.zeros_like(keys, tf.int32), tf.zeros_like(keys, tf.int32))

    def observe(self, instance: Days, state: Holding) -> tuple[Tensor, Tensor]:
        return self._today(instance, instance.features, state), state.held

    def step(
        self, instance: Days, state: Holding, action: Tensor, keys: Tensor
    ) -> tuple[Holding, Transition]:
        held, traded = tf.cast(action, tf.float32), tf.cast(action != state.held, tf.float32)
        change = self._today(instance, instance.change, state)
        reward = 100 * (tf.math.log1p(-self.cost * traded) + tf.math.log1p(held * change))
        days = self.horizon(instance)
        valid, is_last = state.time < days, state.time + 1 == days
        transition = Transition(action, tf.where(valid, reward, 0.0), valid, ~valid, is_last)
        return Holding(state.time + 1, action), transition

    def _today(self, instance: Days, by_day: Tensor, state: Holding) -> Tensor:
        return tf.gather(by_day, tf.minimum(state.time, self.horizon(instance) - 1), batch_dims=1)
