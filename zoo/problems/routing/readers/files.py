"""Reads a mission from a file in any supported format, or from Python objects."""

import collections
import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo.core.options import Stored
from zoo.errors import UserError, first_few, require
from zoo.files import plain, tables, text
from zoo.files.tables.cells import Cells
from zoo.problems.routing.distances import EUCLIDEAN, GREAT_CIRCLE, MATRIX, ROUNDED
from zoo.problems.routing.instances.constraints import VEHICLE_DEFAULTS
from zoo.problems.routing.instances.missions import MAX_TASKS, NO_END, Mission, check_size
from zoo.problems.routing.instances.options import Options
from zoo.problems.routing.instances.places import Places
from zoo.problems.routing.instances.times import Amounts
from zoo.problems.routing.readers import (
    depots,
    fleet,
    loose_text,
    matrices,
    schema,
    sections,
    solomon,
    tsplib,
)
from zoo.problems.routing.readers.points import doubt_points, read_points, under_coordinates
from zoo.problems.routing.readers.stated import Stated

SUFFIXES = (".tsp", ".atsp", ".vrp", ".vrptw", ".txt", ".json", *tables.SUFFIXES)
MAX_FILE_BYTES = 256 << 20
_BINARY_SUFFIXES = (".gz", ".parquet", ".xlsx")
_CONSTRAINT = re.compile(
    r"(?i)(?<![a-z])(capac|max|limit|range|batter|shift|window|service|demand)"
)


def read_mission(path: Path, options: Options) -> Mission:
    content = None
    if path.suffix.lower() not in tables.SUFFIXES and not path.is_dir():
        content = text.read_text(path, MAX_FILE_BYTES, options.encoding)
        if text.is_json(path, content):
            return _from_json(text.parse_json(content), options)
        if solomon.is_solomon(content) and not (options.x or options.y):
            return _with_flags(solomon.read(content), options)
        if path.suffix.lower() in (".tsp", ".atsp") or sections.is_tsplib(content):
            return _with_flags(tsplib.read(content, options.open_routes), options)
    return _with_flags(_read_places(path, content, options), options)


def parse_mission(content: Any, options: Options) -> Mission:
    """Reads the JSON form, a table, or an array of points of which the first is the depot."""
    keys = set(map(plain.bare_key, content)) if isinstance(content, Mapping) else set()
    if keys & {"tasks", "vehicles", "matrix"}:
        return _from_json(content, options)
    if not plain.is_list(content):
        cells = _read_cells(options.table_from(_with_index(content)))
        return _with_flags(_places(cells, options), options)
    check_size(len(content) - 1)
    require(
        len(content) > 0 and plain.is_list(content[0]) and len(content[0]) == 2,
        "A list must hold points as [x, y], the depot first. Give a matrix, or points with names, "
        "as a DataFrame or in the JSON form.",
    )
    points = schema.PointList.read({"points": content}, "the list").points
    named = {f"points[{n}]": point for n, point in enumerate(points)}
    places = _from_points(named, GREAT_CIRCLE if options.degrees else EUCLIDEAN)
    return _with_flags(Stated(places, doubts=doubt_points(places, "pass degrees=True")), options)


def _with_index(content: Any) -> Any:
    """Turns a DataFrame's index into a column, unless it only numbers the rows."""
    if not hasattr(content, "reset_index") or content.index.name in list(content.keys()):
        return content
    is_data = content.index.dtype.kind not in "iu" or content.index.name is not None
    return content.reset_index() if is_data else content


def _read_places(path: Path, content: str | None, options: Options) -> Stated:
    """Reads the places as a table, and falls back to loosely formatted text if that fails."""
    try:
        table = options.open_table(path, may_lack_header=True)
        return _with_titles(_places(_read_cells(table), options), table.titles, options)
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
    return _with_titles(_places(cells, options), comments, options)


def _with_titles(stated: Stated, titles: Sequence[str], options: Options) -> Stated:
    """Doubts a line above a table that looks like a constraint, unless a flag overrides it."""
    for n, title in enumerate(titles):
        kinds = {kind.lower() for kind in _CONSTRAINT.findall(title)}
        is_open = kinds - ({"capac"} if options.capacity is not None else set())
        if is_open and re.search(r"\d", "".join(titles[n : n + 2])):
            doubt = f"the line '{title[:60]}' above the table looks like a constraint."
            return stated.doubting({"title": f"{doubt} Only flags such as --capacity are read."})
    return stated


def _read_cells(table: tables.Table) -> Cells:
    return tables.read_whole([table], max_rows=MAX_TASKS + 1)


