"""The export's signatures, and a client that plans a scenario through them."""

from collections.abc import Sequence

import numpy as np

from zoo.core.methods import Budget, Method, Predict
from zoo.core.types import Arrays, Json
from zoo.exporting.requests import only_row
from zoo.exporting.schema import SEED, Input, Output, Signature
from zoo.problems.pathfinding.instances import MAX_CELLS, MAX_ROBOTS, MAX_STEPS, Scenario
from zoo.problems.pathfinding.solution import OUT_OF_STEPS, Plan, describe

ON_ANY_MAP, ON_FIXED_MAP = "corrections", "map_step"
STATE_SIZE = 7
"""In `map_step`, a robot's state holds the fields of `fleet.priorities.State`."""
STATE_RULE = "zeros, or an earlier reply's, for each robot"
_MOST_STATE = 1 << 30
_SIDES = dict.fromkeys(("height", "width"), Input(np.int32, within=(1, MAX_CELLS)))
_ROBOT_COUNT = Input(np.int32, within=(1, MAX_ROBOTS))
_POINTS = Input(np.int32, ("robot_count", 2))
_NEXT_POSITIONS = Output(np.int32, ("positions", 2), echoes="positions")
_MAP = {
    **_SIDES,
    "grid": Input(
        np.int32, ("height", "width"), too_short="grid is smaller than height and width say"
    ),
    "robot_count": _ROBOT_COUNT,
    "goals": _POINTS,
}
PLAN = Signature(
    inputs={
        **_MAP,
        "starts": _POINTS,
        "max_steps": Input(np.int32, within=(0, MAX_STEPS)),
        "seed": SEED,
    },
    outputs={
        "solved": Output(np.bool_),
        "steps": Output(np.int32),
        "sum_of_costs": Output(np.int32, blank=-1),
        "positions": Output(np.int32, (None, "starts", 2), blank=-1),
    },
)
DISTANCES = Signature(_MAP, {"distances": Output(np.int16, ("goals", None, None, 2))})


def one_step(state_size: int) -> Signature:
    """Returns the signature `step`, whose state holds the network's memory."""
    return Signature(
        inputs={
            **_MAP,
            "positions": _POINTS,
            "state": Input(
                np.float32, ("robot_count", state_size), too_short=f"state must be {STATE_RULE}"
            ),
            "has_distances": Input(np.bool_),
            # Tables that are too small are no fault, as the export then computes its own.
            "distances": Input(np.int16, (None, None, None, 2)),
            "seed": SEED,
        },
        outputs={
            "next_positions": _NEXT_POSITIONS,
            "next_state": Output(np.float32, ("state", state_size), echoes="state"),
        },
    )


def corrections(inputs: int, outputs: int) -> Signature:
    """Returns the signature of the fleet's network alone, for a client that runs the search."""
    features = Input(np.float32, ("robot_count", inputs), within=(-1e6, 1e6))
    return Signature(
        {"robot_count": _ROBOT_COUNT, "features": features},
        {"corrections": Output(np.float32, ("features", outputs))},
    )


def map_step(cells: int = MAX_CELLS, turning: bool = False) -> Signature:
    """Returns the signature for a step on a map of `cells` cells that is built into the export."""
    inputs = {
        "robot_count": _ROBOT_COUNT,
        "positions": _POINTS,
        "goals": _POINTS,
        "state": Input(np.int32, ("robot_count", STATE_SIZE), (0, _MOST_STATE), rule=STATE_RULE),
        "seed": SEED,
        "blocked_count": Input(np.int32, within=(0, cells)),
        "blocked": Input(np.int32, ("blocked_count", 2)),
    }
    outputs = {
        "next_positions": _NEXT_POSITIONS,
        "next_state": Output(np.int32, ("state", STATE_SIZE), echoes="state"),
        "has_way": Output(np.bool_, ("positions",)),
    }
    if turning:
        inputs["headings"] = Input(np.int32, ("robot_count",))
        outputs["next_headings"] = Output(np.int32, ("headings",), echoes="headings")
    return Signature(inputs, outputs)


def _row(scenario: Scenario, seed: int = 0) -> Json:
    return {
        "grid": ~scenario.free,
        "goals": scenario.points(scenario.goals),
        "starts": scenario.points(scenario.starts),
        "max_steps": scenario.step_limit,
        "seed": seed,
    }


def for_distances(batch: Sequence[Scenario]) -> Arrays:
    return DISTANCES.request([_row(scenario) for scenario in batch])


def for_plan(batch: Sequence[Scenario], seed: int = 0) -> Arrays:
    return PLAN.request([_row(scenario, seed) for scenario in batch])


def for_first_step(batch: Sequence[Scenario], state_size: int) -> Arrays:
    def row(scenario: Scenario) -> Json:
        return _row(scenario) | {
            "positions": scenario.points(scenario.starts),
            "state": np.zeros((len(scenario.starts), state_size)),
            "has_distances": True,
            "distances": scenario.distances.reshape(-1, *scenario.free.shape, 2),
        }

    return one_step(state_size).request([row(scenario) for scenario in batch])


def by_export(predict: Predict) -> Method:
    def export(scenario: Scenario, budget: Budget) -> Json:
        reply = only_row(predict(for_plan([scenario], budget.seed)))
        positions = reply["positions"][: reply["steps"] + 1, : len(scenario.starts)]
        cells = positions @ [1, scenario.free.shape[1]]
        return describe(scenario, Plan(cells.T, OUT_OF_STEPS))

    return export
