"""Opening a table, from a file of any common kind or from Python, to read it chunk by chunk."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from zoo.errors import UserError, require
from zoo.files import headers, text
from zoo.files.cells import Cells, Locale, are_numbers, column_key, guess_decimal
from zoo.files.delimited import DelimitedFile
from zoo.files.fillers import data_rows
from zoo.files.workbook import Worksheet

SUFFIXES = (".csv", ".tsv", ".gz", ".parquet", ".xlsx")
MAX_COLUMNS, MAX_CELLS_IN_MEMORY = headers.MAX_COLUMNS, 400_000_000

_CHUNK_ROWS, _CHUNK_CELLS = 32_768, 1 << 24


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
    lacks_header = may_lack_header and headers.is_data(source.header)
    header = [""] * len(source.header) if lacks_header else source.header

    def read() -> Iterator[pa.Table]:
        if lacks_header:
            yield pa.table({str(n): [cell.strip()] for n, cell in enumerate(source.header)})
        yield from data_rows(source.chunks(), header, str(path))

    in_doubt = may_lack_header and are_numbers(header)
    table = Table(str(path), headers.name_columns(header), locale, read, header_in_doubt=in_doubt)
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

    return Table(name, headers.name_columns(rows.column_names), locale, read)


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
    # Line ends only estimate the rows, so they are trusted where parsing would take gigabytes.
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
    columns = headers.name_columns(names)

    def read() -> Iterator[pa.Table]:
        yield empty.select(names)
        with opened() as file:
            for batch in file.iter_batches(_CHUNK_ROWS, columns=names, use_threads=False):
                batch.validate(full=True)  # Else text that is not UTF-8 fails much later.
                yield pa.Table.from_batches([batch])

    return Table(str(path), columns, locale, read, has_more_rows=lambda limit: count > limit)
