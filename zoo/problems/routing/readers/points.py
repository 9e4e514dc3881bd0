"""Reads places from a table that has one point in each row."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from zoo.errors import UserError, require, warn_once
from zoo.files.tables.cells import Cells
from zoo.files.tables.headers import under_header
from zoo.problems.routing.distances import EUCLIDEAN, GREAT_CIRCLE
from zoo.problems.routing.instances.missions import MAX_VALUE
from zoo.problems.routing.instances.options import Options
from zoo.problems.routing.instances.places import Places
from zoo.problems.routing.readers.columns import named, read_constraints, texts, words
from zoo.problems.routing.readers.stated import Stated

_LONGITUDES, _LATITUDES = {"longitude", "lon", "lng", "long"}, {"latitude", "lat"}
ID_COLUMNS = ("id", "name", "node", "label", "index")


def read_points(cells: Cells, options: Options) -> Stated | None:
    """Returns what the table states, or None if the table has no pair of coordinate columns."""
    x, y = named(cells.rows.column_names, ["x"]), named(cells.rows.column_names, ["y"])
    angles = _angle(cells, _LONGITUDES), _angle(cells, _LATITUDES)
    if not (x and y) or (not (options.x or options.y) and _are_angles(cells, *angles)):
        x, y = angles
    x = cells.find(options.x, "x") if options.x else x
    y = cells.find(options.y, "y") if options.y else y
    if x is None or y is None:
        return None
    require(x != y, f"'{x}' cannot be both x and y. Give each a column of its own.")
    if _mentions(x, _LATITUDES) and _mentions(y, _LONGITUDES):
        x, y = y, x
    is_angle = [_mentions(x, _LONGITUDES), _mentions(y, _LATITUDES)]
    on_earth = options.degrees or all(is_angle)
    require(
        on_earth or not any(is_angle),
        f"only one of '{x}' and '{y}' is named as an angle. If both are, pass --degrees.",
    )
    axes = [cells.complete(name, cells.numbers(name).values, "a number") for name in (x, y)]
    limits = (360, 90) if on_earth else (MAX_VALUE, MAX_VALUE)
    for name, values, limit in zip((x, y), axes, limits, strict=True):
        if (odd := np.flatnonzero(np.abs(values) > limit)).size:
            hint = ". Check that latitude and longitude are not swapped" if limit == 90 else ""
            raise cells.fault(name, odd[0], f"is not between -{limit:g} and {limit:g}{hint}")
    id_column = (
        cells.find(options.id, "id") if options.id else named(cells.rows.column_names, ID_COLUMNS)
    )
    ids, labels = _ids(cells, id_column, is_chosen=bool(options.id))
    points = np.stack(axes, axis=1)
    filled = [name for name in cells.rows.column_names if cells.categories(name).texts != [""]]
    columns = {name: texts(cells, name) for name in filled if name != id_column or labels}
    places = Places(ids, GREAT_CIRCLE if on_earth else EUCLIDEAN, points, columns=columns)
    others = [name for name in filled if name not in (x, y, id_column)]
    return dataclasses.replace(read_constraints(cells, others, places, options), labels=labels)


def doubt_points(places: Places, remedy: str) -> dict[str, str]:
    """Doubts degrees that would be measured as a flat plane, and addresses that were not found."""
    points = np.asarray(places.points)
    if places.metric == EUCLIDEAN and _look_like_degrees(points):
        doubt = "the points look like degrees, but would be measured on a flat plane."
        return {"degrees": f"{doubt} If they are longitude and latitude, {remedy}."}
    is_zero = ~points.any(axis=1) if places.metric == GREAT_CIRCLE else np.zeros(1, bool)
    if is_zero.any() and np.abs(points[~is_zero]).max(axis=1).min(initial=np.inf) > 1:
        doubt = f"the place {places.ids[int(is_zero.argmax())]!r} lies at latitude and longitude 0"
        return {"zero_point": f"{doubt}, which often stands for an address that was not found."}
    return {}


def _look_like_degrees(points: np.ndarray) -> bool:
    """Guesses whether the points are longitudes and latitudes, from their decimals and range.

    Coordinates on a plane are usually whole numbers, larger, or spread from near the origin.
    """
    shorter, longer = np.sort(np.abs(points).max(axis=0))
    if shorter > 90 or not 1 < longer <= 180 or np.mean(points % 0.5 != 0) <= 0.5:
        return False
    is_region = (np.abs(points).min(axis=0) > np.ptp(points, axis=0) / 2).any()
    return bool(is_region or (longer > 100 and points.min() < 0))


def under_coordinates(cells: Cells, options: Options) -> Cells:
    """Drops any notes or group headings above the header row that names the coordinates."""
    return under_header(cells, options.x or "x", options.y or "y", *_LONGITUDES, *_LATITUDES)


def _are_angles(cells: Cells, longitude: str | None, latitude: str | None) -> bool:
    """Whether both columns exist and hold degrees in every row, for more than one place."""
    if longitude is None or latitude is None or longitude == latitude:
        return False
    points = np.stack([_numbers(cells, name) for name in (longitude, latitude)], axis=1)
    return bool((np.abs(points) <= (360, 90)).all() and np.ptp(points, axis=0).any())


def _numbers(cells: Cells, column: str) -> np.ndarray:
    """Reads a column that may go unused. An ambiguous decimal mark gives NaN, not an error."""
    try:
        return cells.numbers(column).values
    except UserError:
        return np.full(len(cells), np.nan)


def _angle(cells: Cells, names: set[str]) -> str | None:
    found = [column for column in cells.rows.column_names if names & set(words(column))]
    return found[0] if len(found) == 1 else named(cells.rows.column_names, sorted(names))


def _mentions(column: str, names: set[str]) -> bool:
    """Returns True if the column's name contains one of `names`, as in `pickupLng` or `X (lng)`."""
    return bool(names & {*words(column), *re.findall(r"[(\[](\w+)[)\]]", column.lower())})


def _ids(
    cells: Cells, column: str | None, is_chosen: bool
) -> tuple[Sequence[int | str], Sequence[str]]:
    """Returns ids and labels. Empty or repeated names become labels, with row numbers as ids."""
    if column is None:
        return range(len(cells)), ()
    labels, seen = texts(cells, column), {""}
    for row, label in enumerate(labels):
        if label in seen and is_chosen:
            raise cells.fault(column, row, "is empty or stands twice. Give each place its own id")
        if label in seen:
            fault = f"has {label[:40]!r} twice" if label else "has an empty cell"
            warn_once(
                f"{cells.source}: the column '{column}' {fault}, so the routes list row numbers, "
                "counted from 0. To use a column of unique ids, name it with --id."
            )
            return range(len(cells)), labels
        seen.add(label)
    return as_written(labels), ()


def as_written(labels: Sequence[str]) -> Sequence[int | str]:
    """Converts the labels to integers only if none would change, so that 007 stays text."""
    is_plain = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", label) for label in labels)
    return list(map(int, labels)) if is_plain else labels
