"""Opening a table, from a file of any common kind or from Python, to read it chunk by chunk."""

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from zoo.errors import UserError, require, warn_once
from zoo.files import text
from zoo.files.cells import Cells, Locale, column_key, guess_decimal
from zoo.files.delimited import DelimitedFile
from zoo.files.workbook import Worksheet

SUFFIXES = (".csv", ".tsv", ".gz", ".parquet", ".xlsx")
MAX_COLUMNS = 5_000
MAX_CELLS_IN_MEMORY = 400_000_000

_CHUNK_ROWS = 32_768


@dataclasses.dataclass(frozen=True)
class Table:
    """A table whose header has been read. Its rows are read anew on each pass."""

    name: str
    columns: Sequence[str]
    locale: Locale
    _read: Callable[[], Iterator[pa.Table]]
    _usual_decimal: str | None = "."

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
                if sum(map(len, pending)) >= _CHUNK_ROWS:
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
    # Where commas separate cells, or Excel stored real numbers, a point is a decimal point.
    usual_decimal = "." if getattr(source, "separator", ",") == "," else None

    header, words = source.header, [name.strip() for name in source.header]
    counts = [[str(n + first) for n in range(len(words))] for first in (0, 1)]
    if may_lack_header and _are_numbers(words) and words not in counts:
        header = [""] * len(words)

    def read() -> Iterator[pa.Table]:
        dropped = 0
        if header is not source.header:
            yield pa.table({str(n): [word] for n, word in enumerate(words)})
        for rows in source.chunks():
            yield (kept := _data_rows(rows, header))
            dropped += len(rows) - len(kept)
        if dropped:
            warn_once(f"{path}: {dropped:,} rows are empty or repeat the header, and are left out.")

    return Table(str(path), _name_columns(header), locale, read, usual_decimal)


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
    for table in tables:
        require_same_columns(tables[0], table)
        for chunk in table.chunks():
            parts.append(chunk)
            rows = sum(map(len, parts))
            require(rows <= max_rows, f"{table.name}: over the limit of {max_rows:,} rows.")
            require(
                rows * len(table.columns) <= MAX_CELLS_IN_MEMORY,
                f"{table.name}: over the limit of {MAX_CELLS_IN_MEMORY:,} cells. Take a sample.",
            )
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

    def read() -> Iterator[pa.Table]:
        try:
            with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
                schema = file.schema_arrow
                # pandas stores a frame's index under such a name.
                names = [name for name in schema.names if not name.startswith("__index_level_")]
                yield schema.empty_table().select(names)
                for batch in file.iter_batches(_CHUNK_ROWS, columns=names, use_threads=False):
                    yield pa.Table.from_batches([batch])
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"the Parquet file is damaged: {str(error).splitlines()[0]}") from None

    return Table(str(path), _name_columns(next(read()).column_names), locale, read)


def _name_columns(header: Sequence[str]) -> list[str]:
    require(len(header) <= MAX_COLUMNS, f"the table is over the limit of {MAX_COLUMNS:,} columns.")
    names = [" ".join(name.split()) or f"column {n}" for n, name in enumerate(header, start=1)]
    counts = Counter(map(column_key, names))
    fix = "Add a header row" if _are_numbers(names) else "Rename one"
    for name in names:
        require(counts[column_key(name)] == 1, f"two columns are named '{name}'. {fix}.")
    return names


def _are_numbers(names: Sequence[str]) -> bool:
    return all(re.fullmatch(r"[-+]?[\d.,]*\d[.,]?(e[-+]?\d+)?", name.lower()) for name in names)


def _data_rows(rows: pa.Table, header: Sequence[str]) -> pa.Table:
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
