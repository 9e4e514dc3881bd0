"""Elementwise losses as pure functions. They return one loss per decision, not a mean."""

import tensorflow as tf

from zoo.core.types import Tensor


def policy_gradient(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """REINFORCE (Williams, 1992): -A log pi. Gradients flow through `log_prob` alone."""
    return -tf.stop_gradient(advantage) * log_prob


def clipped_surrogate(
    log_prob: Tensor, old_log_prob: Tensor, advantage: Tensor, clip: float
) -> Tensor:
    """PPO (Schulman et al., 2017): -min(rho A, clip(rho, 1 - c, 1 + c) A), rho = pi / pi_old.

    Gradients flow through `log_prob` alone.
    """
    ratio = tf.exp(log_prob - tf.stop_gradient(old_log_prob))
    advantage = tf.stop_gradient(advantage)
    return -tf.minimum(ratio * advantage, tf.clip_by_value(ratio, 1 - clip, 1 + clip) * advantage)


def clipped_value(value: Tensor, old_value: Tensor, target: Tensor, clip: float) -> Tensor:
    """PPO's clipped value loss: max((V - G)^2, (V_c - G)^2) / 2, where G is the target.

    V_c is V clipped to within `clip` of `old_value`. Gradients flow through `value` alone.
    """
    old_value, target = tf.stop_gradient(old_value), tf.stop_gradient(target)
    held = old_value + tf.clip_by_value(value - old_value, -clip, clip)
    return tf.maximum((value - target) ** 2, (held - target) ** 2) / 2


def huber(value: Tensor, target: Tensor) -> Tensor:
    """Huber loss: (V - G)^2 / 2 up to an error of 1, and |V - G| - 1/2 beyond.

    The linear part keeps outlying targets G from dominating. Gradients flow through `value` alone.
    """
    error = tf.abs(value - tf.stop_gradient(target))
    return tf.where(error < 1, error**2 / 2, error - 0.5)


def scaled_regression(value: Tensor, target: Tensor, log_scale: Tensor) -> Tensor:
    """(V - G)^2 / s, plus a small loss that makes the scale s predict |V - G|.

    As under a Huber loss, cases with large errors do not drown the others. But V still tends to the
    mean of the targets G and not to their median, so a rare large cost counts in full. Gradients
    reach `value` through the first term alone, and `log_scale` through the second.
    """
    error, scale = value - tf.stop_gradient(target), tf.exp(log_scale) + 1e-3
    laplace_loss = tf.math.log(scale) + tf.stop_gradient(tf.abs(error)) / scale
    return error**2 / tf.stop_gradient(scale) + 0.1 * laplace_loss


def valid_action(validity_logits: Tensor, legal: Tensor) -> Tensor:
    """Returns the cross-entropy of predicting which actions are legal, averaged over actions."""
    labels = tf.cast(legal, validity_logits.dtype)
    return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, validity_logits), -1)
