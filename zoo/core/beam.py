"""Beam search over a policy with categorical actions, inside the graph."""

import tensorflow as tf

from zoo.core import loops, noise
from zoo.core.policy import ILLEGAL_LOGIT, Policy
from zoo.core.simulator import Simulator
from zoo.core.types import Nest, Tensor

# The initial log-probability of every slot but the first. It is far above `ILLEGAL_LOGIT`, so until
# the beam fills up, spare slots repeat legal prefixes rather than take illegal actions.
_SPARE = ILLEGAL_LOGIT / 1e4


def beam_search(policy: Policy, simulator: Simulator, instance: Nest, keys: Tensor) -> Nest:
    """Searches for the most likely action sequences, and returns their final states.

    Slot 0 always takes its most likely action, so the greedy rollout is among the results. Padding
    steps branch like any other and waste beam width, so batch instances of equal length.

    Args:
        policy: A policy whose distribution is categorical.
        simulator: The problem's dynamics.
        instance: The instances, `[B, ...]`.
        keys: uint64 keys, `[B, width]`. Their shape sets the beam width.

    Returns:
        The final simulator states, `[B, width, ...]`. The caller picks the best by its own cost.
    """
    encoding = policy.encode(instance)
    batch, width = tf.unstack(tf.shape(keys))
    first = tf.range(width) == 0

    def advance(carry: Nest, time: Tensor) -> tuple[Nest, Nest]:
        state, memory, log_prob = carry
        decision, memory = policy.step(encoding, simulator.observe(instance, state), memory)
        logits = decision.distribution.logits_parameter()
        actions = tf.shape(logits)[-1]
        extended = tf.reshape(log_prob[..., None] + tf.nn.log_softmax(logits), [batch, -1])
        greedy = tf.argmax(logits[:, 0], axis=-1, output_type=tf.int32)
        pinned = tf.range(width * actions) == greedy[:, None]
        kept = tf.math.top_k(tf.where(pinned, tf.float32.max, extended), width).indices
        state, memory = loops.gather_rollouts((state, memory), kept // actions)
        state, _ = simulator.step(instance, state, kept % actions, noise.fold(keys, time))
        return (state, memory, loops.gather_rollouts(extended, kept)), ()

    log_prob = tf.where(first, tf.zeros_like(keys, tf.float32), _SPARE)
    start = simulator.reset(instance, keys), policy.first_memory(encoding, keys), log_prob
    (state, _, _), _ = loops.scan(advance, start, simulator.horizon(instance))
    return state
