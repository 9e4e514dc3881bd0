"""Leaving out the rows that are no data: blank ones, repeated headers and a total."""

import functools
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zoo.errors import warn_once
from zoo.files.cells import Cells, Locale, guess_decimal

_TOTAL = re.compile(r"(?i)(grand )?(totals?|totale|totaal|sum|summe|gesamt\w*|ergebnis):?")


def data_rows(chunks: Iterator[pa.Table], header: Sequence[str], name: str) -> Iterator[pa.Table]:
    """Holds one chunk back, since only the last can end in a total."""
    dropped, last, is_whole = 0, None, True
    for rows in chunks:
        kept = _without_fillers(rows, header)
        dropped += len(rows) - len(kept)
        if len(kept):
            if last is not None:
                is_whole = False
                yield last
            last = kept
    if dropped:
        warn_once(f"{name}: {dropped:,} rows are empty or repeat the header, and are left out.")
    if last is not None:
        if has_total := _ends_in_total(last, is_whole):
            warn_once(f"{name}: the last row is a total, and is left out.")
        yield last.slice(0, len(last) - has_total)


def _ends_in_total(rows: pa.Table, is_whole: bool) -> bool:
    """Total may also be a name, so some column must add up, as far as these rows can show."""
    label = next((cell for column in rows.columns if (cell := column[-1].as_py().strip())), "")
    if not _TOTAL.fullmatch(label):
        return False
    cells = Cells(rows, "", Locale(guess_decimal(rows) or "."))
    for name in rows.column_names:
        values = cells.numbers(name).values
        total, above = abs(values[-1]), abs(np.nansum(values[:-1]))
        if 0.999 * above < total and (total < 1.001 * above or not is_whole):
            return True
    return False


def _without_fillers(rows: pa.Table, header: Sequence[str]) -> pa.Table:
    def every_cell_is(texts: Sequence[str]) -> pa.ChunkedArray:
        pairs = zip(rows.columns, texts, strict=True)
        matches = (pc.equal(pc.utf8_trim_whitespace(cells), t.strip()) for cells, t in pairs)
        return functools.reduce(pc.and_, matches)

    # Most chunks hold no such row, which their first column shows at once.
    firsts = pc.utf8_trim_whitespace(rows.column(0))
    # With one column, an empty cell is a gap rather than a blank row.
    if len(header) == 1 or not pc.any(pc.is_in(firsts, pa.array(["", header[0].strip()]))).as_py():
        return rows
    return rows.filter(pc.invert(pc.or_(every_cell_is([""] * len(header)), every_cell_is(header))))
