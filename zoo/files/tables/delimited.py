"""Streaming CSV and TSV, whatever their encoding, separator and rows above the header."""

import contextlib
import functools
import gzip
import itertools
import os
import re
import time
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, cast

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from zoo.errors import UserError, require
from zoo.files.decoding import Decoder
from zoo.files.tables.cells import are_numbers
from zoo.files.tables.headers import find_header
from zoo.files.tables.separators import SAMPLE_ROWS, find_separator, parse_rows, usual_width

# No row may be longer than a block.
_BLOCK_BYTES = 1 << 20
_LONG_ROW = "a quote is never closed, or a row is over the limit of 1 MiB."
_JSON_START = re.compile(r'\s*(\[\s*)?{\s*"[^"]*"\s*:|\s*\[\s*\[')
_Callback = Callable[[Any], Any]


class DelimitedFile:
    """A CSV or TSV file whose cells are read as text. `zoo.files.tables.cells` parses them."""

    def __init__(self, path: Path, encoding: str | None = None):
        self._path = path
        with open_unpacked(self._path) as file:
            start, self._is_gzip = file.read(_BLOCK_BYTES), isinstance(file, gzip.GzipFile)
        self._new_decoder = functools.partial(Decoder, path.name.removesuffix(".gz"), encoding)
        sample = self._new_decoder().decode(start)
        require(bool(sample.strip()), "the file is empty.")
        require(
            not _JSON_START.match(sample),
            "this is JSON, but a table is needed. Save it as CSV, Parquet or xlsx.",
        )
        self.separator = find_separator(sample)
        rows, ends = parse_rows(sample, self.separator)
        require(rows, _LONG_ROW)
        width = usual_width(rows)
        index = _header_index(rows, width)
        self.header = rows[index]
        # R's write.table leaves its row names, which it quotes, out of the header.
        if index == 1 and len(rows[0]) == width - 1 and re.match(r'".*"\r?\n"1"', sample):
            index, self.header = 0, ["", *rows[0]]
        self.above = rows[:index]
        self._width, self._lines_above = max(width, len(self.header)), ends[index]
        self._lines_per_row = ends[-1] / sum(map(any, rows))

    def has_more_rows(self, limit: int) -> bool:
        """Returns True if the line count, which is cheap to get, implies over `limit` rows."""
        lines = itertools.accumulate(block.count(b"\n") for block in self._blocks())
        return any(count > (limit + SAMPLE_ROWS) * self._lines_per_row for count in lines)

    def chunks(self) -> Iterator[pa.Table]:
        decoder, faults = self._new_decoder(), []

        def to_utf8(block: pa.Buffer) -> bytes:
            return decoder.decode(bytes(block), final=not block).encode()

        def on_uneven_row(row: arrow_csv.InvalidRow) -> str:
            if not row.text.strip(f' \t"{self.separator}\x1a'):
                return "skip"
            faults.append(row)
            return "error"

        try:
            with _lending() as lend:
                for batch in self._reader(to_utf8, on_uneven_row, lend):
                    self._require_closed_quotes(batch)
                    yield pa.Table.from_batches([batch]).select(range(len(self.header)))
        except OSError as error:
            cause = "the gzip file is damaged or cut short" if self._is_gzip else "cannot be read"
            raise UserError(f"{cause} ({error}).") from None
        except pa.ArrowInvalid as error:
            if faults:
                row = faults[0]
                raise UserError(
                    f"row {row.number} has {row.actual_columns} cells, but the header has "
                    f"{len(self.header)}: {row.text[:60]!r}. Remove a note or total, and put "
                    f"quotes around a cell that holds {self.separator!r}."
                ) from None
            if "straddl" in str(error):
                raise UserError(_LONG_ROW) from None
            if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
                raise UserError(f"cannot be read as a table: {error}") from None

    def _reader(self, to_utf8: _Callback, on_uneven_row: _Callback, lend: _Callback) -> Any:
        names = [str(index) for index in range(self._width)]
        file = pa.OSFile(os.fsencode(self._path))
        unpacked = pa.CompressedInputStream(file, "gzip") if self._is_gzip else file
        # What is lent gets no name here, or a traceback would keep it alive.
        return arrow_csv.open_csv(
            pa.TransformInputStream(unpacked, lend(to_utf8)),
            arrow_csv.ReadOptions(
                column_names=names,
                skip_rows=self._lines_above,
                block_size=_BLOCK_BYTES,
                use_threads=False,
            ),
            arrow_csv.ParseOptions(
                delimiter=self.separator,
                newlines_in_values=True,
                invalid_row_handler=lend(on_uneven_row),
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )

    def _require_closed_quotes(self, batch: pa.RecordBatch) -> None:
        """Refuses a stray quote, which can swallow rows with no parse error."""
        for index, column in enumerate(batch.columns if self._width > 1 else []):
            text = bytes(column.buffers()[-1] or b"")  # Searching cell by cell is much slower.
            if b"\n" in text or b"\r" in text:
                for row in batch.filter(pc.match_substring_regex(column, r"[\r\n]")).to_pylist():
                    self._require_one_cell(list(row.values()), index)

    def _require_one_cell(self, cells: list[str], index: int) -> None:
        quoted = cells[index]
        unquoted = self.separator * index + quoted + self.separator * (len(cells) - index - 1)
        _, *below = (line.split(self.separator) for line in re.split(r"[\r\n]+", unquoted))
        if len(below) < 2 or any(len(row) != len(cells) for row in below if row != [""]):
            return
        # The lines of an address may look like rows, but have no numbers where rows do.
        pairs = (pair for n, pair in enumerate(zip(cells, below[0], strict=True)) if n != index)
        is_like_row = all(are_numbers([a]) == are_numbers([b]) for a, b in pairs)
        require(
            self._quotes_pair_up and not is_like_row,
            f"the quote before {quoted[:60]!r} is never closed in its row, and takes in the "
            "rows below. Close it or remove it. If that is one cell, save the table as xlsx.",
        )

    @functools.cached_property
    def _quotes_pair_up(self) -> bool:
        blocks = map(self._new_decoder().decode, self._blocks())
        return sum(block.count('"') for block in blocks) % 2 == 0

    def _blocks(self) -> Iterator[bytes]:
        with open_unpacked(self._path) as file:
            yield from iter(lambda: file.read(_BLOCK_BYTES), b"")


@contextlib.contextmanager
def open_unpacked(path: Path) -> Iterator[BinaryIO]:
    """Opens a file for reading its bytes, and unpacks it if it is gzipped."""
    try:
        with path.open("rb") as file:
            is_gzip = file.peek(2)[:2] == b"\x1f\x8b"
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if is_gzip else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"the gzip file is damaged or cut short ({error}).") from None


@contextlib.contextmanager
def _lending() -> Iterator[_Callback]:
    """Yields a wrapper for functions that Arrow will call, and waits until it has let go of them.

    Arrow reads ahead in a thread, which aborts the process if it calls Python during the exit.
    """
    lent: list[weakref.ref[_Callback]] = []

    def lend(function: _Callback) -> _Callback:
        lent.append(weakref.ref(wrapper := functools.partial(function)))
        return wrapper

    try:
        yield lend
    finally:
        deadline = time.monotonic() + 5
        while any(wrapper() for wrapper in lent) and time.monotonic() < deadline:
            time.sleep(0.001)


def _header_index(rows: Sequence[list[str]], width: int) -> int:
    # Some programs end the data rows with a separator, but not the header.
    least = width if any(row[-1].strip() for row in rows if len(row) == width > 0) else width - 1

    def may_be_header(row: list[str]) -> bool:
        """Rejects comments, `sep=` lines and titles, which have fewer cells than the table."""
        is_comment = row[:1] == ["#"] and len(row) > width
        return len(row) >= least and row[:1] != ["sep="] and not is_comment

    return find_header([row if may_be_header(row) else [] for row in rows])