def _places(cells: Cells, options: Options) -> Stated:
    require(len(cells) > 0, "the table has no rows.")

    def as_stated(matrix: Places | None) -> Stated | None:
        return Stated(matrix) if matrix else None

    stated = None if options.x or options.y else as_stated(matrices.read_named_on_both_sides(cells))
    stated = stated or read_points(cells, options) or as_stated(matrices.read_square(cells))
    stated = stated or read_points(under_coordinates(cells, options), options)
    if stated is None:
        matrices.refuse_unlike_names(cells)
        raise UserError(
            "expected a header row with x and y, or with latitude and longitude; for other "
            "columns, pass --x and --y. If these are distances, write the places' names above "
            f"and beside them. The columns are: {first_few(cells.rows.column_names, 20)[:400]}."
        )
    return stated.doubting(doubt_points(stated.places, "pass --degrees"))


def _with_flags(stated: Stated, options: Options) -> Mission:
    return depots.from_depots(_measured(stated, options), options)


def _measured(stated: Stated, options: Options) -> Stated:
    """Applies `--rounded` and `--no_road`, and doubts a flag that the input gives no meaning."""
    places, matrix = stated.places, stated.places.matrix
    is_moot = {
        "rounded": places.metric == GREAT_CIRCLE and not isinstance(options.rounded, Stored),
        "degrees": places.metric != GREAT_CIRCLE,
        **dict.fromkeys(("window", "service", "demand"), not places.columns),
    }
    moot = [name for name in options.without_stored().given(is_moot) if is_moot[name]]
    doubts = {name: f"--{name} cannot apply to this input." for name in moot}
    if matrix is not None:
        if options.no_road is not None:
            matrix = np.where(matrix == options.no_road, np.inf, matrix)
        # A constant diagonal is only a placeholder, but a varying one may hold service times.
        if len(set(matrix.diagonal()[matrix.diagonal() > 0])) > 1:
            doubts["diagonal"] = "the matrix's diagonal varies, but is not read as service times."
    metric = ROUNDED.get(places.metric, places.metric) if options.rounded else places.metric
    places = dataclasses.replace(places, metric=metric, matrix=matrix)
    return dataclasses.replace(stated, places=places).doubting(doubts)


def _from_json(content: Any, options: Options) -> Mission:
    items = content.items() if isinstance(content, Mapping) else ()
    has_matrix = any(plain.bare_key(key) == "matrix" and value is not None for key, value in items)
    given = (schema.MatrixMission if has_matrix else schema.PointMission).read(
        content, "the mission"
    )
    options, count, doubts = options.without_stored(), len(given.vehicles), {}
    flagged = options.fleet_speeds(count)
    require(
        options.depot is None and flagged is not None and len(flagged) == count,
        f"JSON lists its own {count} vehicles and their starts, which flags cannot change.",
    )
    if isinstance(given, schema.MatrixMission):
        places = Places(range(len(given.matrix)), MATRIX, None, given.matrix)
        last, kind = len(given.matrix) - 1, "a row of the matrix,"
        rows = given.places().items()
        nodes = np.array([plain.whole(row, name, 0, last, kind) for name, row in rows])
    else:
        metric = given.metric or (GREAT_CIRCLE if options.degrees else EUCLIDEAN)
        places = _from_points(given.places(), metric)
        nodes = np.arange(len(places.ids))
        if given.metric != EUCLIDEAN:
            doubts = doubt_points(places, f'add "metric": "{GREAT_CIRCLE}"')
    tasks, starts, ends = np.split(nodes, np.cumsum([len(given.tasks), count]))
    ends = np.where([x.end is None or options.open_routes for x in given.vehicles], NO_END, ends)
    objects: list[schema.Task[Any]] = given.task_objects()
    names = [int(place) if x.id is None else x.id for place, x in zip(tasks, objects, strict=True)]
    for name, times in collections.Counter(map(str, names)).most_common(1):
        require(
            times == 1,
            f"task {name[:40]} stands twice in tasks. Keep one, or give each its own id. A task "
            "without an id is known by its position, or by its row of the matrix.",
        )
    values = {key: [getattr(x, key) for x in objects] for key in ("service", "demand")}
    values |= {key: [x.window[end] for x in objects] for end, key in enumerate(("opens", "closes"))}
    own = {key: [getattr(x, key) for x in given.vehicles] for key in (*VEHICLE_DEFAULTS, "skills")}
    if any(vehicle.speed for vehicle in given.vehicles):
        own["speeds"] = [vehicle.speed or 1.0 for vehicle in given.vehicles]
    by_row = {key: Amounts(np.array(column, float)) for key, column in values.items()}
    stated = Stated(places, by_row, [x.skills for x in objects], own, doubts=doubts)
    layout = fleet.Layout(tasks, starts, ends, np.arange(len(tasks)), names)
    return fleet.assemble(_measured(stated, options), options, layout)


def _from_points(named: Mapping[str, tuple[float, float]], metric: str) -> Places:
    for name, (x, y) in named.items():
        if metric == GREAT_CIRCLE and (abs(x) > 360 or abs(y) > 90):
            raise plain.mismatch([x, y], name, "[longitude, latitude] in degrees")
    return Places(range(len(named)), metric, np.array(list(named.values())))
