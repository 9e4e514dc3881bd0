"""Missions from files of any kind, and from plain objects."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo.errors import UserError, first_few, require, suggest, warn_once
from zoo.files import plain, tables, text
from zoo.files.tables.cells import Cells
from zoo.problems.routing.distances import EUCLIDEAN, GREAT_CIRCLE, MATRIX, ROUNDED
from zoo.problems.routing.instances import (
    MAX_TASKS,
    MAX_VALUE,
    MAX_VEHICLES,
    NO_END,
    SPEED_RANGE,
    Mission,
    Options,
    Places,
    check_size,
    from_depot,
)
from zoo.problems.routing.readers import loose_text, matrices, solomon, tsplib
from zoo.problems.routing.readers.points import (
    look_like_degrees,
    read_points,
    under_coordinates,
)

SUFFIXES = (".tsp", ".atsp", ".vrp", ".txt", ".json", *tables.SUFFIXES)
MAX_FILE_BYTES = 256 << 20
_BINARY_SUFFIXES = (".gz", ".parquet", ".xlsx")
_CONSTRAINT = re.compile(
    r"(?i)^\D*\b(capac|max|limit|range|batter|shift|window|service|demand).*\d"
)
"""A title line such as `capacity,20`."""
_VEHICLE = '{"start": [0, 0]}'
_EXAMPLE = f'{{"tasks": [[0, 1], [2.5, 3]], "vehicles": [{_VEHICLE}]}}'


def read_mission(path: Path, options: Options) -> Mission:
    return _warn_of_ignored(_read_mission(path, options), str(path))


def parse_mission(content: Any, options: Options) -> Mission:
    """The JSON form, a table, or an array of points of which the first is the depot."""
    return _warn_of_ignored(_parse_mission(content, options), "The mission")


def _warn_of_ignored(mission: Mission, source: str) -> Mission:
    if ignored := mission.places.ignored:
        warn_once(
            f"{source}: the routes ignore {', '.join(repr(name[:60]) for name in ignored)}. They "
            "only visit each place once, so they may break any constraint stated there, and "
            "`optimal` holds only without such constraints."
        )
    return mission


def _read_mission(path: Path, options: Options) -> Mission:
    content = None
    if path.suffix.lower() not in tables.SUFFIXES and not path.is_dir():
        content = text.read_text(path, MAX_FILE_BYTES, options.encoding)
        if text.is_json(path, content):
            return _from_json(text.parse_json(content), options)
        if solomon.is_solomon(content) and not (options.x or options.y):
            return _with_flags(solomon.read_places(content), 0, options)
        if path.suffix.lower() in (".tsp", ".atsp") or tsplib.is_tsplib(content):
            return _with_flags(*tsplib.read_places(content), options)
    return _with_flags(_read_places(path, content, options), 0, options)


def _parse_mission(content: Any, options: Options) -> Mission:
    keys = set(map(plain.bare_key, content)) if isinstance(content, Mapping) else set()
    if keys & {"tasks", "vehicles", "matrix"}:
        return _from_json(content, options)
    if not plain.is_list(content):
        cells = _read_cells(options.table_from(_with_index(content)))
        return _with_flags(_places(cells, options), 0, options)
    check_size(len(content) - 1)
    require(
        len(content) > 0 and plain.is_list(content[0]) and len(content[0]) == 2,
        "A list must hold points as [x, y], the depot first. Give a matrix, or points with names, "
        "as a DataFrame or in the JSON form.",
    )
    named = {f"point {n}": point for n, point in enumerate(content)}
    places = _from_points(named, GREAT_CIRCLE if options.degrees else EUCLIDEAN)
    _warn_of_degrees(places, "pass degrees=True")
    return _with_flags(places, 0, options)


def _with_index(content: Any) -> Any:
    """A DataFrame's index is a column too, unless it only numbers the rows."""
    if not hasattr(content, "reset_index") or content.index.name in list(content.keys()):
        return content
    is_data = content.index.dtype.kind not in "iu" or content.index.name is not None
    return content.reset_index() if is_data else content


def _read_places(path: Path, content: str | None, options: Options) -> Places:
    """From a table; or else from text that is laid out more loosely than a table may be."""
    try:
        table = options.open_table(path, may_lack_header=True)
        places = _places(_read_cells(table), options)
        stated = [title for title in table.titles if _CONSTRAINT.search(title)]
        return dataclasses.replace(places, ignored=[*stated, *places.ignored])
    except UserError:
        if path.suffix.lower() in _BINARY_SUFFIXES or path.is_dir():
            raise
        # A pipe is read only once.
        content = content or text.read_text(path, MAX_FILE_BYTES, options.encoding)
        if (cells := loose_text.split(content, str(path), options.decimal)) is None:
            raise
    return _places(cells, options)


def _read_cells(table: tables.Table) -> Cells:
    return tables.read_whole([table], max_rows=MAX_TASKS + 1)


def _places(cells: Cells, options: Options) -> Places:
    require(len(cells) > 0, "the table has no rows.")
    places = None if options.x or options.y else matrices.read_named_on_both_sides(cells)
    places = places or read_points(cells, options) or matrices.read_square(cells)
    places = places or read_points(under_coordinates(cells, options), options)
    if places is None:
        matrices.refuse_unlike_names(cells)
        raise UserError(
            "expected a header row with x and y, or with latitude and longitude; for other "
            "columns, pass --x and --y. If these are distances, write the places' names above "
            f"and beside them. The columns are: {first_few(cells.rows.column_names, 20)[:400]}."
        )
    return places


