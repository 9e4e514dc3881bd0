"""Reads scenarios and streams from `.scen` files, JSON, the League's files and arrays."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo.errors import UserError, require, warn_once
from zoo.files import plain, text
from zoo.problems.pathfinding.instances import Options, Scenario, Stream
from zoo.problems.pathfinding.readers import league, movingai, schema
from zoo.problems.pathfinding.readers.cells import Places, checked_scenario, checked_stream

MAX_FILE_BYTES = 32 << 20


def read_scenario(path: Path, options: Options) -> Scenario | Stream:
    content = text.read_text(path, MAX_FILE_BYTES, options.encoding)
    if text.is_json(path, content):
        return parse_scenario(text.parse_json(content), options, path, content)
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
    ends = np.array([(robot.start, robot.goal) for robot in robots]).swapaxes(0, 1)
    starts, goals = (Places(points, lambda row: f"line {robots[row].line}") for points in ends)
    return checked_scenario(free, starts, goals, options)


def parse_scenario(
    content: Any, options: Options, source: Path = Path("The scenario"), written: str = ""
) -> Scenario | Stream:
    """Reads a JSON form, as plain Python objects. Without a `grid`, the map is `--map`.

    `source` and `written` are the path and the text of the file that held it, if there was one.
    """
    if _has_key(content, "mapfile", "agentfile", "taskfile"):
        return _read_league(content, options, source, written)
    if _has_key(content, "tasks"):
        stream = schema.Stream.read(content, "the scenario", agents=options.agents, lifelong=True)
        tasks = Places(stream.tasks, "tasks[{}]".format)
        free, starts = _grid(stream.grid, options), _first_robots(stream.starts, options)
        return checked_stream(free, starts, tasks, options)
    given = schema.Scenario.read(content, "the scenario", agents=options.agents)
    free, counts = _grid(given.grid, options), (len(given.starts), len(given.goals))
    require(counts[0] == counts[1], "there are {} starts but {} goals.".format(*counts))
    starts, goals = (_first_robots(points, options) for points in (given.starts, given.goals))
    return checked_scenario(free, starts, goals, options)


def _has_key(content: Any, *keys: str) -> bool:
    given = content.items() if isinstance(content, Mapping) else ()
    return any(plain.bare_key(key) in keys and value is not None for key, value in given)


def _grid(free: np.ndarray | None, options: Options) -> np.ndarray:
    if free is None:
        require(options.map is not None, "the scenario has no 'grid'. Add one, or pass --map.")
        return read_map(Path(str(options.map)), options.encoding)
    if options.map is not None:
        warn_once("The scenario has its own grid, so --map does not apply.")
    return free


def _first_robots(points: np.ndarray, options: Options) -> Places:
    count = options.agents or len(points)
    require(
        count <= len(points), f"--agents is {count}, but there are only {len(points):,} robots."
    )
    return Places(points[:count], "robot {}".format)


def _read_league(content: Any, options: Options, source: Path, written: str) -> Stream:
    """Reads the files that the League's JSON names."""
    setting = league.Setting.read(content, "the scenario")
    setting.warn_of_other_rules(source)

    def find(key: str, name: str) -> Path:
        path = source.parent / name.replace("\\", "/")
        lines = (n for n, line in text.numbered_lines(written) if key.lower() in line.lower())
        place = next((f"line {line}: " for line in lines), "")
        require(os.path.isfile(path), f"{place}'{key}' names {path}, which is no file.")
        return path

    def listed(path: Path) -> tuple[Places, int]:
        with text.naming(path):
            cells = text.read_text(path, MAX_FILE_BYTES, options.encoding)
            return league.parse_cells(cells, path, free.shape)

    free = read_map(Path(options.map or find("mapFile", setting.map_file)), options.encoding)
    agent_file, robots = find("agentFile", setting.agent_file), options.agents or setting.team_size
    starts, count_line = listed(agent_file)
    require(
        robots <= len(starts.points),
        f"{agent_file}: line {count_line}: there are only {len(starts.points):,} starts, but "
        f"{'--agents' if options.agents else 'teamSize'} is {robots:,}.",
    )
    tasks, _ = listed(find("taskFile", setting.task_file))
    return checked_stream(free, starts._replace(points=starts.points[:robots]), tasks, options)


def _find_map(scenario: Path, name: str) -> Path:
    folders = scenario.parent, scenario.parent / "maps", scenario.resolve().parent.parent / "maps"
    for folder in folders:
        if os.path.isfile(folder / name):  # Path.is_file raises if the name is too long.
            return folder / name
    raise UserError(f"its map '{name[:80]}' is not beside it or in maps/. Name it with --map.")


def read_map(path: Path, encoding: str | None = None) -> np.ndarray:
    with text.naming(path):
        return movingai.parse_map(text.read_text(path, MAX_FILE_BYTES, encoding))
