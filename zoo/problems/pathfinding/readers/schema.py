"""The JSON form of a scenario: a grid, and each robot's start and goal."""

from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, ValidationInfo

from zoo.errors import require
from zoo.files import plain
from zoo.files.schema import HERE, Schema
from zoo.problems.pathfinding.instances import MAX_ROBOTS, check_size
from zoo.problems.pathfinding.readers import movingai


def _free_cells(grid: Any) -> np.ndarray:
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


def _points(content: Any, info: ValidationInfo) -> np.ndarray:
    if plain.is_list(content):  # Too many robots are refused before each one is checked.
        robots = (info.context or {}).get("agents") or len(content)
        if (grid := info.data.get("grid")) is not None:
            check_size(grid.size, robots)
        require(
            robots <= MAX_ROBOTS,
            f"{robots:,} robots are over the limit of {MAX_ROBOTS:,}. Take fewer with --agents.",
        )
    points = plain.rows(content, HERE, "[[0, 0], [4, 1]]")
    wanted = "two whole numbers, x (column) and y (row)"
    require(points.shape[1:] == (2,), f"{HERE} must list at least one cell as {wanted}.")
    is_whole = (np.abs(points) < 2**31) & (points == points.round())
    if (odd := np.flatnonzero(~is_whole.all(axis=1))).size:
        raise plain.mismatch(points[odd[0]].tolist(), f"{HERE}[{odd[0]}]", wanted)
    return points.astype(np.int64)


Grid = Annotated[np.ndarray, BeforeValidator(_free_cells)]
"""Rows of map letters, or of 0 (free) and 1 (blocked). It is read as a mask of the free cells."""
Points = Annotated[np.ndarray, BeforeValidator(_points)]
"""One [x, y] for each robot, where x is the column and y is the row."""


class Scenario(Schema):
    """A whole scenario. The grid may be left out if `--map` names a map file."""

    example = '{"grid": ["...", "@.@"], "starts": [[0, 0]], "goals": [[2, 0]]}'

    grid: Grid | None = None
    starts: Points
    goals: Points
