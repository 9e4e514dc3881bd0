"""Reads scenarios and streams from `.scen` files, JSON, the League's files and arrays."""

import dataclasses
import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo.core.options import Stored, Waivers
from zoo.errors import UserError, require
from zoo.files import plain, text
from zoo.problems.pathfinding.instances import Options, Scenario, Stream
from zoo.problems.pathfinding.readers import league, movingai, schema
from zoo.problems.pathfinding.readers.cells import (
    Errands,
    Places,
    checked_scenario,
    checked_stream,
    with_motion,
)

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
    waivers, map_name = Waivers(options.ignore), robots[0].map_name
    map_path = _given_map(map_name, options, waivers) or _find_map(path, map_name)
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
    ends = np.array([(robot.start, robot.goal) for robot in robots]).swapaxes(0, 1)
    starts, goals = (Places(points, lambda row: f"line {robots[row].line}") for points in ends)
    scenario = checked_scenario(free, starts, goals, options)
    return with_motion(dataclasses.replace(scenario, ignored=tuple(waivers.used)), options)


def parse_scenario(
    content: Any, options: Options, source: Path = Path("The scenario"), written: str = ""
) -> Scenario | Stream:
    """Reads a JSON form, as plain Python objects. Without a `grid`, the map is `--map`.

    `source` and `written` are the path and the text of the file that held it, if there was one.
    """
    if _has_key(content, "mapfile", "agentfile", "taskfile"):
        return with_motion(_read_league(content, options, source, written), options)
    fleet: Scenario | Stream
    given: schema.Scenario | schema.Stream
    if _has_key(content, "tasks"):
        given = schema.Stream.read(content, "the scenario", agents=options.agents, lifelong=True)
        errands = schema.errands(given.tasks, _namer(written, "tasks"))
        free, starts = _grid(given.grid, options), _first_robots(given.starts, options)
        fleet = checked_stream(free, starts, errands, options, None)
    else:
        given = schema.Scenario.read(content, "the scenario", agents=options.agents)
        free, counts = _grid(given.grid, options), (len(given.starts), len(given.goals))
        require(counts[0] == counts[1], "there are {} starts but {} goals.".format(*counts))
        starts, goals = (_first_robots(points, options) for points in (given.starts, given.goals))
        fleet = checked_scenario(free, starts, goals, options)
    if given.headings is not None:
        counts, name = (len(given.starts), len(given.headings)), _namer(written, "headings")
        require(counts[0] == counts[1], "there are {} starts but {} headings.".format(*counts))
        headings = np.array([_heading(given.headings[n], n, name) for n in range(counts[0])])
        fleet = dataclasses.replace(fleet, headings=headings[: len(fleet.starts)])
    return with_motion(fleet, options)


def _heading(content: Any, robot: int, name: Callable[[int], str]) -> int:
    try:
        return schema.heading(content, "")
    except UserError as error:
        raise UserError(f"{name(robot)}{error}") from None


def _namer(written: str, key: str) -> Callable[[int], str]:
    """Returns a function that names an item of a list in a JSON text, with the item's line."""

    def name(index: int) -> str:
        if not (found := re.search(rf'"{key}"\s*:\s*\[\s*', written, re.IGNORECASE)):
            return f"{key}[{index}]"
        decoder, comma, place = json.JSONDecoder(), re.compile(r"[\s,]*"), found.end()
        for _ in range(index):
            after = comma.match(written, decoder.raw_decode(written, place)[1])
            place = after.end() if after else place
        line = written.count("\n", 0, place) + 1
        return f"line {line}: {key}[{index}]"

    return name


def _has_key(content: Any, *keys: str) -> bool:
    given = content.items() if isinstance(content, Mapping) else ()
    return any(plain.bare_key(key) in keys and value is not None for key, value in given)


def _grid(free: np.ndarray | None, options: Options) -> np.ndarray:
    if free is None:
        require(options.map is not None, "the scenario has no 'grid'. Add one, or pass --map.")
        return read_map(Path(str(options.map)), options.encoding)
    require(
        options.map is None or isinstance(options.map, Stored),
        "the scenario has its own 'grid', and --map names another. Leave out one of them.",
    )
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
    waivers = Waivers(options.ignore)

    def find(key: str, name: str) -> Path:
        path = source.parent / name.replace("\\", "/")
        lines = (n for n, line in text.numbered_lines(written) if key.lower() in line.lower())
        place = next((f"line {line}: " for line in lines), "")
        require(os.path.isfile(path), f"{place}'{key}' names {path}, which is no file.")
        return path

    def listed(path: Path) -> tuple[Errands, int]:
        with text.naming(path):
            cells = text.read_text(path, MAX_FILE_BYTES, options.encoding)
            return league.parse_cells(cells, path, free.shape)

    given_map = _given_map(re.split(r"[/\\]", setting.map_file)[-1], options, waivers)
    free = read_map(given_map or find("mapFile", setting.map_file), options.encoding)
    agent_file, robots = find("agentFile", setting.agent_file), options.agents or setting.team_size
    (starts, _, bounds), count_line = listed(agent_file)
    for odd in np.flatnonzero(np.diff(bounds) > 1):
        raise UserError(
            f"{starts.name(bounds[odd])}: a robot's line must hold one cell. In the League's "
            "files, every robot starts facing east."
        )
    require(
        robots <= len(starts.points),
        f"{agent_file}: line {count_line}: there are only {len(starts.points):,} starts, but "
        f"{'--agents' if options.agents else 'teamSize'} is {robots:,}.",
    )
    errands, _ = listed(find("taskFile", setting.task_file))
    starts = starts._replace(points=starts.points[:robots])
    revealed = options.open_tasks or setting.open_tasks(len(errands.bounds) <= len(errands.dwell))
    return dataclasses.replace(
        checked_stream(free, starts, errands, options, revealed),
        headings=np.zeros(robots, int) if setting.is_later_edition else None,
        keep_gap=setting.needs_gap,
        delays=setting.delays.in_steps(setting.ticks or 1) if setting.delays else None,
        ignored=tuple(waivers.used),
    )


def _given_map(name: str, options: Options, waivers: Waivers) -> Path | None:
    """Returns `--map`, which must be the map that the input names."""
    if not options.map:
        return None
    path = Path(options.map)
    if path.name.lower() != name.lower():
        if isinstance(options.map, Stored):
            return None
        doubt = f"it is for the map {name}, but --map is {path.name}."
        waivers.require("map_name", doubt, "that is the map that you mean")
    return path


def _find_map(scenario: Path, name: str) -> Path:
    folders = scenario.parent, scenario.parent / "maps", scenario.resolve().parent.parent / "maps"
    for folder in folders:
        if os.path.isfile(folder / name):  # Path.is_file raises if the name is too long.
            return folder / name
    raise UserError(f"its map '{name[:80]}' is not beside it or in maps/. Name it with --map.")


def read_map(path: Path, encoding: str | None = None) -> np.ndarray:
    with text.naming(path):
        return movingai.parse_map(text.read_text(path, MAX_FILE_BYTES, encoding))
