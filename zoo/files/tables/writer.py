"""Writing a table chunk by chunk, in the format that the file's name asks for."""

import gzip
import io
import itertools
import shutil
import sys
import tempfile
from collections.abc import Iterator
from concurrent import futures
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from zoo.errors import require
from zoo.files import atomic
from zoo.files.tables.cells import Cells, Locale

_FORMULA = r"^\s*([=@]|[-+][\d.]*[^\d.])|^[\t\r]"
_HARMLESS = r"^\s*[-+]?[$€£]?[\d.,' ]*([eE][-+]?\d+)? ?[%€]?$"
_EXCEL_ROWS = 1_048_575


def write_table(chunks: Iterator[pa.Table], path: Path | None) -> None:
    """Writes CSV, TSV (also .gz), Parquet or xlsx atomically; with no path, CSV to stdout."""
    if path is None:
        with atomic.naming_a_full_disk("The table for standard output"):
            scratch_folder = tempfile.TemporaryDirectory()
        with scratch_folder as folder:
            write_table(chunks, spooled := Path(folder, "table.csv"))
            with spooled.open(encoding="utf-8", newline="") as file:
                shutil.copyfileobj(file, sys.stdout)
        return
    first = next(chunks)
    chunks = itertools.chain([first], chunks)
    with atomic.replacing(path) as scratch:
        if path.suffix.lower() == ".parquet":
            _write_parquet(chunks, first.schema, scratch)
        elif path.suffix.lower() == ".xlsx":
            _write_workbook(chunks, first.column_names, scratch)
        else:
            _write_delimited(chunks, path.name.lower(), scratch)


def _write_delimited(chunks: Iterator[pa.Table], name: str, path: Path) -> None:
    separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","

    def write(chunk: pa.Table, is_first: bool) -> None:
        names = _defused(pa.array(chunk.column_names)).to_pylist()
        columns = [_defused(column) for column in _numbers_or_text(chunk.combine_chunks())]
        # Given an empty batch, even among others, pyarrow 27 writes stale memory.
        rows = pa.table(columns, names=names).combine_chunks()
        if len(rows) or is_first:
            options = arrow_csv.WriteOptions(include_header=is_first, delimiter=separator)
            arrow_csv.write_csv(rows, file, options)

    # Each chunk is written while the next is computed.
    with (
        gzip.open(path, "wb", 3) if name.endswith(".gz") else path.open("wb") as file,
        futures.ThreadPoolExecutor(1) as thread,
    ):
        written = thread.submit(write, next(chunks), True)
        for chunk in chunks:
            written.result()
            written = thread.submit(write, chunk, False)
        written.result()


def _defused(cells: pa.Array) -> pa.Array:
    """Prefixes an apostrophe to cells that a spreadsheet would otherwise run as formulas."""
    if not pa.types.is_string(cells.type):
        return cells
    # Most cells are plain numbers, and it is quicker to set those aside than to match them.
    is_number = pc.is_in(pc.ascii_rtrim(cells, "0123456789."), pa.array(["", "-"]))
    others = pc.unique(cells.filter(pc.invert(is_number)))
    if not len(others) or not pc.any(_is_formula(others)).as_py():
        return cells
    return pc.if_else(_is_formula(cells), pc.binary_join_element_wise("'", cells, ""), cells)


def _is_formula(cells: pa.Array) -> pa.Array:
    return pc.and_not(*(pc.match_substring_regex(cells, x) for x in (_FORMULA, _HARMLESS)))


def _write_parquet(chunks: Iterator[pa.Table], schema: pa.Schema, path: Path) -> None:
    from pyarrow import parquet

    with parquet.ParquetWriter(path, schema) as writer:
        for chunk in chunks:
            require(chunk.schema == schema, "The inputs' column types differ. Write CSV instead.")
            writer.write_table(chunk)


def _write_workbook(chunks: Iterator[pa.Table], names: list[str], path: Path) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet, rows = book.create_sheet(), 0

    def cell(value: object) -> object:
        if not isinstance(value, str) or not value:
            return None if value == "" else value
        made = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("", value))
        made.data_type = "s"  # Store it as a string, never as a formula.
        return made

    try:
        sheet.append([cell(name) for name in names])
        for chunk in chunks:
            rows += len(chunk)
            require(rows <= _EXCEL_ROWS, f"Excel holds {_EXCEL_ROWS:,} rows. Write CSV instead.")
            for row in zip(*(c.to_pylist() for c in _numbers_or_text(chunk)), strict=True):
                sheet.append([cell(value) for value in row])
    finally:
        # Save to memory: a zip file that hits a full disk raises again when garbage-collected.
        book.save(content := io.BytesIO())  # This also removes openpyxl's own scratch file.
    path.write_bytes(content.getbuffer())


def _numbers_or_text(chunk: pa.Table) -> list[pa.ChunkedArray]:
    cells = Cells(chunk, "the answer", Locale())
    return [
        column
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        else cells.strings(name)
        for name, column in zip(chunk.column_names, chunk.columns, strict=True)
    ]
