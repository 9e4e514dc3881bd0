"""Streaming CSV and TSV, whatever their encoding, separator and rows above the header."""

import codecs
import contextlib
import csv
import functools
import gzip
import io
import itertools
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, cast

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from zoo.errors import UserError, require, warn_once
from zoo.files import text
from zoo.files.headers import find_header

_SAMPLE_ROWS = 200
# No row may be longer than a block.
_BLOCK_BYTES = 1 << 20
_LONG_ROW = "a quote is never closed, or a row is over the limit of 1 MiB."
_JSON_START = re.compile(r'\s*(\[\s*)?{\s*"[^"]*"\s*:|\s*\[\s*\[')
_SPACED_NUMBERS = re.compile(r"[-+\d.eE]+( [-+\d.eE]+)+")


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    fault = cast(UnicodeDecodeError, error)
    return fault.object[fault.start : fault.end].decode("cp1252", "replace"), fault.end


# Choosing one encoding for the file would take a first pass, since an accent may come late.
codecs.register_error("zoo.cp1252", _as_windows_text)


class DelimitedFile:
    """Every cell is read as text; `zoo.files.cells` says what it means."""

    def __init__(self, path: Path):
        self._path = path
        with self._open() as file:
            start = file.read(_BLOCK_BYTES)
        self._encoding = text.marked_encoding(start) or "utf-8"
        sample = self._decoder()(start)
        require("\0" not in sample, "this is not a text file. Save it as CSV, Parquet or xlsx.")
        require(bool(sample.strip()), "the file is empty.")
        require(
            not _JSON_START.match(sample),
            "this is JSON, but a table is needed. Save it as CSV, Parquet or xlsx.",
        )
        self.separator = _find_separator(sample)
        rows, ends = _parse(sample, self.separator)
        require(rows, _LONG_ROW)
        width = _usual_width(rows)
        index = _header_index(rows, width)
        self.header = rows[index]
        # R's write.table leaves its row names, which it quotes, out of the header.
        if index == 1 and len(rows[0]) == width - 1 and re.match(r'".*"\r?\n"1"', sample):
            index, self.header = 0, ["", *rows[0]]
        self._width, self._lines_above = max(width, len(self.header)), ends[index]
        self._lines_per_row = ends[-1] / sum(map(any, rows))

    def has_more_rows(self, limit: int) -> bool:
        """Judged by the line ends, which are counted far faster than rows are parsed."""
        lines = itertools.accumulate(block.count(b"\n") for block in self._blocks())
        return any(count > (limit + _SAMPLE_ROWS) * self._lines_per_row for count in lines)

    def chunks(self) -> Iterator[pa.Table]:
        names = [str(index) for index in range(self._width)]
        decode, faults = self._decoder(), []

        def on_uneven_row(row: arrow_csv.InvalidRow) -> str:
            if not row.text.strip(f' \t"{self.separator}\x1a'):
                return "skip"
            faults.append(row)
            return "error"

        try:
            with self._open() as file:
                reader = arrow_csv.open_csv(
                    pa.TransformInputStream(
                        pa.PythonFile(file, "r"), lambda block: decode(bytes(block)).encode()
                    ),
                    arrow_csv.ReadOptions(
                        column_names=names,
                        skip_rows=self._lines_above,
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
                    self._require_closed_quotes(batch.columns[-1])
                    yield pa.Table.from_batches([batch]).select(names[: len(self.header)])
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

    def _require_closed_quotes(self, cells: pa.Array) -> None:
        """In the last column, an open quote swallows rows without leaving an uneven one."""
        mark = f"[{self.separator}]"
        cell = rf"[^{self.separator}\r\n]*"
        row = cell + (mark + cell) * (self._width - 1)
        swallowing = re.compile(rf"[^\r\n]*[\r\n]+({row}[\r\n]+)+({row})?")
        long = cells.filter(pc.match_substring_regex(cells, r"[\r\n]")).to_pylist()
        if self._width > 1 and (found := next(filter(swallowing.fullmatch, long), None)):
            require(
                self._quotes_pair_up,
                f"the quote before {found[:60]!r} is never closed. Close it, or remove it.",
            )
            warn_once(f"{self._path}: lines in quotes look like rows, and are read as one cell.")

    @functools.cached_property
    def _quotes_pair_up(self) -> bool:
        blocks = map(self._decoder(), self._blocks())
        return sum(block.count('"') for block in blocks) % 2 == 0

    def _blocks(self) -> Iterator[bytes]:
        with self._open() as file:
            yield from iter(lambda: file.read(_BLOCK_BYTES), b"")

    def _decoder(self) -> Callable[[bytes], str]:
        """From block after block to text. Joined files have byte order marks in their middle."""
        errors = "zoo.cp1252" if self._encoding == "utf-8" else "replace"
        decoder = codecs.getincrementaldecoder(self._encoding)(errors)
        return lambda block: decoder.decode(block, final=not block).replace("\ufeff", "")

    @contextlib.contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        try:
            with self._path.open("rb") as file:
                is_gzip = file.peek(2)[:2] == b"\x1f\x8b"
                yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if is_gzip else file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UserError(f"the gzip file is damaged or cut short ({error}).") from None


def _find_separator(sample: str) -> str:
    def regularity(separator: str) -> tuple[int, int]:
        """How many rows it splits evenly. Decimal commas fail to split the header."""
        rows, _ = _parse(sample, separator)
        width = _usual_width(rows)
        return (sum(len(row) == width for row in rows), width) if width > 1 else (0, 0)

    scores = {separator: regularity(separator) for separator in ",;\t|"}
    # Without a header, as in 0,5;1,5, only their places give decimal commas away.
    if not re.search(r"\D,|,\D", sample):
        scores[","] = scores[","][0], 0
    # NumPy's savetxt. The sample may end inside its last line.
    first, *others = sample.strip().splitlines()[:_SAMPLE_ROWS]
    lines = others[:-1] or others or [first]
    if " " in first and all(map(_SPACED_NUMBERS.fullmatch, lines)):
        return " "
    return max(scores, key=scores.__getitem__)


def _parse(sample: str, separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and the number of lines up to the end of each."""
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator)
    rows, ends = [], []
    with contextlib.suppress(csv.Error):
        for row in itertools.islice(reader, _SAMPLE_ROWS):
            rows.append(row)
            ends.append(reader.line_num)
    return rows, ends


def _usual_width(rows: Sequence[list[str]]) -> int:
    widths = Counter(len(row) for row in rows if "".join(row).strip())
    return max(widths, key=lambda width: (widths[width] * width, width), default=0)


def _header_index(rows: Sequence[list[str]], width: int) -> int:
    # Some programs end the data rows with a separator, but not the header.
    least = width if any(row[-1].strip() for row in rows if len(row) == width > 0) else width - 1

    def may_be_header(row: list[str]) -> bool:
        """A title with separators in it is still not as wide as the table."""
        is_comment = row[:1] == ["#"] and len(row) > width
        return len(row) >= least and row[:1] != ["sep="] and not is_comment

    return find_header([row if may_be_header(row) else [] for row in rows])
