"""Missions from files of any kind, and from plain objects."""

import dataclasses
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from zoo.errors import UserError, require, suggest, warn_once
from zoo.files import tables, text
from zoo.problems.routing import matrices, tsplib
from zoo.problems.routing.distances import EUCLIDEAN, GREAT_CIRCLE, MATRIX
from zoo.problems.routing.instances import (
    MAX_TASKS,
    MAX_VALUE,
    MAX_VEHICLES,
    NO_END,
    Mission,
    Options,
    Places,
    check_size,
    from_depot,
)
from zoo.problems.routing.points import read_points

SUFFIXES = (".tsp", ".atsp", ".txt", ".json", *tables.SUFFIXES)
MAX_FILE_BYTES = 256 << 20


def read_mission(path: Path, options: Options) -> Mission:
    if path.suffix.lower() not in tables.SUFFIXES:
        content = text.read_text(path, MAX_FILE_BYTES)
        if path.suffix.lower() == ".json" or content.lstrip()[0] in "{[":
            return _from_json(text.parse_json(content), options)
        if path.suffix.lower() in (".tsp", ".atsp") or tsplib.is_tsplib(content):
            return _with_flags(*tsplib.read_places(content), options)
        if not re.search(r"[,;\t|]", content):
            return _from_table(options.table_from(_split_at_spaces(content), str(path)), options)
    return _from_table(options.open_table(path, may_lack_header=True), options)


def parse_mission(content: Any, options: Options) -> Mission:
    """The JSON form, a table, or an array of points of which the first is the depot."""
    if isinstance(content, dict) and {"tasks", "vehicles", "matrix"} & set(map(_lower, content)):
        return _from_json(content, options)
    if not text.is_list(content):
        has_names = hasattr(content, "reset_index") and content.index.dtype.kind not in "iu"
        return _from_table(
            options.table_from(content.reset_index() if has_names else content), options
        )
    check_size(len(content) - 1)
    require(
        len(content) > 0 and text.is_list(content[0]) and len(content[0]) == 2,
        "A list must hold points as [x, y], the depot first. Give a matrix, or points with names, "
        "as a DataFrame or in the JSON form.",
    )
    points = np.array(
        [_point(point, f"point {n}", options.degrees) for n, point in enumerate(content)]
    )
    metric = GREAT_CIRCLE if options.degrees else EUCLIDEAN
    return _with_flags(Places(range(len(points)), metric, points), 0, options)


def _split_at_spaces(content: str) -> dict[str, list[str]]:
    """Columns, as NumPy's `savetxt` writes them. Short rows are those of a triangle."""
    lines = content.strip().split("\n", MAX_TASKS + 3)
    rows = [line.removeprefix("#").split() for line in lines if line.strip()]
    width = max(map(len, rows))
    check_size(max(len(rows) - 2, width - 2))
    has_header = not re.match(r"[-+.]?\d", "".join(rows[0]))
    names = rows.pop(0) if has_header else [f"column {n + 1}" for n in range(width)]
    require(len(set(names)) == width, "the first line must name each column once.")
    return {name: ["".join(row[n : n + 1]) for row in rows] for n, name in enumerate(names)}


def _from_table(table: tables.Table, options: Options) -> Mission:
    cells = tables.read_whole([table], max_rows=MAX_TASKS + 1)
    require(len(cells) > 0, "the table has no rows.")
    places = None if options.x or options.y else matrices.read_named_on_both_sides(cells)
    places = places or read_points(cells, options) or matrices.read_square(cells)
    if places is None:
        raise UserError(
            "expected a header row with x and y, or with latitude and longitude; or a square of "
            "distances, with names above it or with none at all. For other columns, pass --x and "
            f"--y. The columns are: {', '.join(table.columns[:20])}."
        )
    return _with_flags(places, 0, options)


def _with_flags(places: Places, depot: int, options: Options) -> Mission:
    speeds = options.fleet_speeds()
    if speeds is None:
        raise UserError("the number of vehicles is unknown. Give it, as in --vehicles=3.")
    if options.depot is not None:
        names = [str(name) for name in places.ids]
        hint = suggest(str(options.depot), names) if len(names) <= 30 else ""
        require(str(options.depot) in names, f"--depot={options.depot} is no place's id. {hint}")
        depot = names.index(str(options.depot))
    return from_depot(_rounded(places, options), depot, speeds, not options.open_routes)


