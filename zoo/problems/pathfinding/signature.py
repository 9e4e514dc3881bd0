"""The export's signatures, and clients that plan scenarios and streams of goals through them."""

from collections.abc import Sequence

import numpy as np

from zoo.core.methods import Budget, Method, Predict
from zoo.core.types import Arrays, Json
from zoo.errors import require
from zoo.exporting.requests import only_row
from zoo.exporting.schema import SEED, Input, Output, Signature
from zoo.problems.pathfinding.instances import (
    MAX_CELLS,
    MAX_ROBOTS,
    MAX_STEPS,
    MOVES,
    Scenario,
    Stream,
    offsets_within,
)
from zoo.problems.pathfinding.solution import OUT_OF_STEPS, Plan, describe
from zoo.problems.pathfinding.solvers.lifelong import runs
from zoo.problems.pathfinding.solvers.lifelong.guidance import NO_WAY, GoalTables, Guidance

ON_ANY_MAP, ON_FIXED_MAP = "guided_step", "map_step"
RADIUS = 3
STATE_SIZE, _NEAREST = 7, 3
"""In a stream, a robot's state holds the fields of `PibtState`, and then the step's number."""

_BY_DISTANCE = sorted(offsets_within(RADIUS), key=lambda offset: np.abs(offset).sum())
OFFSETS = np.array([*MOVES, *_BY_DISTANCE[len(MOVES) :]], np.int32)
"""The cells that a robot sees, as (row, column), nearest first. They begin with its five moves."""

STATE_RULE = "zeros, or an earlier reply's, for each robot"
_MOST_COST = 1 << 30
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


_FLEET = {
    "robot_count": _ROBOT_COUNT,
    "positions": _POINTS,
    "goals": _POINTS,
    "state": Input(np.int32, ("robot_count", STATE_SIZE), within=(0, _MOST_COST), rule=STATE_RULE),
    "seed": SEED,
}
_MOVED = {
    "next_positions": _NEXT_POSITIONS,
    "next_state": Output(np.int32, ("state", STATE_SIZE), echoes="state"),
    "has_way": Output(np.bool_, ("positions",)),
}
GUIDED_STEP = Signature(
    inputs={
        **_FLEET,
        **_SIDES,
        "cost_to_go": Input(np.int32, ("robot_count", len(OFFSETS)), within=(-1, _MOST_COST)),
        "move_costs": Input(np.int32, ("robot_count", len(MOVES)), within=(0, 255)),
    },
    outputs=_MOVED,
)


def map_step(cells: int = MAX_CELLS) -> Signature:
    """Returns the signature for a step on a map of `cells` cells that is built into the export."""
    blocked = {
        "blocked_count": Input(np.int32, within=(0, cells)),
        "blocked": Input(np.int32, ("blocked_count", 2)),
    }
    return Signature(_FLEET | blocked, _MOVED)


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


def for_any_map(
    tables: GoalTables,
    cells: np.ndarray,
    goals: np.ndarray,
    state: np.ndarray,
    seed: int,
    is_open: np.ndarray | None = None,
) -> Arrays:
    """Builds a request of one row, in which each robot brings the part of its table that it sees.

    `is_open` says which cells may be entered, if those are not all that the tables know as free.
    """
    grid, rows = tables.guidance.grid, tables.rows(goals)
    (height, width), points = grid.free.shape, grid.points(cells)
    x, y = points[:, :1] + OFFSETS[:, 1], points[:, 1:] + OFFSETS[:, 0]
    is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    seen = np.where(is_inside, y * width + x, 0)
    is_open = is_inside if is_open is None else is_inside & is_open[seen]
    row = {
        "height": height,
        "width": width,
        "positions": points,
        "goals": np.where(goals[:, None] < 0, -1, grid.points(goals)),
        "cost_to_go": np.where(is_open, tables.values[rows[:, None], seen], NO_WAY),
        "move_costs": tables.costs(cells),
        "state": state,
        "seed": seed,
    }
    return GUIDED_STEP.request([row])


def send(predict: Predict, request: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Returns the robots' next positions and state."""
    reply = only_row(predict(request, ON_ANY_MAP))
    return reply["next_positions"], reply["next_state"]


def shift_progress(state: np.ndarray, longer: np.ndarray) -> None:
    """Keeps robots from counting as stalled, or as advancing, because their tables have changed."""
    state[:, _NEAREST] = np.maximum(state[:, _NEAREST] + longer, 0)


def require_lifelong(arguments: Json) -> None:
    require(
        arguments.get("lifelong_width"),
        "This model was not trained for streams of goals. Use the shipped model, or add that part "
        "with --gin_file=pathfinding/lifelong and --init. --method=guided needs no network.",
    )


def planner(predict: Predict, tables: GoalTables, robots: int, seed: int) -> runs.Planner:
    state, width = np.zeros((robots, STATE_SIZE), np.int32), tables.guidance.grid.free.shape[1]

    def step(cells: np.ndarray, goals: np.ndarray) -> np.ndarray:
        points, state[:] = send(predict, for_any_map(tables, cells, goals, state, seed))
        return points @ [1, width]

    return step


def stream_by_export(arguments: Json, predict: Predict) -> Method:
    def make_planner(stream: Stream, budget: Budget) -> runs.Planner:
        require_lifelong(arguments)
        return planner(predict, GoalTables(Guidance.of(stream)), len(stream.starts), budget.seed)

    return runs.as_method(make_planner)
