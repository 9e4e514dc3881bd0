"""Scenarios from `.scen` files, JSON and arrays, refused if no plan could ever satisfy them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo.errors import UserError, require, warn_once
from zoo.files import text
from zoo.problems.pathfinding import movingai
from zoo.problems.pathfinding.instances import Options, Scenario, check_size

MAX_FILE_BYTES = 32 << 20


def read_scenario(path: Path, options: Options) -> Scenario:
    content = text.read_text(path, MAX_FILE_BYTES)
    if path.suffix.lower() == ".json" or content.lstrip()[0] in "{[":
        return parse_scenario(text.parse_json(content), options)
    require(
        path.suffix.lower() != ".map",
        "this is a map, and has no robots. Give a .scen as --input, and this file as --map.",
    )
    robots = movingai.parse_scenario(content, options.agents)
    map_path = Path(options.map) if options.map else _find_map(path, robots[0].map_name)
    free = read_map(map_path)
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
    given = text.fields(content, "the scenario", ("starts", "goals"), ("grid", "name"))
    if "grid" in given:
        free = _parse_grid(given["grid"])
        if options.map is not None:
            warn_once("The scenario has its own grid, so --map does not apply.")
    else:
        require(options.map is not None, "the scenario has no 'grid'. Add one, or pass --map.")
        free = read_map(Path(str(options.map)))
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
        if len(name) < 200 and (folder / name).is_file():
            return folder / name
    raise UserError(f"its map {name[:80]} is not beside it or in maps/. Name it with --map.")


def read_map(path: Path) -> np.ndarray:
    with text.naming(path):
        return movingai.parse_map(text.read_text(path, MAX_FILE_BYTES))


def _parse_grid(grid: Any) -> np.ndarray:
    if text.is_list(grid) and all(map(_is_letters, grid)):
        rows = ["".join(row).translate(str.maketrans("01", ".@")) for row in grid]
        return movingai.parse_rows(rows, [f"grid row {row}" for row in range(len(rows))])
    cells = _array(grid)
    require(
        cells.ndim == 2 and cells.size > 0 and bool(np.isin(cells, (0, 1)).all()),
        'grid must be equally long rows of 0 (free) and 1 (blocked), or of letters, as in "..@.".',
    )
    return cells == 0


def _is_letters(row: Any) -> bool:
    return isinstance(row, str) or (text.is_list(row) and all(isinstance(x, str) for x in row))


def _points(listed: Any, name: str) -> np.ndarray:
    points = _array(listed)
    require(
        points.shape[1:] == (2,)
        and len(points) > 0
        and bool((np.abs(points) < 2**31).all())
        and bool((points % 1 == 0).all()),
        f"{name} must list at least one cell as two whole numbers, x (column) and y (row).",
    )
    return points.astype(np.int64)


def _array(content: Any) -> np.ndarray:
    try:
        return np.array(content, float)
    except (TypeError, ValueError, OverflowError):
        return np.zeros(0)


def _checked(
    free: np.ndarray, starts: np.ndarray, goals: np.ndarray, names: Sequence[str], options: Options
) -> Scenario:
    from scipy import ndimage

    check_size(free.size, len(starts))
    (height, width), cells = free.shape, []
    for kind, points in (("start", starts), ("goal", goals)):
        for robot in np.flatnonzero(~_are_free(free, points)).tolist():
            x, y = points[robot]
            is_inside = 0 <= x < width and 0 <= y < height
            fault = (
                "is blocked" if is_inside else f"is outside the map ({width} wide, {height} high)"
            )
            fits_swapped = _are_free(free, np.concatenate([starts, goals])[:, ::-1]).all()
            hint = " With x and y swapped, all would fit." * bool(fits_swapped)
            raise UserError(
                f"{names[robot]}: the {kind} ({x}, {y}) {fault}. x is the column and y the row, "
                f"counted from 0.{hint}"
            )
        cells.append(points @ [1, width])
        _, firsts, groups = np.unique(cells[-1], return_index=True, return_inverse=True)
        for robot in np.flatnonzero(firsts[groups] != np.arange(len(points))).tolist():
            x, y = points[robot]
            raise UserError(
                f"{names[firsts[groups[robot]]]} and {names[robot]} share the {kind} ({x}, {y}), "
                "so no plan is possible: a cell holds one robot, and a robot stays at its goal."
            )
    areas = ndimage.label(free)[0].ravel()
    for robot in np.flatnonzero(areas[cells[0]] != areas[cells[1]]).tolist():
        x, y = goals[robot]
        raise UserError(f"{names[robot]}: walls cut the goal ({x}, {y}) off from the start.")
    return Scenario(free, cells[0], cells[1], options.max_steps)


def _are_free(free: np.ndarray, points: np.ndarray) -> np.ndarray:
    inside = points.clip(0, np.array(free.shape[::-1]) - 1)
    return (inside == points).all(axis=1) & free[inside[:, 1], inside[:, 0]]
