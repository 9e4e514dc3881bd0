"""Reads places from a table that holds a distance matrix. The diagonal may hold anything."""

import dataclasses
import re

import numpy as np

from zoo.errors import UserError, first_few, require
from zoo.files.tables.cells import Cells, column_key
from zoo.files.tables.headers import is_nameless
from zoo.problems.routing.distances import MATRIX
from zoo.problems.routing.instances.places import Places
from zoo.problems.routing.readers.columns import INFINITE, texts
from zoo.problems.routing.readers.loose_text import are_names
from zoo.problems.routing.readers.points import as_written


def read_named_on_both_sides(cells: Cells) -> Places | None:
    """Reads a matrix whose first column repeats the header in any order, or else returns None."""
    corner, *columns = _filled_columns(cells)
    by_key = {column_key(column): column for column in columns}
    rows = list(map(column_key, texts(cells, corner)))
    if sorted(rows) != sorted(by_key):
        return None
    labels = [by_key[row] for row in rows]
    # A symmetric matrix with no names also has a first column that equals its first row.
    is_like_corner = _diagonal(cells, labels) == {"" if is_nameless(corner) else _as_zero(corner)}
    require(
        not (is_like_corner and all(re.fullmatch(r"[\d.,]+", row) for row in rows))
        or (corner != "0" and _is_count(rows)),
        "the first row could hold names or distances. If names, write a word such as 'from' in "
        "the corner; if distances, add a header row of names.",
    )
    return _places(cells, labels, labels)


def read_square(cells: Cells) -> Places | None:
    """Reads a square with a constant diagonal and optional row names, or else returns None."""
    first, *others = columns = _filled_columns(cells)
    names = [str(n) for n in range(len(columns))] if is_nameless(first) else columns
    if len(others) == len(cells):
        rows, has_names_above = texts(cells, first), not is_nameless(others[-1])
        # Other numbers may be distances, in a matrix that has lost its first row.
        if _is_count(rows):
            columns, names = others, others if has_names_above else rows
        elif are_names(rows) and (_is_count(others) or not has_names_above):
            columns, names = others, rows
    is_square = 1 < len(columns) == len(cells) and len(_diagonal(cells, columns)) == 1
    return _places(cells, columns, names) if is_square else None


def refuse_unlike_names(cells: Cells) -> None:
    """Raises an error that lists the differences if the row and column names nearly match."""
    corner, *columns = _filled_columns(cells)
    rows = {column_key(row): row for row in texts(cells, corner)}
    above = {column_key(column): column for column in columns}
    if 2 * len(rows.keys() & above.keys()) > len(columns):
        odd = [repr((rows | above)[key][:40]) for key in sorted(rows.keys() ^ above.keys())]
        raise UserError(
            f"the rows and columns of the matrix differ in {first_few(odd, 5) or 'a repeated row'}"
            ". Give each place one row and one column, under the same name."
        )


def _filled_columns(cells: Cells) -> list[str]:
    """Returns the column names, without blank columns from a margin or a trailing separator."""
    columns = cells.rows.column_names
    while len(columns) > 1 and _is_blank(cells, columns[-1]):
        columns.pop()
    while len(columns) > 1 and _is_blank(cells, columns[0]) and not is_nameless(columns[-1]):
        del columns[0]
    return columns


def _is_blank(cells: Cells, column: str) -> bool:
    return is_nameless(column) and cells.categories(column).texts == [""]


def _alone(cells: Cells, column: str) -> Cells:
    """Selects one column, because repeated look-ups among thousands of columns are slow."""
    return dataclasses.replace(cells, rows=cells.rows.select([column]))


def _diagonal(cells: Cells, columns: list[str]) -> set[str]:
    found = (_alone(cells, name).strings(name)[row] for row, name in enumerate(columns))
    return {_as_zero(cell.as_py().strip()) for cell in found}


def _as_zero(cell: str) -> str:
    return "0" if re.fullmatch(r"0[.,]0*", cell) else cell


def _is_count(names: list[str]) -> bool:
    return any(names == [str(first + n) for n in range(len(names))] for first in (0, 1))


def _places(cells: Cells, columns: list[str], names: list[str]) -> Places:
    """Builds the matrix. If one triangle is empty, it is filled in from the other."""
    distances = []
    for row, name in enumerate(columns):
        column = _alone(cells, name)
        parsed = column.numbers(name)
        parsed.unreadable[row] = False
        values = column.strictly(name, parsed, "number", INFINITE)
        distances.append(np.where(parsed.unreadable, np.inf, values))
    matrix = np.stack(distances, axis=1)
    upper = np.triu(np.ones(matrix.shape, bool), k=1)
    for side in (upper, upper.T):
        if not np.nan_to_num(matrix[side]).any():
            matrix = np.where(side, matrix.T, matrix)
    return Places(as_written(names), MATRIX, None, matrix)
