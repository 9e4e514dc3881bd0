"""Dropping rows that are not data: blank rows, units, repeated headers and a final total."""

import functools
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zoo.errors import UserError, require, warn_once
from zoo.files.tables.cells import Cells, Locale, guess_decimal

_TOTAL_WORDS = "totals?|totale|totaal|sum|summe|somme|gesamt[a-z]*|ergebnis|итого|合计|合計"
_TOTAL = rf"(?i)(grand |sub[- ]?)?({_TOTAL_WORDS}):?"
_MAY_BE_TOTAL = rf"(?i)(^|\s|sub-?)({_TOTAL_WORDS}|all$)($|[\s:(])"
_AVERAGE = r"(?i)^\s*(average|avg|mean|median|mittelwert|durchschnitt):?\s*$"
_REMOVE = "Remove that row, or if it is data, rename it."
# No reader expects another unit in place of these, so they need no converting.
_HARMLESS_UNIT = re.compile(
    r"(?i)[(\[]?([-\u2013\u2014=]*|[#$€£¥]|id|eur|usd|gbp|chf|years|units?:?|einheit:?)[)\]]?"
)
_UNIT = re.compile(
    r"[(\[][^\d]{1,20}[)\]]|%|°[CF]?|(?i:(second|minute|hour|day|byte)s|deg|degrees)"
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
    """Leaves out a first row such as `,years,[EUR],-`, and refuses one such as `,ms,[%],-`."""
    cells = [column[0].as_py().strip() for column in rows.columns] if len(rows) else []
    others = [cell for cell in cells if not _HARMLESS_UNIT.fullmatch(cell)]
    # A dash alone in the first column may be the corner of a triangular matrix.
    if not any(cells[1:]) or not all(map(_UNIT.fullmatch, others)):
        return rows
    require(
        not others,
        f"the row {','.join(cells)[:60]!r} holds units, which would not be applied. Check that "
        "they are those on the model's page, and remove the row. If it is data, move it down.",
    )
    warn_once(f"{name}: the first row holds only units or dashes, and is left out.")
    return rows.slice(1)


def _without_total(rows: pa.Table, is_whole: bool, name: str) -> pa.Table:
    """Drops a last row that is labelled as a total and adds up, and refuses any other summary.

    Unless `rows` is the whole table (`is_whole`), a total need only be at least their sum.
    """
    labels = next((cells for cells in rows.columns if cells[-1].as_py().strip()), rows.column(0))
    label, last = labels[-1].as_py().strip(), len(rows) - 1
    totals = np.flatnonzero(pc.match_substring_regex(labels, _MAY_BE_TOTAL))
    # "Average" is also a common category, but then other rows have it too.
    if re.match(_AVERAGE, label) and label not in labels[:last].to_pylist() and last > 0:
        raise UserError(f"the last row, {label!r}, looks like a summary. {_REMOVE}")
    if not totals.size:
        return rows
    cells = Cells(rows, "", Locale(guess_decimal(rows) or "."))
    values = np.array([cells.numbers(column).values for column in rows.column_names])
    first, ends_in_total = totals[0], re.fullmatch(_TOTAL, label)
    # "Total Result" or "East Total" may also be a name, so only its numbers can show what it is.
    if first < last or not ends_in_total:
        others = [values[:, :first], np.delete(values, first, axis=1)]
        if any(each.shape[1] > 1 and _is_sum(values[:, first], each) for each in others):
            raise UserError(f"the row {labels[first].as_py()!r} is a sum of other rows. {_REMOVE}")
    if not ends_in_total:
        return rows
    require(
        _is_sum(values[:, last], values[:, :last], or_more=not is_whole),
        f"the last row, {label!r}, looks like a total, but is not the others' sum. {_REMOVE}",
    )
    warn_once(f"{name}: the last row is a total, and is left out.")
    return rows.slice(0, last)


def _is_sum(row: np.ndarray, others: np.ndarray, or_more: bool = False) -> bool:
    """Returns True if most of a row's numbers are the sums of `others`, `[columns, rows]`."""
    total, above = np.abs(row), np.abs(np.nansum(others, axis=1))
    adds_up = (0.999 * above < total) & ((total < 1.001 * above) | or_more)
    return bool(2 * adds_up.sum() > np.count_nonzero(total + above > 0))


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
