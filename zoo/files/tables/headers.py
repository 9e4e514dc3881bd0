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
    """The first row that is about as full as the table's rows are, which passes over titles."""
    filled = [[bool(cell.strip()) for cell in row] for row in rows]
    most = max(map(sum, filled), default=0)
    require(most, "the table is empty.")
    # pandas and R give their index no name, which leaves a single column half a header.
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
    """Numbers that count the columns, or that stand beside an empty corner, are names."""
    cells = [cell.strip() for cell in first_row]
    filled = list(filter(None, cells))
    counts = [[str(first + n) for n in range(len(filled))] for first in (0, 1)]
    return bool(cells[0]) and are_numbers(cells) and filled not in counts


def under_header(cells: Cells, *needed: str) -> Cells:
    """The table from the first row that names most of these columns, below notes or groups."""
    keys, above = set(map(column_key, needed)), cells.rows.column_names
    first = dataclasses.replace(cells, rows=cells.rows.slice(0, _HEADER_ROWS))
    headers = [above]
    for row in zip(*(first.strings(name).to_pylist() for name in above), strict=True):
        # A name may stand in the upper row alone, as yfinance's Close does.
        headers.append([cell or name for cell, name in zip(row, above, strict=True)])
    index = int(np.argmax([len(keys & set(map(column_key, header))) for header in headers]))
    rows = cells.rows.slice(index).rename_columns(name_columns(headers[index]))
    return dataclasses.replace(cells, rows=rows)


def is_nameless(column: str) -> bool:
    """Whether the header had no name for it, when this table was read or when pandas read it."""
    return bool(re.fullmatch(r"column \d+|Unnamed: [\d.]+", column))
