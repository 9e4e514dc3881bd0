"""Scenarios from `.scen` files, JSON and arrays, refused if no plan could ever satisfy them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo.errors import UserError, require, warn_once
from zoo.files import plain, text
from zoo.problems.pathfinding.instances import Options, Scenario, check_size
from zoo.problems.pathfinding.readers import movingai

MAX_FILE_BYTES = 32 << 20
_EXAMPLE = '{"grid": ["...", "@.@"], "starts": [[0, 0]], "goals": [[2, 0]]}'


def read_scenario(path: Path, options: Options) -> Scenario:
    content = text.read_text(path, MAX_FILE_BYTES, options.encoding)
    if text.is_json(path, content):
        return parse_scenario(text.parse_json(content), options)
    require(
        path.suffix.lower() != ".map" and not content.startswith("type "),
        "this is a map, and has no robots. Give a .scen as --input, and this file as --map.",
    )
    robots = movingai.parse_scenario(content, options.agents)
    map_path = Path(options.map) if options.map else _find_map(path, robots[0].map_name)
    free = read_map(map_path, options.encoding)
    for robot in robots:
        require(
            robot.map_name == robots[0].map_name,
            f"line {robot.line} is for {robot.map_name}, and the first for {robots[0].map_name}.",
        )
        require(
            robot.size == free.shape[::-1],
            f"line {robot.line} is for a map {robot.size[0]} wide and {robot.size[1]} high, but "
            f"{map_path} is {free.shape[1]} wide and {len(free)} high.",
        )
    if map_path.name.lower() != robots[0].map_name.lower():
        warn_once(f"{path} is for {robots[0].map_name}, but the map is {map_path.name}.")
    starts, goals = np.array([(robot.start, robot.goal) for robot in robots]).swapaxes(0, 1)
    return _checked(free, starts, goals, [f"line {robot.line}" for robot in robots], options)


def parse_scenario(content: Any, options: Options) -> Scenario:
    """`grid` holds rows of map letters, or of numbers with 0 for free. `--map` may stand for it."""
    given = plain.fields(
        content, "the scenario", ("starts", "goals"), ("grid",), example=_EXAMPLE, keep_nulls=False
    )
    if "grid" in given:
        free = _parse_grid(given["grid"])
        if options.map is not None:
            warn_once("The scenario has its own grid, so --map does not apply.")
    else:
        require(options.map is not None, "the scenario has no 'grid'. Add one, or pass --map.")
        free = read_map(Path(str(options.map)), options.encoding)
    if plain.is_list(given["starts"]):  # Before the time that it takes to check each one.
        check_size(free.size, options.agents or len(given["starts"]))
    starts, goals = (_points(given[key], key) for key in ("starts", "goals"))
    require(len(starts) == len(goals), f"there are {len(starts)} starts but {len(goals)} goals.")
    count = options.agents or len(starts)
    require(
        count <= len(starts), f"--agents is {count}, but there are only {len(starts):,} robots."
    )
    names = [f"robot {robot}" for robot in range(count)]
    return _checked(free, starts[:count], goals[:count], names, options)


def _find_map(scenario: Path, name: str) -> Path:
    folders = scenario.parent, scenario.parent / "maps", scenario.resolve().parent.parent / "maps"
    for folder in folders:
        if os.path.isfile(folder / name):  # Path.is_file raises if the name is too long.
            return folder / name
    raise UserError(f"its map '{name[:80]}' is not beside it or in maps/. Name it with --map.")


def read_map(path: Path, encoding: str | None = None) -> np.ndarray:
    with text.naming(path):
        return movingai.parse_map(text.read_text(path, MAX_FILE_BYTES, encoding))


def _parse_grid(grid: Any) -> np.ndarray:
    if plain.is_list(grid) and all(map(_is_letters, grid)):
        rows = ["".join(row).translate(str.maketrans("01", ".@")) for row in grid]
        return movingai.parse_rows(rows, [f"grid row {row}" for row in range(len(rows))])
    try:
        cells = np.array(grid, float)  # Here true and false count too, as in a mask of walls.
    except (TypeError, ValueError, OverflowError):
        cells = np.zeros(0)
    require(
        cells.ndim == 2 and cells.size > 0 and bool(np.isin(cells, (0, 1)).all()),
        'grid must be equally long rows of 0 (free) and 1 (blocked), or of letters, as in "..@.".',
    )
    return cells == 0


def _is_letters(row: Any) -> bool:
    """Whether the row is text, whole or letter by letter."""
    if not plain.is_list(row):
        return isinstance(row, str)
    return all(isinstance(cell, str) and 1 in (len(cell), len(row)) for cell in row)


def _points(content: Any, name: str) -> np.ndarray:
    points = plain.rows(content, name, "[[0, 0], [4, 1]]")
    wanted = "two whole numbers, x (column) and y (row)"
    require(points.shape[1:] == (2,), f"{name} must list at least one cell as {wanted}.")
    is_whole = (np.abs(points) < 2**31) & (points == points.round())
    if (odd := np.flatnonzero(~is_whole.all(axis=1))).size:
        raise plain.mismatch(points[odd[0]].tolist(), f"{name}[{odd[0]}]", wanted)
    return points.astype(np.int64)


def _checked(
    free: np.ndarray, starts: np.ndarray, goals: np.ndarray, names: Sequence[str], options: Options
) -> Scenario:
    from scipy import ndimage

    check_size(free.size, len(starts))
    # Rows and columns are easily mixed up.
    fits_swapped = _are_free(free, np.concatenate([starts, goals])[:, ::-1]).all()
    hint = " With x and y swapped, all would fit." if fits_swapped else ""
    start_cells = _cells(free, starts, "start", names, hint)
    goal_cells = _cells(free, goals, "goal", names, hint)
    areas = ndimage.label(free)[0].ravel()
    if (odd := np.flatnonzero(areas[start_cells] != areas[goal_cells])).size:
        x, y = goals[odd[0]]
        raise UserError(f"{names[odd[0]]}: walls cut the goal ({x}, {y}) off from the start.")
    return Scenario(free, start_cells, goal_cells, options.max_steps)


def _cells(
    free: np.ndarray, points: np.ndarray, kind: str, names: Sequence[str], hint: str
) -> np.ndarray:
    """The points' cells, which must be free and distinct."""
    height, width = free.shape
    if (odd := np.flatnonzero(~_are_free(free, points))).size:
        x, y = points[odd[0]]
        is_inside = 0 <= x < width and 0 <= y < height
        fault = "is blocked" if is_inside else f"is outside the map ({width} wide, {height} high)"
        raise UserError(
            f"{names[odd[0]]}: the {kind} ({x}, {y}) {fault}. x is the column and y the row, "
            f"counted from 0.{hint}"
        )
    owners: dict[tuple[int, int], str] = {}
    for name, (x, y) in zip(names, points.tolist(), strict=True):
        require(
            owners.setdefault((x, y), name) == name,
            f"{owners[x, y]} and {name} share the {kind} ({x}, {y}), so no plan is possible: a "
            "cell holds one robot, and a robot stays at its goal.",
        )
    return points @ [1, width]


def _are_free(free: np.ndarray, points: np.ndarray) -> np.ndarray:
    inside = points.clip(0, np.array(free.shape[::-1]) - 1)
    return (inside == points).all(axis=1) & free[inside[:, 1], inside[:, 0]]
