"""Streaming one sheet of an Excel workbook."""

import contextlib
import datetime
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from zoo.errors import UserError, first_few, require, suggest
from zoo.files.tables.cells import are_numbers, with_decimal_points
from zoo.files.tables.headers import find_header

_MAX_UNPACKED_BYTES = 2 << 30
_SAMPLE_ROWS, _CHUNK_ROWS = 200, 20_000


class _Fraction(str):
    """The text of a cell that holds a number with decimals."""

    __slots__ = ()


class Worksheet:
    """One sheet of a workbook. Cells are read as CSV text, so that both formats parse alike."""

    def __init__(self, path: Path, sheet: str | None):
        self._path = path
        with self._open() as book:
            samples = {
                each.title: list(itertools.islice(_rows(each), _SAMPLE_ROWS))
                for each in book.worksheets
            }
            shown = [each.title for each in book.worksheets if each.sheet_state == "visible"]
        sizes = {name: sum(map(any, samples[name])) for name in shown}
        if len(samples) == 1:
            sheet = None  # A sheet name stored with a model may come from another workbook.
        self._sheet = sheet or max(sizes, key=sizes.__getitem__, default="")
        require(
            self._sheet in samples, f"there is no sheet '{sheet}'. {suggest(self._sheet, samples)}"
        )
        sample = samples[self._sheet]
        rivals = [name for name in shown if _may_be_meant(samples[name], sample)]
        require(
            sheet or len(rivals) < 2,
            f"the sheets {first_few(rivals, 10)} all hold tables. Name one with --sheet.",
        )
        self._header_index = find_header(sample)
        self.above = sample[: self._header_index]
        self.header = _fit(sample[self._header_index], max(map(len, sample)))

    def chunks(self) -> Iterator[pa.Table]:
        with self._open() as book:
            rows = itertools.islice(_rows(book[self._sheet]), self._header_index + 1, None)
            while chunk := list(itertools.islice(rows, _CHUNK_ROWS)):
                fitted = zip(*(_fit(row, len(self.header)) for row in chunk), strict=True)
                columns = {str(n): cells for n, cells in enumerate(fitted)}
                typed = [name for name, cells in columns.items() if _Fraction in map(type, cells)]
                yield with_decimal_points(pa.table(columns), typed)

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        import openpyxl

        try:
            with self._path.open("rb") as file:
                unpacked = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
                require(
                    unpacked <= _MAX_UNPACKED_BYTES,
                    "the workbook unpacks to over the limit of 2 GiB. Save it as CSV.",
                )
                with warnings.catch_warnings(action="ignore"):  # The warnings are about styles.
                    book = openpyxl.load_workbook(file, read_only=True, data_only=True)
                yield book
        except UserError:
            raise
        except Exception as error:  # openpyxl can raise any type of error for a damaged file.
            raise UserError(
                f"this is not a whole xlsx workbook ({' '.join(str(error).split())}). "
                "Save it again as xlsx, or if it is a zip archive, unpack it."
            ) from None


def _may_be_meant(rows: list[list[str]], fullest: list[list[str]]) -> bool:
    """Returns False for a sheet that is empty or holds only notes."""
    if sum(map(any, rows)) < 2:
        return False
    header, *below = rows[find_header(rows) :]
    named = ([cell for name, cell in zip(header, row, strict=False) if name] for row in below)
    rows_with_numbers = sum(any(are_numbers([cell]) for cell in row) for row in named)
    return rows_with_numbers > 1 or any(set(header) & set(fullest[find_header(fullest)]))


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some writers record a wrong size, which would cut the table short.
    return ([_text(cell) for cell in row] for row in sheet.iter_rows(values_only=True))


def _fit(row: list[str], width: int) -> list[str]:
    return row[:width] + [""] * (width - len(row))


def _text(cell: object) -> str:
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    if isinstance(cell, float):
        return _Fraction(cell)
    return "" if cell is None else str(cell)
