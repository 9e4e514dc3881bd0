"""Baselines that know an instance's whole future, which no action changes, so they add no bias.

Each takes the batch and its returns or advantages, `[B, R, T, ...]`, and removes their luck.
"""

from collections.abc import Callable
from typing import TypeAlias

import gin
import keras
import tensorflow as tf

from zoo.algorithms import returns
from zoo.core.rollout import Trajectory
from zoo.core.types import Tensor
from zoo.errors import require, require_counts

Baseline: TypeAlias = Callable[[Trajectory, Tensor], Tensor]


@gin.register(module="zoo")
def leave_one_out(batch: Trajectory, to_go: Tensor) -> Tensor:
    """The same-sequence baseline: how hard an instance is cancels out between its rollouts."""
    require(
        batch.reward.shape[1] != 1,
        "This baseline compares rollouts of one instance: set Rollouts.rollouts to at least 2.",
    )
    return returns.leave_one_out_advantages(to_go)


@gin.register(module="zoo")
def scaled_leave_one_out(batch: Trajectory, to_go: Tensor, min_spread: float = 0.05) -> Tensor:
    """As `leave_one_out`, scaled per instance, so that a few wild ones do not drown the rest.

    `min_spread` is in units of reward.
    """
    advantage = leave_one_out(batch, to_go)
    return advantage / (tf.math.reduce_std(advantage, axis=[1, 2], keepdims=True) + min_spread)


@gin.register(module="zoo")
def episode_leave_one_out(batch: Trajectory, to_go: Tensor, min_spread: float = 0.05) -> Tensor:
    """As `scaled_leave_one_out`, but every step gets its whole episode's advantage.

    This is less noisy where an early reward is mostly paid back later, so that rewards to go
    differ far more than totals do.
    """
    return tf.broadcast_to(
        scaled_leave_one_out(batch, to_go[:, :, :1], min_spread), tf.shape(to_go)
    )


@gin.register(module="zoo")
class MultiValue:
    """A value of its own for each of a few fixed instances (Mao et al., 2019).

    Use it with `FixedRollouts`, whose `batch_size` is `instances`. It keeps a running mean for each
    instance and step, of what a critic leaves unexplained.
    """

    def __init__(self, instances: int = 10, max_steps: int = 1_000, rate: float = 0.2):
        require_counts("MultiValue", instances=instances, max_steps=max_steps)
        require(
            tf.distribute.get_strategy().num_replicas_in_sync == 1,
            "MultiValue keeps its values in one process, so it cannot be distributed.",
        )
        self.rate = rate
        self.variables = [keras.Variable("zeros", (instances, 1, max_steps), trainable=False)]

    def __call__(self, batch: Trajectory, to_go: Tensor) -> Tensor:
        (values,) = self.variables
        rows, _, steps = to_go.shape
        require(
            rows == values.shape[0] and (steps or 0) <= values.shape[2],
            "MultiValue.instances must equal the batch_size, and max_steps must cover an episode.",
        )
        steps = tf.shape(to_go)[2]
        advantage = to_go - values[:, :, :steps]
        surprise = tf.reduce_mean(advantage, axis=1, keepdims=True)
        values.assign_add(
            self.rate * tf.pad(surprise, [[0, 0], [0, 0], [0, values.shape[2] - steps]])
        )
        return advantage
