"""Answering episodes or observations through the export. This needs no TensorFlow."""

from collections.abc import Callable

import numpy as np

from zoo.core.problem import Method, Predict
from zoo.core.types import Arrays, Json
from zoo.exporting.requests import predict_table
from zoo.problems.control.instances import Episodes
from zoo.problems.control.spaces import OBSERVATION, Spaces

Instance = Episodes | np.ndarray | Arrays
"""Episodes to play, or rows to act on: plain observations, or the export's named inputs."""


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
