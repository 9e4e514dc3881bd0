"""The export's endpoint, which maps an observation to the most likely legal action."""

import numpy as np
import tensorflow as tf

from zoo.core.methods import Endpoint, Method
from zoo.core.network import as_rows
from zoo.core.types import Arrays, Tensor
from zoo.exporting import rows
from zoo.problems.control.learning.base import ControlNetwork
from zoo.problems.control.signature import NO_ACTION, by_export, signature_of
from zoo.problems.control.spaces import MASK, MEMORY


def make_endpoint(policy: ControlNetwork, is_portable: bool = False) -> Endpoint:
    spaces = policy.spaces

    def act(batch: rows.Batch) -> rows.Tensors:
        checks = batch.declared_checks()
        if spaces.is_masked:
            mask = as_rows(MASK, batch[MASK], spaces.mask_size)
            by_choice = tf.split(mask, spaces.option_counts, axis=1)
            has_action = [tf.reduce_any(choice != 0, axis=1) for choice in by_choice]
            checks[NO_ACTION] = tf.reduce_all(has_action, axis=0)
        inputs = {name: _finite(x) for name, x in batch.padded.items()} if is_portable else batch
        memory = inputs[MEMORY] if policy.memory_size else None
        return batch.reply(policy.answer(policy.flatten(inputs), memory), checks, is_portable)

    # A converted file is checked on its example alone, and so gets a larger one.
    example = _example(policy, 200 if is_portable else 2)
    return rows.all_at_once(signature_of(spaces, policy.memory_size), act, example)


def make_method(policy: ControlNetwork) -> Method:
    return by_export(make_endpoint(policy).predict, policy.spaces, policy.memory_size)


def _finite(values: Tensor) -> Tensor:
    """The converter to ONNX turns any other `where` into a product, which lets NaN through."""
    return tf.clip_by_value(tf.where(tf.math.is_nan(values), 0.0, values), -1e18, 1e18)


def _example(policy: ControlNetwork, count: int) -> Arrays:
    """Returns rows like those of training. The first two are valid, and the next two are not."""
    spaces, rng = policy.spaces, np.random.default_rng(0)
    deviations = rng.normal(size=(count, spaces.observation_size))
    deviations[:2] = [[0], [1]]
    seen = policy.centre.numpy() + deviations * policy.spread.numpy()
    if spaces.states:
        seen = np.linspace(spaces.states[0], sum(spaces.states) - 1, count).round()[:, None]
    example = dict(spaces.request(np.hstack([seen, np.ones((count, spaces.mask_size))])))
    example[spaces.inputs[0].name][2:3], example[spaces.inputs[0].name][3:4] = np.nan, np.inf
    if spaces.is_masked:
        example[MASK] = rng.integers(2, size=example[MASK].shape).astype(np.float32)
        example[MASK][:2] = 1
    if policy.memory_size:
        example[MEMORY] = rng.uniform(-1, 1, (count, policy.memory_size)).astype(np.float32)
        example[MEMORY][:2] = 0
    return example
