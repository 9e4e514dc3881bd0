"""Places from a table: one point a row, or a square of distances."""

import re
from collections.abc import Sequence

import numpy as np

from zoo.errors import UserError, require
from zoo.files import tables
from zoo.files.cells import Cells, column_key
from zoo.problems.routing.distances import EUCLIDEAN, GREAT_CIRCLE, MATRIX
from zoo.problems.routing.instances import MAX_TASKS, MAX_VALUE, Options, Places

_LONGITUDES, _LATITUDES = ("longitude", "lon", "lng", "long"), ("latitude", "lat")
_IDS = ("id", "name", "node", "label")
_NO_WAY = ("inf", "+inf", "infinity", "∞")


def read_places(table: tables.Table, options: Options) -> Places:
    cells = tables.read_whole([table], max_rows=MAX_TASKS + 1)
    require(len(cells) > 0, "the table has no rows.")
    x = cells.find(options.x, "x") if options.x else _named(cells, ("x", *_LONGITUDES))
    y = cells.find(options.y, "y") if options.y else _named(cells, ("y", *_LATITUDES))
    if (labels := _matrix_labels(cells)) is not None and not (options.x or options.y):
        has_points = x and y and len(labels) == 2 and labels == list(table.columns)
        if not has_points:
            return _matrix(cells, labels)
    if x is None or y is None:
        raise UserError(
            "expected a header row with x and y, or with latitude and longitude; or a square of "
            "distances with a diagonal of zeros. For other names, pass --x and --y. The columns "
            f"are: {', '.join(table.columns[:20])}."
        )
    return _points(cells, x, y, cells.find(options.id, "id") if options.id else _named(cells, _IDS))


def _named(cells: Cells, names: Sequence[str]) -> str | None:
    columns = {_bare(column): column for column in reversed(cells.rows.column_names)}
    return next((columns[name] for name in names if name in columns), None)


def _bare(column: str) -> str:
    """Without a unit, as in `X (km)`."""
    return column_key(re.sub(r"\s*[(\[].*", "", column))


def _points(cells: Cells, x: str, y: str, id_column: str | None) -> Places:
    axes = [cells.complete(name, cells.numbers(name).values, "a number") for name in (x, y)]
    on_earth = [
        any(word in names for word in _bare(column).split("_"))
        for column, names in ((x, _LONGITUDES), (y, _LATITUDES))
    ]
    require(all(on_earth) == any(on_earth), f"only one of '{x}' and '{y}' is named as an angle.")
    limits = (360, 90) if all(on_earth) else (MAX_VALUE, MAX_VALUE)
    for name, values, limit in zip((x, y), axes, limits, strict=True):
        if (odd := np.flatnonzero(np.abs(values) > limit)).size:
            hint = ". Are latitude and longitude swapped" * (limit == 90)
            raise cells.fault(name, odd[0], f"is not between -{limit:g} and {limit:g}{hint}")
    ids = range(len(cells)) if id_column is None else _ids(cells, id_column)
    return Places(ids, GREAT_CIRCLE if all(on_earth) else EUCLIDEAN, np.stack(axes, axis=1))


def _ids(cells: Cells, column: str) -> Sequence[int | str]:
    texts, codes = cells.categories(column)
    seen = {""}
    for row, code in enumerate(codes):
        if texts[code] in seen:
            raise cells.fault(column, row, "is empty or stands twice. Give each place its own id")
        seen.add(texts[code])
    return _as_written([texts[code] for code in codes])


def _as_written(labels: Sequence[str]) -> Sequence[int | str]:
    """Numbers, if all are plain whole numbers, so that 007 stays as it is."""
    is_plain = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", label) for label in labels)
    return list(map(int, labels)) if is_plain else labels


def _matrix_labels(cells: Cells) -> list[str] | None:
    """The columns in the order of the rows, if the table is a square of distances."""
    first, *others = columns = cells.rows.column_names
    if len(others) > 1 and cells.categories(others[-1]).texts == [""] and len(cells) < len(others):
        del others[-1], columns[-1]  # Every row ends with a separator.
    texts, codes = cells.categories(first)
    by_key = {column_key(column): column for column in others}
    rows = [column_key(texts[code]) for code in codes]
    # A symmetric matrix with no header also has a first column that equals its first row.
    require(first != "0" or len(rows) != len(others), "the matrix needs a header row of names.")
    if sorted(rows) == sorted(by_key):
        return [by_key[row] for row in rows]
    shared = set(rows) & set(by_key)
    require(
        2 * len(shared) <= len(others),
        "the rows and columns of the matrix differ in "
        f"{', '.join(sorted(set(rows) ^ set(by_key))[:5]) or 'a repeated row'}.",
    )
    if len(cells) != len(columns):
        return None
    diagonal = np.array([cells.numbers(column).values[n] for n, column in enumerate(columns)])
    return None if (np.nan_to_num(diagonal) != 0).any() else columns


def _matrix(cells: Cells, labels: list[str]) -> Places:
    """An empty triangle mirrors the other."""
    columns = [cells.strictly(name, cells.numbers(name), "number", _NO_WAY) for name in labels]
    matrix = np.stack(columns, axis=1)
    upper = np.triu(np.ones(matrix.shape, bool), k=1)
    for side in (upper, upper.T):
        if not np.nan_to_num(matrix[side]).any():
            matrix = np.where(side, matrix.T, matrix)
    is_unnamed = labels[0] == "column 1"
    return Places(range(len(labels)) if is_unnamed else _as_written(labels), MATRIX, None, matrix)
