"""Returns and advantages as pure functions of `[B, R, T, ...]` tensors."""

import tensorflow as tf

from zoo.core import loops
from zoo.core.types import Tensor


def discounted_sums(values: Tensor, discounts: Tensor) -> Tensor:
    """Returns y, where y_t = values_t + discounts_t * y_(t+1) and y_T = 0."""
    length = tf.shape(values)[loops.TIME_AXIS]

    def earlier(later: Tensor, steps_back: Tensor) -> tuple[Tensor, Tensor]:
        value, discount = loops.at_time((values, discounts), length - 1 - steps_back)
        total = value + discount * later
        return total, total

    _, backwards = loops.scan(earlier, tf.zeros_like(loops.at_time(values, 0)), length)
    return tf.reverse(backwards, [loops.TIME_AXIS])


def rewards_to_go(reward: Tensor, ended: Tensor, discount: float) -> Tensor:
    """Returns G_t = r_t + discount * G_(t+1), where G_t = r_t at steps that `ended` an episode."""
    return discounted_sums(reward, tf.where(ended, 0.0, discount))


def leave_one_out_advantages(returns: Tensor) -> Tensor:
    """Returns each rollout's return minus the mean over its instance's other rollouts, per step.

    The rollout's own return is left out of its baseline, because including it would shrink the
    gradient by a factor of (R - 1) / R.
    """
    rollouts = tf.cast(tf.shape(returns)[1], returns.dtype)
    return (returns - tf.reduce_mean(returns, axis=1, keepdims=True)) * rollouts / (rollouts - 1)


def generalized_advantages(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    discount: float,
    gae_lambda: float,
) -> Tensor:
    """GAE (Schulman et al., 2016): A_t = delta_t + discount * gae_lambda * A_(t+1).

    Here delta_t = r_t + discount * next_value_t - value_t. Truncated steps bootstrap from
    `next_value`; terminated ones do not. The recursion stops at both.
    """
    delta = reward + discount * tf.where(terminated, 0.0, next_value) - value
    return discounted_sums(delta, tf.where(terminated | truncated, 0.0, discount * gae_lambda))


def lambda_returns(
    reward: Tensor, next_value: Tensor, discounts: Tensor, lambdas: Tensor
) -> Tensor:
    """Peng's Q(lambda) (1996): G_t = r_t + discounts_t ((1 - l_t) next_value_t + l_t G_(t+1)).

    `discounts` must be 0 at a terminated step, and `lambdas`, l, at any step that has no successor
    in the sequence.
    """
    return discounted_sums(reward + discounts * (1 - lambdas) * next_value, discounts * lambdas)
