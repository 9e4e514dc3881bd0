"""Streaming CSV and TSV, whatever their encoding, separator and rows above the header."""

import codecs
import contextlib
import csv
import gzip
import io
import itertools
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, cast

import pyarrow as pa
from pyarrow import csv as arrow_csv

from zoo.errors import UserError, require
from zoo.files import text

_SEPARATORS = ",;\t|"
_SAMPLE_BYTES, _SAMPLE_ROWS = 1 << 20, 200
# No row may be longer than a block.
_BLOCK_BYTES = 1 << 20


def find_header(rows: Sequence[Sequence[str]]) -> int:
    """The first row that is about as full as the table's rows are, which passes over titles."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    require(any(filled), "the table is empty.")
    return next(index for index, count in enumerate(filled) if 2 * count > max(filled))


class DelimitedFile:
    """Every cell is read as text; `zoo.files.cells` says what it means."""

    def __init__(self, path: Path):
        self._path = path
        with self._open() as file:
            sample = file.read(_SAMPLE_BYTES)
            self._encoding = text.marked_encoding(sample) or _utf8_or_windows(sample, file)
        decoded = sample.decode(self._encoding, errors="ignore").lstrip("\ufeff")
        require("\0" not in decoded, "this is not a text file. Save it as CSV, Parquet or xlsx.")
        require(bool(decoded.strip()), "the file is empty.")
        self.separator = max(_SEPARATORS, key=lambda mark: _regularity(_parse(decoded, mark)))
        rows = _parse(decoded, self.separator)
        width = _usual_width(rows)
        # Some programs end the data rows with a separator, but not the header.
        widest = [row for row, _ in rows if len(row) == width]
        least = width if any(row[-1].strip() for row in widest) else width - 1
        # A title with separators in it is still not as wide as the table.
        fitting = [row if len(row) >= least and row[:1] != ["sep="] else [] for row, _ in rows]
        self.header, self._lines_above = rows[find_header(fitting)]
        self._width = max(width, len(self.header))

    def chunks(self) -> Iterator[pa.Table]:
        names = [str(index) for index in range(self._width)]
        faults = []

        def on_uneven_row(row: arrow_csv.InvalidRow) -> str:
            if not row.text.strip(f' \t"{self.separator}\x1a'):
                return "skip"
            faults.append(row)
            return "error"

        try:
            with self._open() as file:
                reader = arrow_csv.open_csv(
                    file,
                    arrow_csv.ReadOptions(
                        column_names=names,
                        skip_rows=self._lines_above,
                        encoding="utf8" if self._encoding == "utf-8" else self._encoding,
                        block_size=_BLOCK_BYTES,
                        use_threads=False,
                    ),
                    arrow_csv.ParseOptions(
                        delimiter=self.separator,
                        newlines_in_values=True,
                        invalid_row_handler=on_uneven_row,
                    ),
                    arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
                )
                for batch in reader:
                    yield pa.Table.from_batches([batch]).select(names[: len(self.header)])
        except (pa.ArrowInvalid, UnicodeError) as error:
            if faults:
                row = faults[0]
                raise UserError(
                    f"row {row.number} has {row.actual_columns} cells, but the header has "
                    f"{len(self.header)}: {row.text[:60]!r}. Remove a note or total, and put "
                    f"quotes around a cell that holds {self.separator!r}."
                ) from None
            if "straddl" in str(error):
                raise UserError("a quote is never closed, or a row is over 1 MiB long.") from None
            if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
                raise UserError(f"cannot be read as a table: {error}") from None

    @contextlib.contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        try:
            with self._path.open("rb") as file:
                is_gzip = file.peek(2)[:2] == b"\x1f\x8b"
                yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if is_gzip else file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UserError(f"the gzip file is damaged or cut short ({error}).") from None


def _utf8_or_windows(sample: bytes, rest: BinaryIO) -> str:
    """Reads to the end, since the first accent may come late."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for block in itertools.chain([sample], iter(lambda: rest.read(_BLOCK_BYTES), b"")):
            decoder.decode(block)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def _parse(sample: str, separator: str) -> list[tuple[list[str], int]]:
    """The first rows, each with the number of lines up to its end."""
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator)
    rows = []
    with contextlib.suppress(csv.Error):
        for row in itertools.islice(reader, _SAMPLE_ROWS):
            rows.append((row, reader.line_num))
    return rows


def _usual_width(rows: Sequence[tuple[list[str], int]]) -> int:
    widths = Counter(len(row) for row, _ in rows if "".join(row).strip())
    return max(widths, key=lambda width: (widths[width] * width, width), default=0)


def _regularity(rows: Sequence[tuple[list[str], int]]) -> tuple[int, int]:
    """How many rows a separator splits evenly. Decimal commas fail to split the header."""
    width = _usual_width(rows)
    return sum(len(row) == width for row, _ in rows) if width > 1 else 0, width
