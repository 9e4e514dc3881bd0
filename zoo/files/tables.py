"""Opening a table, from a file of any common kind or from Python, to read it chunk by chunk."""

import contextlib
import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zoo.errors import UserError, require, warn_once
from zoo.files import text
from zoo.files.cells import Cells, Locale, are_numbers, column_key, guess_decimal
from zoo.files.delimited import DelimitedFile
from zoo.files.workbook import Worksheet

SUFFIXES = (".csv", ".tsv", ".gz", ".parquet", ".xlsx")
MAX_COLUMNS = 5_000
MAX_CELLS_IN_MEMORY = 400_000_000

_CHUNK_ROWS, _CHUNK_CELLS = 32_768, 1 << 24
_HEADER_ROWS = 20
_TOTAL = re.compile(r"(?i)(grand )?(totals?|totale|totaal|sum|summe|gesamt\w*|ergebnis):?")


@dataclasses.dataclass(frozen=True)
class Table:
    """A table whose header has been read. Its rows are read anew on each pass."""

    name: str
    columns: Sequence[str]
    locale: Locale
    _read: Callable[[], Iterator[pa.Table]]
    _usual_decimal: str | None = "."
    has_more_rows: Callable[[int], bool] = lambda _: False
    """Whether it is plain, without parsing them, that there are more rows than so many."""
    header_in_doubt: bool = False
    """Whether the names are numbers in a file that might have had no header."""

    def chunks(self) -> Iterator[Cells]:
        """The rows in order, without blank ones and repeated headers; at least one chunk."""
        locale, first_row = self.locale, 1
        for rows in self._batches():
            if locale.decimal is None:
                decimal = guess_decimal(rows) or self._usual_decimal
                locale = dataclasses.replace(locale, decimal=decimal)
            yield Cells(rows, self.name, locale, first_row)
            first_row += len(rows)

    def only(self, is_wanted: Callable[[str], bool]) -> "Table":
        """The table without its other columns."""
        kept = [index for index, name in enumerate(self.columns) if is_wanted(name)]
        return dataclasses.replace(
            self,
            columns=[self.columns[index] for index in kept],
            _read=lambda: (rows.select(kept) for rows in self._read()),
        )

    def _batches(self) -> Iterator[pa.Table]:
        pending: list[pa.Table] = []
        with text.naming(self.name):
            for rows in self._read():
                count = sum(map(len, pending))
                if count >= _CHUNK_ROWS or count * len(self.columns) >= _CHUNK_CELLS:
                    yield pa.concat_tables(pending)
                    pending = []
                pending.append(rows.rename_columns(self.columns))
        empty = pa.table({name: pa.array([], pa.string()) for name in self.columns})
        yield pa.concat_tables(pending or [empty])


def open_table(
    path: Path, locale: Locale = Locale(), sheet: str | None = None, may_lack_header: bool = False
) -> Table:
    """CSV or TSV (also gzipped), Parquet or xlsx, whichever the content is.

    With `may_lack_header`, a first row of numbers is data, unless they just count the columns.
    """
    require(path.is_file(), "no such file. A pipe cannot be used, since tables are read twice.")
    with path.open("rb") as file:
        magic = file.read(4)
    require(magic != b"\xd0\xcf\x11\xe0", "old or locked Excel files cannot be read. Save as xlsx.")
    if magic == b"PAR1":
        return _open_parquet(path, locale)
    source = Worksheet(path, sheet) if magic == b"PK\x03\x04" else DelimitedFile(path)
    lacks_header = may_lack_header and _is_data(source.header)
    header = [""] * len(source.header) if lacks_header else source.header

    def read() -> Iterator[pa.Table]:
        if lacks_header:
            yield pa.table({str(n): [cell.strip()] for n, cell in enumerate(source.header)})
        yield from _data_rows(source.chunks(), header, str(path))

    in_doubt = may_lack_header and are_numbers(header)
    table = Table(str(path), _name_columns(header), locale, read, header_in_doubt=in_doubt)
    if isinstance(source, Worksheet):
        return table
    # Where commas or spaces separate the cells, a point is a decimal point.
    usual_decimal = "." if source.separator in ", " else None
    return dataclasses.replace(
        table, _usual_decimal=usual_decimal, has_more_rows=source.has_more_rows
    )


def from_python(content: Any, locale: Locale = Locale(), name: str = "the table") -> Table:
    """A pandas or Polars DataFrame, an Arrow table, or a dict of columns."""
    rows = to_arrow(content)

    def read() -> Iterator[pa.Table]:
        return (rows.slice(start, _CHUNK_ROWS) for start in range(0, len(rows), _CHUNK_ROWS))

    return Table(name, _name_columns(rows.column_names), locale, read)


