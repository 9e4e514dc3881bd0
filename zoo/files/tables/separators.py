"""Detecting the separator of delimited text.

CleverCSV and `csv.Sniffer` judge by what the cells look like. They split a column of addresses at
its commas and a column of tags at its bars, even when the header shows the true separator.
"""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence

SAMPLE_ROWS = 200
_SPACED_NUMBERS = re.compile(r"[-+\d.eE]+( [-+\d.eE]+)+")


def find_separator(sample: str, ragged: bool = False) -> str:
    """Returns the separator that splits the most rows into the same number of cells.

    With `ragged`, rows may differ in length, and the result is a space if nothing else splits them.
    """
    first, *others = lines = sample.strip().splitlines()[:SAMPLE_ROWS] or [""]
    # NumPy's savetxt separates with spaces. The sample's last line may be incomplete.
    if " " in first and all(map(_SPACED_NUMBERS.fullmatch, others[:-1] or others or [first])):
        return " "
    # Commas that occur only between digits, as in a headerless 0,5;1,5, may be decimal marks.
    may_be_decimal = not re.search(r"\D,|,\D", sample)

    def score(separator: str) -> tuple[int, int]:
        rows, _ = parse_rows(sample, separator)
        is_doubtful = separator == "," and may_be_decimal
        if ragged:
            is_spaced = is_doubtful and all(" " in line for line in lines)
            split = 0 if is_spaced else sum(len(row) > 1 for row in rows)
            return split, split and separator != ","
        if (width := usual_width(rows)) < 2:
            return 0, 0
        return sum(len(row) == width for row in rows), 0 if is_doubtful else width

    return max(" ,;\t|" if ragged else ",;\t|", key=lambda x: (0, 0) if x == " " else score(x))


def parse_rows(sample: str, separator: str) -> tuple[list[list[str]], list[int]]:
    """Returns the first rows of the sample, and the line number on which each ends."""
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator)
    rows, ends = [], []
    with contextlib.suppress(csv.Error):
        for row in itertools.islice(reader, SAMPLE_ROWS):
            rows.append(row)
            ends.append(reader.line_num)
    return rows, ends


def usual_width(rows: Sequence[list[str]]) -> int:
    widths = Counter(len(row) for row in rows if "".join(row).strip())
    return max(widths, key=lambda width: (widths[width] * width, width), default=0)
