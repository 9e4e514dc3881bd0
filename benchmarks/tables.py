"""Writes a benchmark's figures into their table in the manual, so that none is copied by hand."""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

DOCS = Path(__file__).parents[1] / "docs"
BOLD = "**"


class _Row(NamedTuple):
    line: int
    name: str
    headings: list[str]
    texts: list[str]


def write_row(page: str, row: str, cells: Mapping[str, str]) -> None:
    """Replaces some cells of one row of a table.

    A cell in bold stays so, unless one of the new texts is in bold, which moves the emphasis there.

    Args:
        page: The page's name in docs/, without `.md`.
        row: The text of the row's first cell, without any `**`. Below a subheading, which is a row
            with nothing but a bold first cell, write `SUBHEADING: TEXT`.
        cells: The new texts, by their columns' headings. Those tell the page's tables apart.

    Raises:
        LookupError: If the page does not have exactly one such row with all of these columns.
    """
    path = DOCS / f"{page}.md"
    keeps_bold = not any(text.startswith(BOLD) for text in cells.values())
    with FileLock(Path(tempfile.gettempdir(), "zoo-tables.lock")):
        lines = path.read_text(encoding="utf-8").split("\n")
        found = [x for x in _rows(lines) if x.name == row and cells.keys() <= set(x.headings)]
        if len(found) != 1:
            raise LookupError(f"{path} has {len(found)} rows '{row}' with columns {list(cells)}.")
        ((line, _, headings, texts),) = found
        for heading, text in cells.items():
            column = headings.index(heading)
            texts[column] = bold(text) if keeps_bold and texts[column].startswith(BOLD) else text
        lines[line] = "|" + "".join(f" {text} |" if text else " |" for text in texts)
        path.write_text("\n".join(lines), encoding="utf-8")


def bold(text: str) -> str:
    return f"{BOLD}{text}{BOLD}"


def _rows(lines: list[str]) -> Iterator[_Row]:
    """Yields every row of every table."""
    headings: list[str] = []
    prefix = ""
    for number, line in enumerate(lines):
        if not line.startswith("|"):
            headings, prefix = [], ""
            continue
        texts = [text.strip() for text in line.split("|")[1:-1]]
        label = texts[0].replace(BOLD, "")
        if not headings:
            headings = texts
        elif texts[0] == bold(label) and not any(texts[1:]):
            prefix = f"{label}: "
        else:
            yield _Row(number, prefix + label, headings, texts)
