"""The signature `guided_step`, and the planner that asks it for each step."""

import dataclasses

import numpy as np

from zoo.core.dispatch import ByKind
from zoo.core.methods import Budget, Method, Predict
from zoo.core.types import Arrays
from zoo.exporting.requests import only_row
from zoo.exporting.schema import Input, Signature
from zoo.problems.pathfinding.fleet import runs
from zoo.problems.pathfinding.fleet.guidance import NO_WAY, GoalTables, Guidance, Tolls
from zoo.problems.pathfinding.fleet.planner import Robots
from zoo.problems.pathfinding.instances import MAX_CELLS, MOVES, Fleet, Stream, offsets_within
from zoo.problems.pathfinding.signature import map_step

ON_ANY_MAP = "guided_step"
TOLLS = Tolls(congestion=2.0, contraflow=20.0)

_BY_DISTANCE = sorted(offsets_within(3), key=lambda offset: np.abs(offset).sum())
OFFSETS = np.array([*MOVES, *_BY_DISTANCE[len(MOVES) :]], np.int32)
"""The cells that a robot sees, as (row, column), nearest first. They begin with its five moves."""

GUIDED_STEP = Signature(
    inputs={
        **{name: each for name, each in map_step().inputs.items() if "blocked" not in name},
        **dict.fromkeys(("height", "width"), Input(np.int32, within=(1, MAX_CELLS))),
        "cost_to_go": Input(np.int32, ("robot_count", len(OFFSETS)), within=(-1, 1 << 30)),
        "move_costs": Input(np.int32, ("robot_count", len(MOVES)), within=(0, 255)),
    },
    outputs=map_step().outputs,
)


def can_steer(fleet: Fleet) -> bool:
    return isinstance(fleet, Stream) and not (fleet.turning or fleet.keep_gap)


def steering(predict: Predict) -> Method:
    def planner(stream: Stream, budget: Budget) -> _Client:
        return _Client(tables_for(stream), predict, budget.seed)

    return runs.as_method(planner)


def served(otherwise: Method, predict: Predict) -> Method:
    return ByKind({True: lambda: steering(predict), False: lambda: otherwise}, can_steer)


def tables_for(stream: Stream) -> GoalTables:
    robots = len(stream.starts)
    return GoalTables(Guidance.for_traffic(stream, stream.tasks.cells, robots, tolls=TOLLS))


@dataclasses.dataclass
class _Client:
    tables: GoalTables
    predict: Predict
    seed: int

    def __call__(self, robots: Robots, goals: np.ndarray, is_open: np.ndarray) -> Robots:
        request = request_for(self.tables, robots, goals, is_open, self.seed)
        reply = only_row(self.predict(request, ON_ANY_MAP))
        cells = reply["next_positions"] @ [1, self.tables.guidance.grid.free.shape[1]]
        return robots._replace(cells=cells, state=reply["next_state"])


def request_for(
    tables: GoalTables, robots: Robots, goals: np.ndarray, is_open: np.ndarray, seed: int
) -> Arrays:
    """Each robot brings the part of its table that it sees."""
    grid, rows = tables.guidance.grid, tables.rows(goals)
    (height, width), points = grid.free.shape, grid.points(robots.cells)
    x, y = points[:, :1] + OFFSETS[:, 1], points[:, 1:] + OFFSETS[:, 0]
    is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    seen = np.where(is_inside, y * width + x, 0)
    to_go = tables.values[rows[:, None], seen, 0]
    row = {
        "height": height,
        "width": width,
        "positions": points,
        "goals": np.where(goals[:, None] < 0, -1, grid.points(goals)),
        "cost_to_go": np.where(is_inside & is_open[seen], to_go, NO_WAY),
        "move_costs": tables.guidance.costs[robots.cells],
        "state": robots.state,
        "seed": seed,
    }
    return GUIDED_STEP.request([row])
