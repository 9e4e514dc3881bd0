"""Reads a mission from a file in any supported format, or from Python objects."""

import collections
import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo.errors import UserError, first_few, require, warn_once
from zoo.files import plain, tables, text
from zoo.files.tables.cells import Cells
from zoo.problems.routing.distances import EUCLIDEAN, GREAT_CIRCLE, MATRIX, ROUNDED
from zoo.problems.routing.instances.constraints import VEHICLE_DEFAULTS
from zoo.problems.routing.instances.missions import MAX_TASKS, NO_END, Mission, Places, check_size
from zoo.problems.routing.instances.options import Options
from zoo.problems.routing.readers import (
    fleet,
    loose_text,
    matrices,
    schema,
    sections,
    solomon,
    tsplib,
)
from zoo.problems.routing.readers.points import (
    look_like_degrees,
    read_points,
    under_coordinates,
)

SUFFIXES = (".tsp", ".atsp", ".vrp", ".txt", ".json", *tables.SUFFIXES)
MAX_FILE_BYTES = 256 << 20
_BINARY_SUFFIXES = (".gz", ".parquet", ".xlsx")
_CONSTRAINT = re.compile(
    r"(?i)(?<![a-z])(capac|max|limit|range|batter|shift|window|service|demand)"
)


def read_mission(path: Path, options: Options) -> Mission:
    return _warn_of_ignored(_read_mission(path, options), str(path))


def parse_mission(content: Any, options: Options) -> Mission:
    """Reads the JSON form, a table, or an array of points of which the first is the depot."""
    return _warn_of_ignored(_parse_mission(content, options), "The mission")


