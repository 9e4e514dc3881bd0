"""The export's signature, which maps an observation to the most likely action."""

import numpy as np
import tensorflow as tf

from zoo.core.problem import Endpoint
from zoo.exporting.rows import Tensors
from zoo.problems.control.learning.network import ControlPolicy


def make_endpoint(policy: ControlPolicy) -> Endpoint:
    spaces = policy.spaces
    spec = {"observation": tf.TensorSpec([None, *spaces.observation_shape], name="observation")}

    @tf.function(input_signature=[spec], autograph=False)
    def act(request: Tensors) -> Tensors:
        seen = tf.reshape(request["observation"], [-1, spaces.observation_size])
        fits, complaint = tf.math.is_finite(seen), "observation must be finite"
        if spaces.states:
            first, last = spaces.states[0], sum(spaces.states) - 1
            fits = (seen >= first) & (seen <= last) & (seen == tf.round(seen))
            complaint = f"observation must be a whole number from {first} to {last}"
        decision, _ = policy.step((), tf.where(fits, seen, 0.0), ())
        return {
            "status": tf.where(tf.reduce_all(fits, axis=1), "ok", complaint),
            "action": policy.for_environment(decision.distribution.mode()),
        }

    example = np.stack([policy.centre.numpy(), (policy.centre + policy.spread).numpy()])
    if spaces.states:
        example = np.array([[spaces.states[0]], [sum(spaces.states) - 1]], np.float32)
    return Endpoint(act, spec, {"observation": example.reshape(2, *spaces.observation_shape)})
