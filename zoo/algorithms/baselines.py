"""Input-dependent baselines, which reduce the variance of the policy gradient.

They may depend on an instance's whole future, such as jobs that have yet to arrive. No action
changes that future, so subtracting them adds no bias.

A baseline is called with the `Trajectory` and its returns or advantages, `[B, R, T, ...]`, and
returns advantages of the same shape. Select one in gin: `Reinforce.baseline = @leave_one_out`.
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
    """Subtracts the mean return of the other rollouts of the same instance, at each step.

    This is the same-sequence baseline: the difficulty of an instance cancels out between its
    rollouts. It needs at least two rollouts per instance.
    """
    require(
        batch.reward.shape[1] != 1,
        "This baseline compares rollouts of one instance: set Rollouts.rollouts to at least 2.",
    )
    return returns.leave_one_out_advantages(to_go)


@gin.register(module="zoo")
def scaled_leave_one_out(batch: Trajectory, to_go: Tensor, min_spread: float = 0.05) -> Tensor:
    """Returns leave-one-out advantages, divided by their standard deviation on each instance.

    The scaling keeps a few high-variance instances from dominating the gradient. `min_spread`, in
    units of reward, is added to the divisor.
    """
    advantage = leave_one_out(batch, to_go)
    return advantage / (tf.math.reduce_std(advantage, axis=[1, 2], keepdims=True) + min_spread)


@gin.register(module="zoo")
def episode_leave_one_out(batch: Trajectory, to_go: Tensor, min_spread: float = 0.05) -> Tensor:
    """Gives every step the `scaled_leave_one_out` advantage of its whole episode.

    This is less noisy when an early reward is mostly offset by later ones, so that rewards-to-go
    vary far more than episode returns do.
    """
    return tf.broadcast_to(
        scaled_leave_one_out(batch, to_go[:, :, :1], min_spread), tf.shape(to_go)
    )


@gin.register(module="zoo")
class MultiValue:
    """The multi-value baseline (Mao et al., 2019), with separate values for each fixed instance.

    For each instance and time step, it keeps a moving average of its input (with a critic, the
    advantage that remains) and subtracts that. Use it with `FixedRollouts`, on a single replica.

    Args:
        instances: The number of instances, which must equal the source's `batch_size`.
        max_steps: An upper bound on the length of an episode.
        rate: The update rate of the moving averages.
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
