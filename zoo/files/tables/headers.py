"""Finding a table's header, and naming its columns."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from zoo.errors import UserError, require
from zoo.files.tables.cells import Cells, are_numbers, column_key, look_like_data

MAX_COLUMNS = 5_000
_HEADER_ROWS = 20


def find_header(rows: Sequence[Sequence[str]]) -> int:
    """Returns the index of the first row over half as full as the fullest, which skips titles."""
    filled = [[bool(cell.strip()) for cell in row] for row in rows]
    most = max(map(sum, filled), default=0)
    require(most, "the table is empty.")
    # pandas and R leave the index unnamed, so a one-column table's header is only half full.
    indexed = [False, True] if max(map(len, rows)) == 2 else None
    return next(n for n, row in enumerate(filled) if 2 * sum(row) > most or row == indexed)


def name_columns(header: Sequence[str], most: int = MAX_COLUMNS) -> list[str]:
    require(header, "the table has no columns.")
    require(len(header) <= most, f"the table is over the limit of {most:,} columns.")
    names = [" ".join(name.split()) or f"column {n}" for n, name in enumerate(header, start=1)]
    counts = Counter(map(column_key, names))
    if twice := [name for name in names if counts[column_key(name)] > 1]:
        fix = "Add a header row" if look_like_data(header) else "Rename one"
        raise UserError(f"two columns are named '{twice[0]}'. {fix}.")
    return names


def is_data(first_row: Sequence[str]) -> bool:
    """Returns True if the first row is numeric, unless it counts the columns or starts blank."""
    cells = [cell.strip() for cell in first_row]
    filled = list(filter(None, cells))
    counts = [[str(first + n) for n in range(len(filled))] for first in (0, 1)]
    return bool(cells[0]) and are_numbers(cells) and filled not in counts


def under_header(cells: Cells, *needed: str) -> Cells:
    """Uses as the header the first row that names most `needed` columns, dropping rows above."""
    keys, above = set(map(column_key, needed)), cells.rows.column_names
    first = dataclasses.replace(cells, rows=cells.rows.slice(0, _HEADER_ROWS))
    headers = [above]
    for row in zip(*(first.strings(name).to_pylist() for name in above), strict=True):
        # In a header of several rows, a name may be only in the top one, like yfinance's Close.
        headers.append([cell or name for cell, name in zip(row, above, strict=True)])
    index = int(np.argmax([len(keys & set(map(column_key, header))) for header in headers]))
    rows = cells.rows.slice(index).rename_columns(name_columns(headers[index]))
    return dataclasses.replace(cells, rows=rows)


def is_nameless(column: str) -> bool:
    """Returns True for the placeholder name that this reader or pandas gives an unnamed column."""
    return bool(re.fullmatch(r"column \d+|Unnamed: [\d.]+", column))
