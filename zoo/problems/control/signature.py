"""The export's signature, and a client that answers episodes or observations through it."""

from collections.abc import Callable

import numpy as np

from zoo.core.methods import Budget, Method, Predict
from zoo.core.types import Arrays, Json
from zoo.exporting import schema
from zoo.exporting.requests import predict_table
from zoo.problems.control.instances import Episodes
from zoo.problems.control.spaces import MASK, MEMORY, NEXT_MEMORY, Input, Spaces

Instance = Episodes | np.ndarray | Arrays
"""Episodes to play, or rows to act on: plain observations, or the export's named inputs."""
NO_ACTION = f"{MASK} must allow an action"
_LARGEST = np.finfo(np.float32).max


def signature_of(spaces: Spaces, memory: int = 0) -> schema.Signature:
    inputs = {part.name: _declare(part, spaces) for part in spaces.inputs}
    # A refused row holds the action for its observation with 0 in place of each invalid value.
    outputs = {
        x.name: schema.Output(np.int32 if x.is_whole else np.float32, tuple(x.shape), blank=None)
        for x in spaces.outputs
    }
    if memory:
        inputs[MEMORY] = _finite((memory,))
        outputs[NEXT_MEMORY] = schema.Output(np.float32, (memory,), echoes=MEMORY)
    return schema.Signature(inputs, outputs)


def _finite(shape: tuple[int, ...]) -> schema.Input:
    return schema.Input(np.float32, shape, within=(-_LARGEST, _LARGEST), rule="finite")


def _declare(part: Input, spaces: Spaces) -> schema.Input:
    shape = tuple(part.shape)
    if part.name == MASK and spaces.is_masked:
        return schema.Input(np.float32, shape, within=(0, 1), is_whole=True, rule="0 or 1")
    ranges = [spaces.states] if spaces.states else part.ranges
    if not ranges:
        return _finite(shape)
    first, count = np.transpose(ranges)
    last = first + count - 1
    if len(ranges) == 1:
        rule = f"a whole number from {first[0]} to {last[0]}"
    else:
        rule = f"whole numbers from {first.tolist()} to {last.tolist()}"
    within = first.reshape(shape), last.reshape(shape)
    return schema.Input(np.float32, shape, within, is_whole=True, rule=rule)


def with_statuses(spaces: Spaces, answer: Callable[[Arrays], Arrays]) -> Predict:
    """Gives each row of an answer on the host the status that the export would give it."""
    inputs = signature_of(spaces).inputs

    def predict(request: Arrays) -> Arrays:
        checks = {x.complaint(name): x.allows(request[name]) for name, x in inputs.items()}
        if spaces.is_masked:
            checks[NO_ACTION] = np.all([x.any(axis=1) for x in spaces.legal(request)], axis=0)
        status = np.array("ok")
        for complaint, passes in reversed(checks.items()):
            status = np.where(passes, status, complaint)
        with np.errstate(invalid="ignore"):
            return {**answer(request), "status": status}

    return predict


def by_export(predict: Predict, spaces: Spaces, memory: int = 0) -> Method:
    """Builds the method that asks an export, whose memory has this size."""

    def ask(request: Arrays, first_row: int = 1) -> Arrays:
        return predict_table(predict, request, first_row=first_row)

    def act(rows: np.ndarray, memories: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        reply = ask({**spaces.request(rows), **({MEMORY: memories} if memory else {})})
        return spaces.action_rows(reply), reply.get(NEXT_MEMORY, memories)

    def method(instance: Instance, _: Budget) -> Json:
        if isinstance(instance, Episodes):
            from zoo.problems.control import environments

            return {"returns": environments.play(instance, spaces, act, memory)}
        request = spaces.request(instance) if isinstance(instance, np.ndarray) else instance
        if not memory:
            return {"actions": spaces.nested_actions(ask(request))}
        # The rows are the steps of one episode, from its start.
        actions, remembered = [], np.zeros((1, memory), np.float32)
        for row in range(len(next(iter(request.values())))):
            step = {name: values[row : row + 1] for name, values in request.items()}
            reply = ask(step | {MEMORY: remembered}, first_row=row + 1)
            actions += spaces.nested_actions(reply)
            remembered = reply[NEXT_MEMORY]
        return {"actions": actions, NEXT_MEMORY: remembered[0].tolist()}

    return method
