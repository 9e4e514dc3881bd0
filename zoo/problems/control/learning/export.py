"""The export's endpoint, which maps an observation to the most likely legal action."""

import numpy as np
import tensorflow as tf

from zoo.core.methods import Endpoint
from zoo.core.network import as_rows
from zoo.core.types import Arrays
from zoo.exporting import rows
from zoo.problems.control.learning.network import ControlPolicy
from zoo.problems.control.signature import signature_of
from zoo.problems.control.spaces import MASK


def make_endpoint(policy: ControlPolicy) -> Endpoint:
    spaces = policy.spaces

    def act(batch: rows.Batch) -> rows.Tensors:
        checks = batch.declared_checks()
        if spaces.is_masked:
            is_legal = as_rows(MASK, batch[MASK], spaces.mask_size) != 0
            by_choice = tf.split(is_legal, [count for _, count in spaces.action_ranges], axis=1)
            has_action = [tf.reduce_any(choice, axis=1) for choice in by_choice]
            checks[f"{MASK} must allow an action"] = tf.reduce_all(has_action, axis=0)
        decision, _ = policy.step((), policy.flatten(batch), ())
        return batch.reply({"action": policy.for_environment(decision.distribution.mode())}, checks)

    return rows.all_at_once(signature_of(spaces), act, _example(policy))


def _example(policy: ControlPolicy) -> Arrays:
    spaces = policy.spaces
    seen = np.stack([policy.centre.numpy(), (policy.centre + policy.spread).numpy()])
    if spaces.states:
        seen = np.array([[spaces.states[0]], [sum(spaces.states) - 1]], np.float32)
    example = dict(spaces.request(np.hstack([seen, np.ones((2, spaces.mask_size))])))
    return example | ({MASK: np.ones_like(example[MASK])} if spaces.is_masked else {})
