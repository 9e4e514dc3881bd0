"""Beam search over a policy with categorical actions, inside the graph."""

import tensorflow as tf

from zoo.core import loops, noise
from zoo.core.policy import ILLEGAL_LOGIT, Policy
from zoo.core.simulator import Simulator
from zoo.core.types import Nest, Tensor

# Until the beam fills up, its spare slots repeat legal prefixes rather than take illegal actions.
_SPARE = ILLEGAL_LOGIT / 1e4


def beam_search(policy: Policy, simulator: Simulator, instance: Nest, keys: Tensor) -> Nest:
    """The last states of the likeliest action sequences, one per key `[B, width]`.

    Slot 0 always takes its likeliest action, so the greedy rollout is among the results. Steps
    of padding branch like any other and so waste width: give instances of one length.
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