def to_arrow(content: Any) -> pa.Table:
    def column(values: Any) -> pa.Array:
        try:
            return pa.array(values, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # Numbers mixed with text.
            gaps = ("None", "nan", "<NA>", "NaT")
            return pa.array([None if str(value) in gaps else str(value) for value in values])

    try:
        if not hasattr(content, "items"):
            return pa.table(content)
        names, columns = zip(*((str(k), column(v)) for k, v in content.items()), strict=True)
        return pa.table(list(columns), names=names)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise UserError(
            f"Expected a DataFrame, or a dict of equally long columns: {error}"
        ) from None


def digest(content: Any) -> bytes:
    """Bytes that change when a table from Python does."""
    rows = to_arrow(content).combine_chunks()
    return b"".join([rows.schema.serialize(), *(b.serialize() for b in rows.to_batches())])


def read_whole(tables: Sequence[Table], max_rows: int = MAX_CELLS_IN_MEMORY) -> Cells:
    """All rows of tables that have the same columns."""
    parts: list[Cells] = []
    most, limit = max_rows, f"{max_rows:,} rows"
    # Reaching this limit by parsing would take long, and gigabytes.
    if is_wide := max_rows * len(tables[0].columns) >= MAX_CELLS_IN_MEMORY:
        most = MAX_CELLS_IN_MEMORY // len(tables[0].columns)
        limit = f"{MAX_CELLS_IN_MEMORY:,} cells. Take a sample"
    for table in tables:
        require_same_columns(tables[0], table)
        too_large = f"{table.name}: over the limit of {limit}."
        with text.naming(table.name):
            require(not (is_wide and table.has_more_rows(most)), too_large)
        for chunk in table.chunks():
            parts.append(chunk)
            most -= len(chunk)
            require(most >= 0, too_large)
    require(
        len({part.locale.decimal for part in parts} - {None}) < 2,
        "Some of the tables have decimal points and some decimal commas. Save them alike.",
    )
    columns = {}
    for name in tables[0].columns:
        pieces = [part.rows[part.find(name)] for part in parts]
        if len({piece.type for piece in pieces}) > 1:
            pieces = [part.strings(name) for part in parts]
        columns[name] = pa.chunked_array(
            [chunk for piece in pieces for chunk in piece.chunks], pieces[0].type
        )
    return Cells(pa.table(columns), " + ".join(t.name for t in tables), parts[-1].locale)


def under_header(cells: Cells, *needed: str) -> Cells:
    """The table from the first row that names most of these columns, below notes or groups."""
    keys, above = set(map(column_key, needed)), cells.rows.column_names
    first = dataclasses.replace(cells, rows=cells.rows.slice(0, _HEADER_ROWS))
    headers = [above]
    for row in zip(*(first.strings(name).to_pylist() for name in above), strict=True):
        # A name may stand in the upper row alone, as yfinance's Close does.
        headers.append([cell or name for cell, name in zip(row, above, strict=True)])
    index = int(np.argmax([len(keys & set(map(column_key, header))) for header in headers]))
    rows = cells.rows.slice(index).rename_columns(_name_columns(headers[index]))
    return dataclasses.replace(cells, rows=rows)


def is_nameless(column: str) -> bool:
    """Whether the header had no name for it, when this table was read or when pandas read it."""
    return bool(re.fullmatch(r"column \d+|Unnamed: [\d.]+", column))


def require_same_columns(first: Table, other: Table) -> None:
    odd = set(map(column_key, first.columns)) ^ set(map(column_key, other.columns))
    require(
        not odd,
        f"{first.name} and {other.name} differ in the columns {', '.join(sorted(odd))}.",
    )


def _open_parquet(path: Path, locale: Locale) -> Table:
    from pyarrow import parquet

    @contextlib.contextmanager
    def opened() -> Iterator[parquet.ParquetFile]:
        try:
            with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
                yield file
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise UserError(f"the Parquet file is damaged: {str(error).splitlines()[0]}") from None

    with opened() as file:
        # pandas stores a frame's index under such a name.
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        empty, count = file.schema_arrow.empty_table(), file.metadata.num_rows
    columns = _name_columns(names)

    def read() -> Iterator[pa.Table]:
        yield empty.select(names)
        with opened() as file:
            for batch in file.iter_batches(_CHUNK_ROWS, columns=names, use_threads=False):
                batch.validate(full=True)  # Else text that is not UTF-8 fails much later.
                yield pa.Table.from_batches([batch])

    return Table(str(path), columns, locale, read, has_more_rows=lambda limit: count > limit)


def _name_columns(header: Sequence[str]) -> list[str]:
    require(header, "the table has no columns.")
    require(len(header) <= MAX_COLUMNS, f"the table is over the limit of {MAX_COLUMNS:,} columns.")
    names = [" ".join(name.split()) or f"column {n}" for n, name in enumerate(header, start=1)]
    counts = Counter(map(column_key, names))
    if twice := [name for name in names if counts[column_key(name)] > 1]:
        fix = "Add a header row" if are_numbers(header) else "Rename one"
        raise UserError(f"two columns are named '{twice[0]}'. {fix}.")
    return names


def _is_data(first_row: Sequence[str]) -> bool:
    """Numbers that count the columns, or that stand beside an empty corner, are names."""
    cells = [cell.strip() for cell in first_row]
    filled = list(filter(None, cells))
    counts = [[str(first + n) for n in range(len(filled))] for first in (0, 1)]
    return bool(cells[0]) and are_numbers(cells) and filled not in counts


def _data_rows(chunks: Iterator[pa.Table], header: Sequence[str], name: str) -> Iterator[pa.Table]:
    """Without blank rows, repeated headers, and a total at the end."""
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
