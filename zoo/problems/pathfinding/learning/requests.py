"""Converts scenarios to export requests, and replies to answers, without TensorFlow."""

from collections.abc import Sequence

import numpy as np

from zoo.core.problem import Budget, Method, Predict
from zoo.core.types import Arrays, Json
from zoo.exporting.requests import only_row, padded
from zoo.problems.pathfinding.instances import Scenario
from zoo.problems.pathfinding.solution import OUT_OF_STEPS, Plan, describe


def for_distances(batch: Sequence[Scenario]) -> dict[str, np.ndarray]:
    height, width = np.array([scenario.free.shape for scenario in batch], np.int32).T
    return {
        "height": height,
        "width": width,
        "grid": padded([~scenario.free for scenario in batch], np.int32),
        "robot_count": np.array([len(scenario.goals) for scenario in batch], np.int32),
        "goals": padded([scenario.points(scenario.goals) for scenario in batch], np.int32),
    }


def for_plan(batch: Sequence[Scenario], seed: int = 0) -> dict[str, np.ndarray]:
    return for_distances(batch) | {
        "starts": padded([scenario.points(scenario.starts) for scenario in batch], np.int32),
        "max_steps": np.array([scenario.step_limit for scenario in batch], np.int32),
        "seed": np.full(len(batch), seed, np.int32),
    }


def for_first_step(batch: Sequence[Scenario], state_size: int) -> Arrays:
    request = for_plan(batch)
    del request["max_steps"]
    request["positions"] = request.pop("starts")
    tables = [scenario.distances.reshape(-1, *scenario.free.shape, 2) for scenario in batch]
    return request | {
        "state": np.zeros((*request["goals"].shape[:2], state_size), np.float32),
        "has_distances": np.ones(len(batch), bool),
        "distances": padded(tables, np.int16),
    }


def by_export(predict: Predict) -> Method:
    def export(scenario: Scenario, budget: Budget) -> Json:
        reply = only_row(predict(for_plan([scenario], budget.seed)))
        positions = reply["positions"][: reply["steps"] + 1, : len(scenario.starts)]
        return describe(scenario, Plan((positions @ [1, scenario.free.shape[1]]).T, OUT_OF_STEPS))

    return export
