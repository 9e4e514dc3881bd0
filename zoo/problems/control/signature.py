"""The export's signature, and a client that answers episodes or observations through it."""

from collections.abc import Callable

import numpy as np

from zoo.core.methods import Method, Predict
from zoo.core.types import Arrays, Json
from zoo.exporting import schema
from zoo.exporting.requests import predict_table
from zoo.problems.control.instances import Episodes
from zoo.problems.control.spaces import MASK, OBSERVATION, Input, Spaces

Instance = Episodes | np.ndarray | Arrays
"""Episodes to play, or rows to act on: plain observations, or the export's named inputs."""


def signature_of(spaces: Spaces) -> schema.Signature:
    # A refused row holds the action for its observation with 0 in place of each invalid value.
    dtype = np.int32 if spaces.action_ranges else np.float32
    action = schema.Output(dtype, tuple(spaces.shape_of_action), blank=None)
    inputs = {part.name: _declare(part, spaces) for part in spaces.inputs}
    return schema.Signature(inputs, {"action": action})


def _declare(part: Input, spaces: Spaces) -> schema.Input:
    shape = tuple(part.shape)
    if part.name == MASK and spaces.is_masked:
        return schema.Input(np.float32, shape, within=(0, 1), is_whole=True, rule="0 or 1")
    ranges = [spaces.states] if spaces.states else part.ranges
    if not ranges:
        largest = np.finfo(np.float32).max
        return schema.Input(np.float32, shape, within=(-largest, largest), rule="finite")
    first, count = np.transpose(ranges)
    last = first + count - 1
    if len(ranges) == 1:
        rule = f"a whole number from {first[0]} to {last[0]}"
    else:
        rule = f"whole numbers from {first.tolist()} to {last.tolist()}"
    within = first.reshape(shape), last.reshape(shape)
    return schema.Input(np.float32, shape, within, is_whole=True, rule=rule)


def by_export(predict: Predict, spaces: Spaces | None = None) -> Method:
    def act(request: Arrays) -> np.ndarray:
        return predict_table(predict, request)["action"]

    return lambda instance, _: answer_with(instance, act, spaces)


def answer_with(
    instance: Instance, act: Callable[[Arrays], np.ndarray], spaces: Spaces | None = None
) -> Json:
    """Acts on each row, or plays. Without `spaces`, observations are plain and have no mask."""

    def request(rows: np.ndarray) -> Arrays:
        return spaces.request(rows) if spaces else {OBSERVATION: rows}

    if not isinstance(instance, Episodes):
        named = request(instance) if isinstance(instance, np.ndarray) else instance
        return {"actions": act(named).tolist()}
    from zoo.problems.control import environments

    masked = bool(spaces and spaces.is_masked)
    return {"returns": environments.play(instance, lambda x: act(request(x)), masked).tolist()}