def _warn_of_ignored(mission: Mission, source: str) -> Mission:
    if ignored := mission.places.ignored:
        warn_once(
            f"{source}: the routes ignore {', '.join(repr(name[:60]) for name in ignored)}. They "
            "may break any constraint stated there, and `optimal` holds only without it."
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
        if path.suffix.lower() in (".tsp", ".atsp") or sections.is_tsplib(content):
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
    points = schema.PointList.read({"points": content}, "the list").points
    named = {f"points[{n}]": point for n, point in enumerate(points)}
    places = _from_points(named, GREAT_CIRCLE if options.degrees else EUCLIDEAN)
    _warn_of_degrees(places, "pass degrees=True")
    return _with_flags(places, 0, options)


def _with_index(content: Any) -> Any:
    """Turns a DataFrame's index into a column, unless it only numbers the rows."""
    if not hasattr(content, "reset_index") or content.index.name in list(content.keys()):
        return content
    is_data = content.index.dtype.kind not in "iu" or content.index.name is not None
    return content.reset_index() if is_data else content


def _read_places(path: Path, content: str | None, options: Options) -> Places:
    """Reads the places as a table, and falls back to loosely formatted text if that fails."""
    try:
        table = options.open_table(path, may_lack_header=True)
        places = _places(_read_cells(table), options)
        return _with_titles(places, table.titles)
    except UserError:
        if path.suffix.lower() in _BINARY_SUFFIXES or path.is_dir():
            raise
        # Text that was already read is reused, because a pipe can be read only once.
        content = content or text.read_text(path, MAX_FILE_BYTES, options.encoding)
        if (cells := loose_text.split(content, str(path), options.decimal)) is None:
            raise
    comments = [
        line for line in re.findall(r"(?m)^#[ \t](.*\S)", content) if re.search(r"\d", line)
    ]
    return _with_titles(_places(cells, options), comments)


def _with_titles(places: Places, titles: Sequence[str]) -> Places:
    """Names as ignored each line above a table that looks like a constraint: `capacity,20`."""
    stated = [
        title
        for n, title in enumerate(titles)
        if _CONSTRAINT.search(title) and re.search(r"\d", "".join(titles[n : n + 2]))
    ]
    return dataclasses.replace(places, ignored=[*stated, *places.ignored])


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
    return fleet.with_flags(_measured(places, options), depot, options)


def _measured(places: Places, options: Options) -> Places:
    """Applies `--rounded`, and warns of a flag that cannot change the metric."""
    if options.rounded and places.metric == GREAT_CIRCLE:
        warn_once("--rounded has no effect on great circles.")
    if options.degrees and places.metric != GREAT_CIRCLE:
        warn_once(f"--degrees has no effect on an input whose own metric is {places.metric}.")
    metric = ROUNDED.get(places.metric, places.metric) if options.rounded else places.metric
    ignored = list(places.ignored)
    if places.matrix is not None:
        # A constant diagonal is only a placeholder, but a varying one may hold service times.
        diagonal = places.matrix.diagonal()
        if len(set(diagonal[diagonal > 0])) > 1:
            ignored.append("the matrix's diagonal")
    return dataclasses.replace(places, metric=metric, ignored=ignored)


def _warn_of_degrees(places: Places, remedy: str) -> None:
    if places.metric == EUCLIDEAN and look_like_degrees(np.asarray(places.points)):
        warn_once(
            "The points look like degrees, but are measured as a flat plane. If they are "
            f"[longitude, latitude], {remedy} to get kilometres."
        )


def _from_json(content: Any, options: Options) -> Mission:
    items = content.items() if isinstance(content, Mapping) else ()
    has_matrix = any(plain.bare_key(key) == "matrix" and value is not None for key, value in items)
    given = (schema.MatrixMission if has_matrix else schema.PointMission).read(
        content, "the mission"
    )
    if options.vehicles or options.speeds is not None or options.depot or options.open_routes:
        warn_once("JSON describes its own fleet, so the flags for vehicles and depot do not apply.")
    if flags := options.constraint_flags():
        warn_once(f"JSON states its own constraints, so it ignores {', '.join(flags)}.")
    if isinstance(given, schema.MatrixMission):
        places = Places(range(len(given.matrix)), MATRIX, None, given.matrix)
        last, kind = len(given.matrix) - 1, "a row of the matrix,"
        rows = given.places().items()
        nodes = np.array([plain.whole(row, name, 0, last, kind) for name, row in rows])
    else:
        places = _from_points(given.places(), given.metric or EUCLIDEAN)
        nodes = np.arange(len(places.ids))
        if given.metric is None:
            _warn_of_degrees(places, f'add "metric": "{GREAT_CIRCLE}"')
    tasks, starts, ends = np.split(nodes, np.cumsum([len(given.tasks), len(given.vehicles)]))
    ends = np.where([vehicle.end is None for vehicle in given.vehicles], NO_END, ends)
    speeds = np.array([vehicle.speed for vehicle in given.vehicles])
    objects: list[schema.Task[Any]] = given.task_objects()
    names = [int(place) if x.id is None else x.id for place, x in zip(tasks, objects, strict=True)]
    for name, count in collections.Counter(map(str, names)).most_common(1):
        require(
            count == 1,
            f"task {name[:40]} stands twice in tasks. Keep one, or give each its own id. A task "
            "without an id is known by its position, or by its row of the matrix.",
        )
    mission = Mission(_measured(places, options), tasks, starts, ends, speeds, names=names)
    values = {key: [getattr(x, key) for x in objects] for key in ("service", "demand")}
    values |= {key: [x.window[end] for x in objects] for end, key in enumerate(("opens", "closes"))}
    values |= {key: [getattr(x, key) for x in given.vehicles] for key in VEHICLE_DEFAULTS}
    needed, held = [x.skills for x in objects], [x.skills for x in given.vehicles]
    return fleet.with_constraints(mission, values, needed, held)


def _from_points(named: Mapping[str, tuple[float, float]], metric: str) -> Places:
    for name, (x, y) in named.items():
        if metric == GREAT_CIRCLE and (abs(x) > 360 or abs(y) > 90):
            raise plain.mismatch([x, y], name, "[longitude, latitude] in degrees")
    return Places(range(len(named)), metric, np.array(list(named.values())))