def _rounded(places: Places, options: Options) -> Places:
    asked = options.rounded and places.metric == EUCLIDEAN
    if options.rounded and places.metric == GREAT_CIRCLE:
        warn_once("--rounded has no effect on great circles.")
    return dataclasses.replace(places, metric="EUC_2D") if asked else places


def _from_json(content: Any, options: Options) -> Mission:
    """With a matrix, tasks, starts and ends are positions in it rather than points."""
    given = text.fields(content, "the mission", ("tasks", "vehicles"), ("matrix", "metric", "name"))
    if options.vehicles or options.speeds is not None or options.depot or options.open_routes:
        warn_once("JSON describes its own fleet, so the flags for vehicles and depot do not apply.")
    tasks, fleet = given["tasks"], given["vehicles"]
    require(text.is_list(tasks), "tasks must be a list, as in [[0, 1], [2.5, 3]].")
    check_size(len(tasks))
    require(
        text.is_list(fleet) and 1 <= len(fleet) <= MAX_VEHICLES,
        f'vehicles must list 1 to {MAX_VEHICLES} vehicles, as in [{{"start": [0, 0]}}].',
    )
    fleet = [
        text.fields(each, f"vehicle {n}", ("start",), ("speed", "end", "name"))
        for n, each in enumerate(fleet)
    ]
    speeds = np.array(
        [_number(v.get("speed", 1), f"vehicle {n}'s speed") for n, v in enumerate(fleet)]
    )
    has_end = np.array([each.get("end") is not None for each in fleet])
    named = {f"task {n}": task for n, task in enumerate(tasks)}
    for key in ("start", "end"):
        for n, each in enumerate(fleet):
            named[f"vehicle {n}'s {key}"] = each[key if has_end[n] else "start"]
    places, nodes = (_by_matrix if "matrix" in given else _by_points)(given, named)
    own, starts, ends = np.split(nodes, [len(tasks), len(tasks) + len(fleet)])
    require(len(set(own)) == len(own), "a task stands twice in tasks.")
    return Mission(_rounded(places, options), own, starts, np.where(has_end, ends, NO_END), speeds)


def _by_points(given: dict[str, Any], named: dict[str, Any]) -> tuple[Places, np.ndarray]:
    metric = _lower(given.get("metric", EUCLIDEAN))
    require(metric in (EUCLIDEAN, GREAT_CIRCLE), f"metric must be {EUCLIDEAN} or {GREAT_CIRCLE}.")
    points = np.array(
        [_point(point, name, metric == GREAT_CIRCLE) for name, point in named.items()]
    )
    return Places(range(len(points)), metric, points), np.arange(len(points))


def _by_matrix(given: dict[str, Any], named: dict[str, Any]) -> tuple[Places, np.ndarray]:
    try:
        matrix = np.array(given["matrix"], float)
    except (TypeError, ValueError, OverflowError):
        matrix = np.zeros(0)
    require(
        matrix.ndim == 2 and len(matrix) == len(matrix.T),
        "matrix must be a square of numbers, as in [[0, 5], [4, 0]].",
    )
    for name, place in named.items():
        require(
            isinstance(place, int | np.integer) and 0 <= place < len(matrix),
            f"{name} must be a row of the matrix, from 0 to {len(matrix) - 1}.",
        )
    return Places(range(len(matrix)), MATRIX, None, matrix), np.array(list(named.values()), int)


def _point(point: Any, name: str, on_earth: bool) -> list[float]:
    require(text.is_list(point) and len(point) == 2, f"{name} must be a point, as in [2.5, 3].")
    x, y = (_number(value, name) for value in point)
    require(
        not on_earth or (abs(x) <= 360 and abs(y) <= 90),
        f"{name} must be [longitude, latitude] in degrees, not [{x:g}, {y:g}].",
    )
    return [x, y]


def _number(value: Any, name: str) -> float:
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    require(
        is_number and abs(value) <= MAX_VALUE and math.isfinite(value),
        f"{name} holds {str(value)[:40]!r}, which is not a number of at most {MAX_VALUE:g}.",
    )
    return float(value)


def _lower(word: Any) -> str:
    return str(word).strip().lower()
