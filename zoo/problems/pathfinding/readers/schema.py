"""The JSON forms of a scenario and of a stream: a grid, starts, and goals or tasks."""

from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, ValidationInfo

from zoo.errors import require
from zoo.files import plain
from zoo.files.schema import HERE, Schema
from zoo.problems.pathfinding.instances import MAX_ROBOTS, MAX_TASKS, check_size
from zoo.problems.pathfinding.readers import movingai


def free_cells(grid: Any) -> np.ndarray:
    if plain.is_list(grid) and all(map(_is_letters, grid)):
        rows = ["".join(row).translate(str.maketrans("01", ".@")) for row in grid]
        return movingai.parse_rows(rows, [f"grid row {row}" for row in range(len(rows))])
    try:
        cells = np.array(grid, float)  # True and false are accepted here, as in a mask of walls.
    except (TypeError, ValueError, OverflowError):
        cells = np.zeros(0)
    require(
        cells.ndim == 2 and cells.size > 0 and bool(np.isin(cells, (0, 1)).all()),
        'grid must be equally long rows of 0 (free) and 1 (blocked), or of letters, as in "..@.".',
    )
    return cells == 0


def _is_letters(row: Any) -> bool:
    """Returns True if the row is text, either as one string or as a list of letters."""
    if not plain.is_list(row):
        return isinstance(row, str)
    return all(isinstance(cell, str) and 1 in (len(cell), len(row)) for cell in row)


def _robots(content: Any, info: ValidationInfo) -> np.ndarray:
    if plain.is_list(content):  # Too many robots are refused before each one is checked.
        robots = (info.context or {}).get("agents") or len(content)
        if (grid := info.data.get("grid")) is not None:
            check_size(grid.size, robots, (info.context or {}).get("lifelong", False))
        require(
            robots <= MAX_ROBOTS,
            f"{robots:,} robots are over the limit of {MAX_ROBOTS:,}. Take fewer with --agents.",
        )
    return _points(content)


def _tasks(content: Any) -> np.ndarray:
    fits = not plain.is_list(content) or len(content) <= MAX_TASKS
    require(fits, f"there are over {MAX_TASKS:,} tasks, which is the limit.")
    return _points(content)


def _points(content: Any) -> np.ndarray:
    points = plain.rows(content, HERE, "[[0, 0], [4, 1]]")
    wanted = "two whole numbers, x (column) and y (row)"
    require(points.shape[1:] == (2,), f"{HERE} must list at least one cell as {wanted}.")
    is_whole = (np.abs(points) < 2**31) & (points == points.round())
    if (odd := np.flatnonzero(~is_whole.all(axis=1))).size:
        raise plain.mismatch(points[odd[0]].tolist(), f"{HERE}[{odd[0]}]", wanted)
    return points.astype(np.int64)


Grid = Annotated[np.ndarray, BeforeValidator(free_cells)]
"""Rows of map letters, or of 0 (free) and 1 (blocked). It is read as a mask of the free cells."""
Points = Annotated[np.ndarray, BeforeValidator(_robots)]
"""One [x, y] for each robot, where x is the column and y is the row."""


class Scenario(Schema):
    """A whole scenario. The grid may be left out if `--map` names a map file."""

    example = '{"grid": ["...", "@.@"], "starts": [[0, 0]], "goals": [[2, 0]]}'

    grid: Grid | None = None
    starts: Points
    goals: Points
    tasks: None = None
    """With tasks, the input is a `Stream`. The key is here so that a misspelling is recognised."""


class Stream(Schema):
    """A stream of goals, which are dealt out to the robots in turn."""

    example = '{"grid": ["...", "@.@"], "starts": [[0, 0]], "tasks": [[2, 0], [1, 1]]}'
    refused: ClassVar = {
        "goals": "give either 'goals', one for each robot, or a stream of 'tasks', but not both."
    }

    grid: Grid | None = None
    starts: Points
    tasks: Annotated[np.ndarray, BeforeValidator(_tasks)]
