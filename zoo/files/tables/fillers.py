"""Dropping rows that are not data: blank rows, units, repeated headers and a final total."""

import functools
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zoo.errors import warn_once
from zoo.files.tables.cells import Cells, Locale, guess_decimal

_TOTAL = re.compile(r"(?i)(grand )?(totals?|totale|totaal|sum|summe|gesamt\w*|ergebnis):?")
_UNIT = re.compile(
    r"[-\u2013\u2014=]*|[(\[][^\d]{1,20}[)\]]|[%#$€£¥]|°[CF]?|(?i:units?|einheit):?"
    r"|(?i:eur|usd|gbp|chf|(second|minute|hour|day|year|byte)s|deg|degrees)"
    r"|([kcmµu]?m|[mµun]?s|sec|min|h|k?g|rad|[kKMG]B|k?Wh?)(/[sh])?"
)


def data_rows(chunks: Iterator[pa.Table], header: Sequence[str], name: str) -> Iterator[pa.Table]:
    """Yields only the data rows. It reads one chunk ahead, since the last may end in a total."""
    dropped, last, is_whole = 0, None, True
    for rows in chunks:
        kept = _without_fillers(rows, header)
        dropped += len(rows) - len(kept)
        if last is None:
            kept = _without_units(kept, name)
        if len(kept):
            if last is not None:
                is_whole = False
                yield last
            last = kept
    if dropped:
        warn_once(f"{name}: {dropped:,} rows are empty or repeat the header, and are left out.")
    if last is not None:
        yield _without_total(last, is_whole, name)


def _without_units(rows: pa.Table, name: str) -> pa.Table:
    """Leaves out a first row such as `,years,[EUR],-`, which holds nothing but units and dashes."""
    cells = [column[0].as_py().strip() for column in rows.columns] if len(rows) else []
    # A dash alone in the first column may be the corner of a triangular matrix.
    if not any(cells[1:]) or not all(map(_UNIT.fullmatch, cells)):
        return rows
    warn_once(f"{name}: the row {','.join(cells)[:60]!r} holds only units, and is left out.")
    return rows.slice(1)


def _without_total(rows: pa.Table, is_whole: bool, name: str) -> pa.Table:
    """Drops a last row labelled "Total" if most of its numbers are sums, since it may be a name.

    Unless `rows` is the whole table (`is_whole`), a total need only be at least their sum.
    """
    label = next((cell for column in rows.columns if (cell := column[-1].as_py().strip())), "")
    if not _TOTAL.fullmatch(label):
        return rows
    cells = Cells(rows, "", Locale(guess_decimal(rows) or "."))
    values = np.array([cells.numbers(column).values for column in rows.column_names])
    total, above = np.abs(values[:, -1]), np.abs(np.nansum(values[:, :-1], axis=1))
    adds_up = (0.999 * above < total) & ((total < 1.001 * above) | (not is_whole))
    if 2 * adds_up.sum() > np.count_nonzero(total + above > 0):
        warn_once(f"{name}: the last row is a total, and is left out.")
        return rows.slice(0, len(rows) - 1)
    warn_once(f"{name}: the last row, {label!r}, is not the others' sum, and is read as data.")
    return rows


def _without_fillers(rows: pa.Table, header: Sequence[str]) -> pa.Table:
    def every_cell_is(texts: Sequence[str]) -> pa.ChunkedArray:
        pairs = zip(rows.columns, texts, strict=True)
        matches = (pc.equal(pc.utf8_trim_whitespace(cells), t.strip()) for cells, t in pairs)
        return functools.reduce(pc.and_, matches)

    # Most chunks have no blank row or repeated header, which the first column shows cheaply.
    firsts = pc.utf8_trim_whitespace(rows.column(0))
    # With one column, an empty cell is a gap rather than a blank row.
    if len(header) == 1 or not pc.any(pc.is_in(firsts, pa.array(["", header[0].strip()]))).as_py():
        return rows
    return rows.filter(pc.invert(pc.or_(every_cell_is([""] * len(header)), every_cell_is(header))))
