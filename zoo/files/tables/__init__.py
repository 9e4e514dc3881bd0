"""Reading tables chunk by chunk, from CSV, TSV, Parquet and xlsx files or from Python objects.

Example:
    table = tables.open_table(Path("jobs.csv"))
    for cells in table.chunks():  # Or load all rows with `tables.read_whole([table])`.
        sizes = cells.numbers("size").values
"""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from zoo.errors import require
from zoo.files import datasets, outputs, text
from zoo.files.tables import headers, typed
from zoo.files.tables.cells import Cells, Locale, are_numbers, column_key, guess_decimal, joined
from zoo.files.tables.delimited import DelimitedFile
from zoo.files.tables.fillers import data_rows
from zoo.files.tables.workbook import Worksheet

SUFFIXES = datasets.SUFFIXES
MAX_CELLS_IN_MEMORY = 400_000_000

_CHUNK_ROWS, _CHUNK_CELLS = typed.CHUNK_ROWS, 1 << 24
_THREADS = 2
_Result = TypeVar("_Result")


@dataclasses.dataclass(frozen=True)
class Table:
    """A lazily read table. Only the header is held; each pass reads the rows from the source."""

    name: str
    columns: Sequence[str]
    locale: Locale
    _read: Callable[[], Iterator[pa.Table]]
    _usual_decimal: str | None = "."
    has_more_rows: Callable[[int], bool] = lambda _: False
    """Returns True if the file's metadata or line count already shows more rows than a limit."""
    header_in_doubt: bool = False
    """True if the header is optional and the first row is numeric, so that it may be data."""
    titles: Sequence[str] = ()
    """The lines above the header."""

    def chunks(self) -> Iterator[Cells]:
        """Yields the rows in order, in at least one chunk, which may be empty.

        Blank rows and repeated headers in text files and workbooks are skipped.
        """
        locale, first_row = self.locale, 1
        for rows in self._batches():
            if locale.decimal is None:
                decimal = guess_decimal(rows) or self._usual_decimal
                locale = dataclasses.replace(locale, decimal=decimal)
            yield Cells(rows, self.name, locale, first_row)
            first_row += len(rows)

    def map(self, function: Callable[[Cells], _Result]) -> Iterator[_Result]:
        """Yields `function` of each chunk in order, and works on the next ones meanwhile."""
        pending = collections.deque[futures.Future[_Result]]()
        with futures.ThreadPoolExecutor(_THREADS) as pool:
            for cells in self.chunks():
                pending.append(pool.submit(function, cells))
                if len(pending) > _THREADS:
                    yield pending.popleft().result()
            yield from (each.result() for each in pending)

    def only(self, is_wanted: Callable[[str], bool]) -> "Table":
        """Returns a table with only the columns whose names satisfy `is_wanted`."""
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
                count, named = sum(map(len, pending)), rows.rename_columns(self.columns)
                is_full = count >= _CHUNK_ROWS or count * len(self.columns) >= _CHUNK_CELLS
                # The parts of a dataset may differ in their types.
                if count and (is_full or not named.schema.equals(pending[0].schema, True)):
                    yield pa.concat_tables(pending)
                    count = 0
                pending = [*pending, named] if count else [named]
        empty = pa.table({name: pa.array([], pa.string()) for name in self.columns})
        yield pa.concat_tables(pending or [empty])


