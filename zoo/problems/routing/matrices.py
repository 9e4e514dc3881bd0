"""Places from a square of distances. Its diagonal may hold anything."""

import re

import numpy as np

from zoo.errors import require
from zoo.files.cells import Cells, column_key
from zoo.problems.routing.distances import MATRIX
from zoo.problems.routing.instances import Places
from zoo.problems.routing.points import as_written

_NO_WAY = ("inf", "+inf", "infinity", "∞")


def read_named_on_both_sides(cells: Cells) -> Places | None:
    """None unless the first column holds the other columns' names, in any order."""
    corner, *columns = _filled_columns(cells)
    texts, codes = cells.categories(corner)
    by_key = {column_key(column): column for column in columns}
    rows = [column_key(texts[code]) for code in codes]
    if sorted(rows) != sorted(by_key):
        require(
            2 * len(set(rows) & set(by_key)) <= len(columns) or len(rows) != len(columns),
            "the rows and columns of the matrix differ in "
            f"{', '.join(sorted(set(rows) ^ set(by_key))[:5]) or 'a repeated row'}.",
        )
        return None
    labels = [by_key[row] for row in rows]
    # A symmetric matrix with no names also has a first column that equals its first row.
    is_like_corner = _diagonal(cells, labels) == {"" if corner == "column 1" else corner}
    require(
        not (is_like_corner and all(re.fullmatch(r"[\d.,]+", row) for row in rows))
        or (corner != "0" and _is_count(rows)),
        "the first row could hold names or distances. If names, write a word such as 'from' in "
        "the corner; if distances, add a header row of names.",
    )
    return _places(cells, labels)


def read_square(cells: Cells) -> Places | None:
    """None unless the table is square with one value on its diagonal, but for a row count."""
    first, *others = columns = _filled_columns(cells)
    if len(others) == len(cells) and _is_count(cells.strings(first).to_pylist()):
        columns = others
    is_square = len(columns) == len(cells) and len(_diagonal(cells, columns)) == 1
    return _places(cells, columns) if is_square else None


def _filled_columns(cells: Cells) -> list[str]:
    """Without the nameless one that a separator at the end of every row makes."""
    *columns, last = cells.rows.column_names
    is_spare = last == f"column {len(columns) + 1}" and cells.categories(last).texts == [""]
    return columns if is_spare and columns else [*columns, last]


def _diagonal(cells: Cells, columns: list[str]) -> set[str]:
    return {cells.strings(name)[row].as_py().strip() for row, name in enumerate(columns)}


def _is_count(texts: list[str]) -> bool:
    return any(texts == [str(first + n) for n in range(len(texts))] for first in (0, 1))


def _places(cells: Cells, labels: list[str]) -> Places:
    """An empty triangle mirrors the other."""
    columns = []
    for row, name in enumerate(labels):
        parsed = cells.numbers(name)
        parsed.unreadable[row] = False
        columns.append(cells.strictly(name, parsed, "number", _NO_WAY))
    matrix = np.stack(columns, axis=1)
    upper = np.triu(np.ones(matrix.shape, bool), k=1)
    for side in (upper, upper.T):
        if not np.nan_to_num(matrix[side]).any():
            matrix = np.where(side, matrix.T, matrix)
    is_unnamed = labels[0] == "column 1"
    return Places(range(len(labels)) if is_unnamed else as_written(labels), MATRIX, None, matrix)