def _with_flags(places: Places, depot: int, options: Options) -> Mission:
    speeds = options.fleet_speeds()
    if speeds is None:
        raise UserError("the number of vehicles is unknown. Give it, as in --vehicles=3.")
    if options.depot is not None:
        is_label = str(options.depot) in places.labels
        names = [str(name) for name in (places.labels if is_label else places.ids)]
        require(
            names.count(str(options.depot)) <= 1,
            f"--depot={options.depot} names several places. Give the depot a name of its own.",
        )
        if str(options.depot) not in names:
            few = len(names) <= 30
            hint = suggest(str(options.depot), names) if few else f"The first is '{names[0]}'."
            raise UserError(f"--depot={options.depot} is no place's id. {hint}")
        depot = names.index(str(options.depot))
    else:
        _warn_of_named_depot([str(name) for name in places.labels or places.ids], depot)
    return from_depot(_measured(places, options), depot, speeds, not options.open_routes)


def _warn_of_named_depot(names: list[str], depot: int) -> None:
    named = [name for name in names if re.search(r"\bd[eé]p[oô]t(?![a-z])", name, re.IGNORECASE)]
    if named and names[depot] not in named:
        warn_once(
            f"The vehicles start at the first place, {names[depot][:40]!r}. To start at "
            f"{named[0][:40]!r}, name it with --depot."
        )


def _measured(places: Places, options: Options) -> Places:
    """Applies `--rounded`, and warns of a flag that cannot change the metric."""
    if options.rounded and places.metric == GREAT_CIRCLE:
        warn_once("--rounded has no effect on great circles.")
    if options.degrees and places.metric != GREAT_CIRCLE:
        warn_once(f"--degrees has no effect on an input whose own metric is {places.metric}.")
    metric = ROUNDED.get(places.metric, places.metric) if options.rounded else places.metric
    ignored = list(places.ignored)
    if places.matrix is not None:
        # One value throughout only marks the diagonal, but several may be service times.
        diagonal = places.matrix.diagonal()
        ignored += ["the matrix's diagonal"] * (len(set(diagonal[diagonal > 0])) > 1)
    return dataclasses.replace(places, metric=metric, ignored=ignored)


def _warn_of_degrees(places: Places, remedy: str) -> None:
    if places.metric == EUCLIDEAN and look_like_degrees(np.asarray(places.points)):
        warn_once(
            "The points look like degrees, but are measured as a flat plane. If they are "
            f"[longitude, latitude], {remedy} to get kilometres."
        )


def _from_json(content: Any, options: Options) -> Mission:
    """With a matrix, tasks, starts and ends are positions in it rather than points."""
    given = plain.fields(
        content,
        "the mission",
        ("tasks", "vehicles"),
        ("matrix", "metric"),
        example=_EXAMPLE,
        keep_nulls=False,
    )
    if options.vehicles or options.speeds is not None or options.depot or options.open_routes:
        warn_once("JSON describes its own fleet, so the flags for vehicles and depot do not apply.")
    tasks = plain.listed(given["tasks"], "tasks", "[[0, 1], [2.5, 3]]")
    check_size(len(tasks))
    vehicles = plain.listed(given["vehicles"], "vehicles", f"[{_VEHICLE}]")
    require(1 <= len(vehicles) <= MAX_VEHICLES, f"vehicles must list 1 to {MAX_VEHICLES} vehicles.")
    fleet = {
        name: plain.fields(
            vehicle, name, ("start",), ("speed", "end"), example=_VEHICLE, keep_nulls=False
        )
        for name, vehicle in ((f"vehicles[{n}]", each) for n, each in enumerate(vehicles))
    }
    speeds = [
        plain.number(vehicle.get("speed", 1), f"{name}: speed", *SPEED_RANGE)
        for name, vehicle in fleet.items()
    ]
    named = {f"tasks[{n}]": task for n, task in enumerate(tasks)}
    for key in ("start", "end"):
        named |= {f"{name}: {key}": each.get(key, each["start"]) for name, each in fleet.items()}
    if "matrix" in given:
        places = _from_matrix(given["matrix"])
        last, kind = len(places.ids) - 1, "a row of the matrix,"
        nodes = np.array([plain.whole(row, name, 0, last, kind) for name, row in named.items()])
    else:
        places = _from_points(named, str(given.get("metric", EUCLIDEAN)).strip().lower())
        nodes = np.arange(len(named))
        if "metric" not in given:
            _warn_of_degrees(places, f'add "metric": "{GREAT_CIRCLE}"')
    own, starts, ends = np.split(nodes, [len(tasks), len(tasks) + len(fleet)])
    require(len(set(own)) == len(own), "a task stands twice in tasks. Keep one.")
    ends = np.where(["end" in vehicle for vehicle in fleet.values()], ends, NO_END)
    return Mission(_measured(places, options), own, starts, ends, np.array(speeds))


def _from_matrix(content: Any) -> Places:
    example = "[[0, 5], [4, 0]]"
    matrix = plain.rows(content, "matrix", example)
    require(matrix.shape == (len(matrix),) * 2, f"matrix must be a square, as in {example}.")
    return Places(range(len(matrix)), MATRIX, None, matrix)


def _from_points(named: Mapping[str, Any], metric: str) -> Places:
    if metric not in (EUCLIDEAN, GREAT_CIRCLE):
        raise plain.mismatch(metric, "metric", f"{EUCLIDEAN} or {GREAT_CIRCLE}")
    points = []
    for name, point in named.items():
        if not (plain.is_list(point) and len(point) == 2):
            raise plain.mismatch(point, name, "a point such as [2.5, 3]")
        x, y = (plain.number(value, name, -MAX_VALUE, MAX_VALUE, "numbers") for value in point)
        if metric == GREAT_CIRCLE and (abs(x) > 360 or abs(y) > 90):
            raise plain.mismatch([x, y], name, "[longitude, latitude] in degrees")
        points.append([x, y])
    return Places(range(len(points)), metric, np.array(points))
