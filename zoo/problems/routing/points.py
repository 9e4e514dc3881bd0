"""Places from a table with one point a row."""

import re
from collections.abc import Sequence

import numpy as np

from zoo.errors import require
from zoo.files.cells import Cells
from zoo.files.headers import under_header
from zoo.problems.routing.distances import EUCLIDEAN, GREAT_CIRCLE
from zoo.problems.routing.instances import MAX_VALUE, Options, Places

_LONGITUDES, _LATITUDES = {"longitude", "lon", "lng", "long"}, {"latitude", "lat"}
ID_COLUMNS = ("id", "name", "node", "label", "index")


def read_points(cells: Cells, options: Options) -> Places | None:
    """None if no two columns are named as coordinates."""
    x, y = _named(cells, ["x"]), _named(cells, ["y"])
    if not (x and y):
        x, y = _angle(cells, _LONGITUDES), _angle(cells, _LATITUDES)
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
    id_column = cells.find(options.id, "id") if options.id else _named(cells, ID_COLUMNS)
    ids = range(len(cells)) if id_column is None else _ids(cells, id_column)
    return Places(ids, GREAT_CIRCLE if on_earth else EUCLIDEAN, np.stack(axes, axis=1))


def under_coordinates(cells: Cells, options: Options) -> Cells:
    """The table without notes or names of groups above its header."""
    return under_header(cells, options.x or "x", options.y or "y", *_LONGITUDES, *_LATITUDES)


def _named(cells: Cells, names: Sequence[str]) -> str | None:
    columns = {" ".join(_words(column)): column for column in reversed(cells.rows.column_names)}
    return next((columns[name] for name in names if name in columns), None)


def _angle(cells: Cells, names: set[str]) -> str | None:
    found = [column for column in cells.rows.column_names if names & set(_words(column))]
    return found[0] if len(found) == 1 else _named(cells, sorted(names))


def _mentions(column: str, names: set[str]) -> bool:
    """As `pickupLng` does, or `X (lng)`."""
    return bool(names & {*_words(column), *re.findall(r"[(\[](\w+)[)\]]", column.lower())})


def _words(column: str) -> list[str]:
    """Of `pickupLng`, or of `X (km)` without its unit."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"[(\[].*", "", column))
    return re.findall(r"[^\W_]+", spaced.lower())


def _ids(cells: Cells, column: str) -> Sequence[int | str]:
    texts, codes = cells.categories(column)
    seen = {""}
    for row, code in enumerate(codes):
        if texts[code] in seen:
            raise cells.fault(column, row, "is empty or stands twice. Give each place its own id")
        seen.add(texts[code])
    return as_written([texts[code] for code in codes])


def as_written(labels: Sequence[str]) -> Sequence[int | str]:
    """Numbers, if all are plain whole numbers, so that 007 stays as it is."""
    is_plain = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", label) for label in labels)
    return list(map(int, labels)) if is_plain else labels
