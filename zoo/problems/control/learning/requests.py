"""Answering episodes or observations through the export. This needs no TensorFlow."""

from collections.abc import Callable

import numpy as np

from zoo.core.problem import Method, Predict
from zoo.core.types import Json
from zoo.exporting.requests import predict_table
from zoo.problems.control.instances import Episodes


def by_export(predict: Predict) -> Method:
    def act(observations: np.ndarray) -> np.ndarray:
        return predict_table(predict, {"observation": observations})["action"]

    return lambda instance, _: answer_with(instance, act)


def answer_with(instance: Episodes | np.ndarray, act: Callable[[np.ndarray], np.ndarray]) -> Json:
    if isinstance(instance, np.ndarray):
        return {"actions": act(instance).tolist()}
    from zoo.problems.control import environments

    return {"returns": environments.play(instance, act).tolist()}
