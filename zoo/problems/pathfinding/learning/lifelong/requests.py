"""What the signatures for streams of goals are sent. This needs no TensorFlow."""

import numpy as np

from zoo.core.problem import Budget, Method, Predict
from zoo.core.types import Arrays, Json
from zoo.errors import require
from zoo.exporting.requests import only_row
from zoo.problems.pathfinding.instances import MOVES, Stream
from zoo.problems.pathfinding.solvers.lifelong import runs
from zoo.problems.pathfinding.solvers.lifelong.guidance import NO_WAY, GoalTables, Guidance

ON_ANY_MAP, ON_FIXED_MAP = "guided_step", "map_step"
RADIUS = 3
STATE_SIZE, _NEAREST = 7, 3
"""A robot's state holds the fields of `fleet.Robots`, and then the number of the step."""

_SQUARE = [(y, x) for y in range(-RADIUS, RADIUS + 1) for x in range(-RADIUS, RADIUS + 1)]
_FARTHER = [
    cell for reach in range(2, RADIUS + 1) for cell in _SQUARE if np.abs(cell).sum() == reach
]
OFFSETS = np.array([*MOVES, *_FARTHER], np.int32)
"""The cells that a robot sees, as (row, column), nearest first. They begin with its five moves."""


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
        "robot_count": len(cells),
        "positions": points,
        "goals": np.where(goals[:, None] < 0, -1, grid.points(goals)),
        "cost_to_go": np.where(is_open, tables.values[rows[:, None], seen], NO_WAY),
        "move_costs": tables.costs(cells),
        "state": state,
        "seed": seed,
    }
    return as_request(row)


def as_request(row: Json) -> Arrays:
    return {name: np.asarray(value, np.int32)[None] for name, value in row.items()}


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


def by_export(arguments: Json, predict: Predict) -> Method:
    def make_planner(stream: Stream, budget: Budget) -> runs.Planner:
        require_lifelong(arguments)
        return planner(predict, GoalTables(Guidance.of(stream)), len(stream.starts), budget.seed)

    return runs.as_method(make_planner)
