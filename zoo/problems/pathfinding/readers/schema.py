"""The JSON forms of a scenario and of a stream: a grid, starts, and goals or tasks."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, ValidationInfo

from zoo.errors import require
from zoo.files import plain
from zoo.files.schema import HERE, Schema, listed
from zoo.problems.pathfinding.instances import (
    HEADINGS,
    MAX_ERRANDS,
    MAX_ROBOTS,
    MAX_STEPS,
    check_size,
)
from zoo.problems.pathfinding.readers import movingai
from zoo.problems.pathfinding.readers.cells import NO_DWELL, Errands, Places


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


def _tasks(content: Any) -> Any:
    if not plain.is_list(content) or len(content) == 0:
        raise plain.mismatch(content, HERE, "a list of at least one task, such as [[2, 0], [1, 1]]")
    return content


def errands(tasks: Any, name: Callable[[int], str]) -> Errands:
    """Reads tasks, each of which is one errand or a list of them. `name` names a task's place."""
    too_many = f"there are over {MAX_ERRANDS:,} errands, which is the limit."
    require(len(tasks) <= MAX_ERRANDS, too_many)
    rows, bounds = [], [0]
    for index, task in enumerate(tasks.tolist() if isinstance(tasks, np.ndarray) else tasks):
        is_several = plain.is_list(task) and len(task) > 0 and plain.is_list(task[0])
        for errand in task if is_several else [task]:
            if (row := _errand(errand)) is None:
                wanted = "[x, y] or [x, y, steps to stay] in whole numbers, or a list of those"
                raise plain.mismatch(task, name(index), wanted)
            rows.append(row)
        bounds.append(len(rows))
        require(len(rows) <= MAX_ERRANDS, too_many)
    table, ends = np.array(rows), np.array(bounds)
    places = Places(table[:, :2], lambda row: name(int(np.searchsorted(ends, row, "right")) - 1))
    return Errands(places, table[:, 2], ends)


def _errand(content: Any) -> list[int] | None:
    numbers = list(map(plain.to_float, content)) if plain.is_list(content) else []
    whole = [int(x) for x in numbers if x is not None and abs(x) < 2**31 and x % 1 == 0]
    if len(whole) != len(numbers) or len(whole) not in (2, 3):
        return None
    if len(whole) == 2:
        return [*whole, NO_DWELL]
    return whole if 0 <= whole[2] <= MAX_STEPS else None


def heading(content: Any, name: str) -> int:
    """Reads a heading's number, its name or the name's first letter."""
    written = str(content).strip().lower()
    for number, word in enumerate(HEADINGS):
        if written in (word, word[0]) or plain.to_float(content) == number:
            return number
    raise plain.mismatch(content, name, "east, south, west or north, or 0 to 3 in that order")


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
    headings: Annotated[list[Any], listed('["east", "north"]')] | None = None
    tasks: None = None
    """With tasks, the input is a `Stream`. The key is here so that a misspelling is recognised."""


class Stream(Schema):
    """A stream of tasks. `errands` reads them."""

    example = '{"grid": ["...", "@.@"], "starts": [[0, 0]], "tasks": [[2, 0], [1, 1]]}'
    refused: ClassVar = {
        "goals": "give either 'goals', one for each robot, or a stream of 'tasks', but not both."
    }

    grid: Grid | None = None
    starts: Points
    tasks: Annotated[Any, BeforeValidator(_tasks)]
    headings: Annotated[list[Any], listed('["east", "north"]')] | None = None
