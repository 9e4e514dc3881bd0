"""Reads scenarios from `.scen` files, JSON and arrays, and refuses plainly impossible ones."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo.errors import UserError, require, warn_once
from zoo.files import text
from zoo.problems.pathfinding.instances import Options, Scenario, check_size
from zoo.problems.pathfinding.readers import movingai, schema

MAX_FILE_BYTES = 32 << 20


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
    """Reads the JSON form, as plain Python objects. Without a `grid`, the map is `--map`."""
    given = schema.Scenario.read(content, "the scenario", agents=options.agents)
    free, starts, goals = given.grid, given.starts, given.goals
    if free is None:
        require(options.map is not None, "the scenario has no 'grid'. Add one, or pass --map.")
        free = read_map(Path(str(options.map)), options.encoding)
    elif options.map is not None:
        warn_once("The scenario has its own grid, so --map does not apply.")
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
    """Converts [x, y] points to cell numbers, after checking that they are free and distinct."""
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
