"""Splits text into cells when it is too irregular for the table reader, as matrices often are."""

import csv
import itertools
import re

import pyarrow as pa

from zoo.errors import require
from zoo.files import text
from zoo.files.tables.cells import Cells, Locale, guess_decimal
from zoo.files.tables.headers import name_columns
from zoo.files.tables.separators import find_separator
from zoo.problems.routing.instances.missions import MAX_TASKS

_NO_NAME = re.compile(r"[-+]?([\d.,]*(?:(?<=\d)e[-+]?\d+)?|inf|nan)", re.IGNORECASE)
"""Matches a cell that holds a distance or marks a missing one."""
_MAX_SIDE = MAX_TASKS + 2
"""The limit on rows or columns: one for each task, one for the depot and one for the names."""
_SAMPLE_CHARACTERS = 1 << 20
_TOO_LARGE = f"the file is over the limit of {MAX_TASKS:,} tasks."


def split(content: str, source: str, decimal: str | None) -> Cells | None:
    """Splits space-separated text, or an irregular matrix, into cells. Otherwise returns None.

    An irregular matrix is a ragged triangle, or has row names but no header or no corner cell.
    """
    comment, lines = _uncommented(content)
    separator = find_separator("\n".join(lines.values())[:_SAMPLE_CHARACTERS], ragged=True)
    if len(lines) > _MAX_SIDE:
        require(separator != " ", _TOO_LARGE)
        return None
    rows = [_cells(line, separator) for line in lines.values()]
    if rows[:1] == [[str(len(rows) - 1)]]:  # The first line only gives the number of places.
        del rows[0]
    header = _take_header(rows, _cells(comment, separator)) if rows else []
    if not rows:
        return None
    firsts = [row[0] for row in rows]
    if lacks_corner := header == firsts:
        header.insert(0, "")
    width = max(map(len, [header, *rows]))
    is_named_beside = not header and width == len(rows) + 1 and are_names(firsts)
    is_triangle = _fill_triangle(rows, width)
    if separator != " " and not (is_triangle or lacks_corner or is_named_beside):
        return None
    require(width <= _MAX_SIDE, _TOO_LARGE)
    for number, row in zip(list(lines)[-len(rows) :], rows, strict=True):
        require(
            not header or len(row) <= len(header),
            f"line {number} has {len(row)} cells, but the header has {len(header)}. Name each "
            "column in the first line, and put quotes around a name that holds a space.",
        )
    table = _to_table(header, rows)
    # As in a table, a decimal point is assumed only if a comma cannot be the decimal mark.
    has_points = separator == "," or (separator == " " and "," not in "".join(lines.values()))
    decimal = decimal or guess_decimal(table) or ("." if has_points else None)
    return Cells(table, source, Locale(decimal))


def are_names(texts: list[str]) -> bool:
    return len(set(texts)) == len(texts) and not any(map(_NO_NAME.fullmatch, texts))


def _uncommented(content: str) -> tuple[str, dict[int, str]]:
    """Returns the last `# comment` above the rows, and the rows by line number up to the limit."""
    comment, lines = "", {}
    for number, line in text.numbered_lines(content):
        if not re.match(r"#(\s|$)", line):
            lines[number] = line
        elif not lines:
            comment = line[1:].strip()
        if len(lines) > _MAX_SIDE:
            break
    return comment, lines


def _cells(line: str, separator: str) -> list[str]:
    trimmed = line.replace("\xa0", " ").rstrip(separator)
    try:
        return next(csv.reader([trimmed], delimiter=separator, skipinitialspace=True)) or [""]
    except csv.Error:  # A cell is too long.
        return [trimmed]


def _take_header(rows: list[list[str]], comment: list[str]) -> list[str]:
    """Finds the header in the first row, or else in a comment such as NumPy's `savetxt` writes."""
    width = max(map(len, rows))
    # If the rows just fill a square beside one column, the first cell may name a row.
    cells = rows[0][1:] if width == len(rows) + 1 else rows[0]
    if all(map(_NO_NAME.fullmatch, cells)):
        return comment if len(comment) == width else []
    first, *others = rows.pop(0)
    return [first.removeprefix("#"), *others]


def _fill_triangle(rows: list[list[str]], width: int) -> bool:
    """If the rows form a ragged triangle, pads them with empty cells and returns True."""
    steps = {len(below) - len(above) for above, below in itertools.pairwise(rows)}
    named = width - len(rows)  # 1 if a column of names stands beside them.
    if len(rows) < 3 or steps not in ({1}, {-1}) or named not in (0, 1):
        return False
    for row in rows:
        gap = len(row) if steps == {1} else named
        row[gap:gap] = [""] * (width - len(row))
    return True


def _to_table(header: list[str], rows: list[list[str]]) -> pa.Table:
    columns = list(itertools.zip_longest(header, *rows, fillvalue=""))
    names = name_columns([column[0] for column in columns], _MAX_SIDE)
    return pa.table([pa.array(column[1:], pa.string()) for column in columns], names=names)
