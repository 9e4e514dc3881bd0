"""Writes a benchmark's figures into their table in the manual, so that none is copied by hand."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

DOCS = Path(__file__).parents[1] / "docs"


def write_row(page: str, row: str, cells: Mapping[str, str]) -> None:
    """Replaces some cells of one row of a table. A cell in bold stays so.

    Args:
        page: The page's name in docs/, without `.md`.
        row: The text of the row's first cell, without any `**`.
        cells: The new texts, by their columns' headings. Those tell the page's tables apart.
    """
    path = DOCS / f"{page}.md"
    with FileLock(Path(tempfile.gettempdir(), "zoo-tables.lock")):
        lines = path.read_text().split("\n")
        found = [x for x in _rows(lines) if x[2][0].strip("*") == row and cells.keys() <= {*x[1]}]
        if len(found) != 1:
            raise LookupError(f"{path} has {len(found)} rows '{row}' with columns {list(cells)}.")
        ((number, headings, texts),) = found
        for heading, text in cells.items():
            column = headings.index(heading)
            texts[column] = f"**{text}**" if texts[column].startswith("**") else text
        lines[number] = "|" + "".join(f" {text} |" if text else " |" for text in texts)
        path.write_text("\n".join(lines))


def _rows(lines: list[str]) -> list[tuple[int, list[str], list[str]]]:
    """Returns the line number, the table's headings and the cells of every row of every table."""
    rows, headings = [], None
    for number, line in enumerate(lines):
        texts = [text.strip() for text in line.split("|")[1:-1]]
        if not line.startswith("|"):
            headings = None
        elif headings is None:
            headings = texts
        else:
            rows.append((number, headings, texts))
    return rows
