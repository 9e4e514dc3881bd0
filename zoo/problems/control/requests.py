"""Answering episodes or observations through the export. This needs no TensorFlow."""

from collections.abc import Callable

import numpy as np

from zoo.core.problem import Method, Predict
from zoo.core.types import Json
from zoo.errors import UserError
from zoo.problems.control.instances import Episodes
from zoo.serving.deployment import MAX_BATCH_ROWS


def by_export(predict: Predict) -> Method:
    def act(observations: np.ndarray) -> np.ndarray:
        actions = []
        for first in range(0, len(observations), MAX_BATCH_ROWS):
            reply = predict({"observation": observations[first : first + MAX_BATCH_ROWS]})
            for row in np.flatnonzero(reply["status"] != "ok"):
                raise UserError(f"Observation {first + row + 1}: {reply['status'][row]}.")
            actions.append(reply["action"])
        return np.concatenate(actions)

    return lambda instance, _: answer_with(instance, act)


def answer_with(instance: Episodes | np.ndarray, act: Callable[[np.ndarray], np.ndarray]) -> Json:
    if isinstance(instance, np.ndarray):
        return {"actions": act(instance).tolist()}
    from zoo.problems.control import environments

    return {"returns": environments.play(instance, act).tolist()}
