"""The export's signature, which maps an observation to the most likely legal action."""

import numpy as np
import tensorflow as tf

from zoo.core.network import as_rows
from zoo.core.problem import Endpoint
from zoo.core.types import Arrays, Tensor
from zoo.exporting import rows
from zoo.exporting.rows import Tensors
from zoo.problems.control.learning.network import ControlPolicy
from zoo.problems.control.spaces import MASK, Input, Spaces


def make_endpoint(policy: ControlPolicy) -> Endpoint:
    spaces = policy.spaces
    spec = rows.specs(**{part.name: (tuple(part.shape), tf.float32) for part in spaces.inputs})

    @tf.function(input_signature=[spec], autograph=False)
    def act(request: Tensors) -> Tensors:
        checks, safe = {}, {}
        for part in spaces.inputs:
            values = as_rows(part.name, request[part.name], part.size)
            complaint, fits = _check(part, values, spaces)
            checks[f"{part.name} must {complaint}"] = tf.reduce_all(fits, axis=1)
            safe[part.name] = tf.where(fits, values, 0.0)
        if spaces.is_masked:
            counts = [count for _, count in spaces.action_ranges]
            allowed = [tf.reduce_any(x != 0, axis=1) for x in tf.split(safe[MASK], counts, axis=1)]
            checks[f"{MASK} must allow an action"] = tf.reduce_all(allowed, axis=0)
        decision, _ = policy.step((), policy.flatten(safe), ())
        return {
            "status": rows.statuses(checks),
            "action": policy.for_environment(decision.distribution.mode()),
        }

    return Endpoint(act, spec, _example(policy))


def _check(part: Input, values: Tensor, spaces: Spaces) -> tuple[str, Tensor]:
    """Returns what each value of an input must be, and whether it is."""
    if part.name == MASK and spaces.is_masked:
        return "be 0 or 1", (values == 0) | (values == 1)
    ranges = [spaces.states] if spaces.states else part.ranges
    if not ranges:
        return "be finite", tf.math.is_finite(values)
    first, count = np.transpose(ranges)
    last = first + count - 1
    fits = (values >= first) & (values <= last) & (values == tf.round(values))
    if len(ranges) == 1:
        return f"be a whole number from {first[0]} to {last[0]}", fits
    return f"be whole numbers from {first.tolist()} to {last.tolist()}", fits


def _example(policy: ControlPolicy) -> Arrays:
    spaces = policy.spaces
    seen = np.stack([policy.centre.numpy(), (policy.centre + policy.spread).numpy()])
    if spaces.states:
        seen = np.array([[spaces.states[0]], [sum(spaces.states) - 1]], np.float32)
    example = dict(spaces.request(np.hstack([seen, np.ones((2, spaces.mask_size))])))
    return example | ({MASK: np.ones_like(example[MASK])} if spaces.is_masked else {})