def open_table(
    path: Path,
    locale: Locale = Locale(),
    sheet: str | None = None,
    may_lack_header: bool = False,
    encoding: str | None = None,
) -> Table:
    """Opens a table file and reads its header. The format is detected from the content.

    Args:
        path: A CSV or TSV file (which may be gzipped), a Parquet file, an xlsx workbook, or a
            folder that holds one table in several parts.
        locale: The decimal mark and the date order, for cells that are ambiguous.
        sheet: The worksheet to read, if several hold tables.
        may_lack_header: If True, a first row of numbers is read as data, unless it just numbers the
            columns (0, 1, 2, ...).
        encoding: The encoding of a text file that is not Unicode.

    Raises:
        UserError: The file is missing or is not a readable table.
    """
    if path.is_dir():
        return _open_dataset(
            path, lambda x: open_table(x, locale, sheet, may_lack_header, encoding)
        )
    require(path.is_file(), "no such file. A pipe cannot be used, since tables are read twice.")
    outputs.protect(path)
    with path.open("rb") as file:
        magic = file.read(4)
    require(magic != b"\xd0\xcf\x11\xe0", "old or locked Excel files cannot be read. Save as xlsx.")
    if magic == b"PAR1":
        parquet = typed.ParquetFile(path)
        columns = headers.name_columns(parquet.header)
        return Table(
            str(path), columns, locale, parquet.chunks, has_more_rows=parquet.has_more_rows
        )
    source = Worksheet(path, sheet) if magic == b"PK\x03\x04" else DelimitedFile(path, encoding)
    lacks_header = may_lack_header and headers.is_data(source.header)
    header = [""] * len(source.header) if lacks_header else source.header

    def read() -> Iterator[pa.Table]:
        if lacks_header:
            yield pa.table({str(n): [cell.strip()] for n, cell in enumerate(source.header)})
        yield from data_rows(source.chunks(), header, str(path))

    in_doubt = may_lack_header and are_numbers(header)
    columns, titles = headers.name_columns(header), [" ".join(row).strip() for row in source.above]
    table = Table(str(path), columns, locale, read, header_in_doubt=in_doubt, titles=titles)
    if isinstance(source, Worksheet):
        return table
    # Where commas or spaces separate the cells, a point is a decimal point.
    usual_decimal = "." if source.separator in ", " else None
    return dataclasses.replace(
        table, _usual_decimal=usual_decimal, has_more_rows=source.has_more_rows
    )


def from_python(content: Any, locale: Locale = Locale(), name: str = "the table") -> Table:
    """Wraps a pandas or Polars DataFrame, an Arrow table or a dict of columns as a `Table`."""
    rows = typed.from_content(content)

    def read() -> Iterator[pa.Table]:
        return (rows.slice(start, _CHUNK_ROWS) for start in range(0, len(rows), _CHUNK_ROWS))

    return Table(name, headers.name_columns(rows.column_names), locale, read)


def digest(content: Any) -> bytes:
    """Serialises an in-memory table to bytes, from which a change of content can be detected."""
    rows = typed.convert(content)[0].combine_chunks()
    return b"".join([rows.schema.serialize(), *(b.serialize() for b in rows.to_batches())])


def read_whole(tables: Sequence[Table], max_rows: int = MAX_CELLS_IN_MEMORY) -> Cells:
    """Loads all rows of one or more tables with the same columns into memory.

    Raises:
        UserError: The tables differ in their columns or decimal marks, or together exceed
            `max_rows` rows or `MAX_CELLS_IN_MEMORY` cells.
    """
    parts: list[Cells] = []
    most, limit = max_rows, f"{max_rows:,} rows"
    # A line count only estimates the rows, so it is used only if parsing would take gigabytes.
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
    rows = joined(parts, tables[0].columns)
    return Cells(rows, " + ".join(table.name for table in tables), parts[-1].locale)


def require_same_columns(first: Table, other: Table) -> None:
    odd = set(map(column_key, first.columns)) ^ set(map(column_key, other.columns))
    require(
        not odd,
        f"{first.name} and {other.name} differ in the columns {', '.join(sorted(odd))}.",
    )


def _open_dataset(folder: Path, open_part: Callable[[Path], Table]) -> Table:
    """Opens a folder of part files as one table, with the partition columns last."""
    datasets.refuse_logged_formats(folder)
    parts = []
    for file in datasets.parts_of(folder):
        if file.stat().st_size:  # Spark writes an empty file for an empty part.
            with text.naming(file.relative_to(folder)):
                parts.append(with_values(open_part(file), datasets.partition_values(folder, file)))
            require_same_columns(parts[0], parts[-1])
    require(parts, "the folder holds no table.")
    order = list(map(column_key, parts[0].columns))

    def read() -> Iterator[pa.Table]:
        for part in parts:
            own = list(map(column_key, part.columns))
            with text.naming(Path(part.name).relative_to(folder)):
                yield from (rows.select(list(map(own.index, order))) for rows in part._read())

    return dataclasses.replace(parts[0], name=str(folder), _read=read)


def with_values(table: Table, values: dict[str, str]) -> Table:
    """Adds a constant column for each entry of `values`, unless the table has that column."""
    own = set(map(column_key, table.columns))
    new = {name: value for name, value in values.items() if column_key(name) not in own}

    def read() -> Iterator[pa.Table]:
        for rows in table._read():
            for name, value in new.items():
                rows = rows.append_column(name, pa.repeat(value, len(rows)))
            yield rows

    return dataclasses.replace(table, columns=[*table.columns, *new], _read=read)
