"""Missions from files of any kind, and from plain objects."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np

from zoo.errors import UserError, require, suggest
from zoo.files import tables, text
from zoo.problems.routing import tabular, tsplib
from zoo.problems.routing.distances import EUCLIDEAN, GREAT_CIRCLE, MATRIX
from zoo.problems.routing.instances import (
    MAX_VALUE,
    MAX_VEHICLES,
    NO_END,
    Mission,
    Options,
    Places,
    check_size,
    from_depot,
)

SUFFIXES = (".tsp", ".atsp", ".txt", ".json", *tables.SUFFIXES)
MAX_FILE_BYTES = 256 << 20


def read_mission(path: Path, options: Options) -> Mission:
    if path.suffix.lower() not in tables.SUFFIXES:
        content = text.read_text(path, MAX_FILE_BYTES)
        if path.suffix.lower() == ".json" or content.lstrip()[0] in "{[":
            return _from_json(text.parse_json(content), options)
        if path.suffix.lower() in (".tsp", ".atsp") or tsplib.is_tsplib(content):
            return _with_flags(*tsplib.read_places(content), options)
    return _with_flags(
        tabular.read_places(options.open_table(path, may_lack_header=True), options), 0, options
    )


def parse_mission(content: Any, options: Options) -> Mission:
    """The JSON form, a table, or an array of points of which the first is the depot."""
    if isinstance(content, dict) and {"tasks", "vehicles", "matrix"} & set(map(_lower, content)):
        return _from_json(content, options)
    if not text.is_list(content):
        return _with_flags(tabular.read_places(options.table_from(content), options), 0, options)
    check_size(len(content) - 1)
    require(len(content) > 0, "there are no points. The first is the depot.")
    points = np.array([_point(point, f"point {n}", False) for n, point in enumerate(content)])
    return _with_flags(Places(range(len(points)), EUCLIDEAN, points), 0, options)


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
    return dataclasses.replace(places, metric="EUC_2D") if asked else places


def _from_json(content: Any, options: Options) -> Mission:
    """With a matrix, tasks, starts and ends are positions in it rather than points."""
    given = text.fields(content, "the mission", ("tasks", "vehicles"), ("matrix", "metric", "name"))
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
