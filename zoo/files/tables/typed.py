"""Reading tables with typed columns: Parquet files, and in-memory tables such as DataFrames."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from zoo.errors import UserError
from zoo.files.tables.cells import with_decimal_points

CHUNK_ROWS = 32_768


class ParquetFile:
    def __init__(self, path: Path):
        self._path = path
        with self._open() as file:
            schema, self._count = file.schema_arrow, file.metadata.num_rows
        # pandas stores a frame's index under such a name.
        self.header = [name for name in schema.names if not name.startswith("__index_level_")]
        self._empty = schema.empty_table()

    def has_more_rows(self, limit: int) -> bool:
        return self._count > limit

    def chunks(self) -> Iterator[pa.Table]:
        if not self._count:
            yield without_views(self._empty.select(self.header))
        with self._open() as file:
            for batch in file.iter_batches(CHUNK_ROWS, columns=self.header, use_threads=False):
                batch.validate(full=True)  # Otherwise invalid UTF-8 would fail much later.
                yield without_views(pa.Table.from_batches([batch]))

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        from pyarrow import parquet

        try:
            with parquet.ParquetFile(self._path, pre_buffer=False, buffer_size=1 << 20) as file:
                yield file
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise UserError(f"the Parquet file is damaged: {str(error).splitlines()[0]}") from None


def convert(content: Any) -> tuple[pa.Table, list[str]]:
    """Converts to an Arrow table. Also returns the mixed columns whose floats became text."""
    spelled = []

    def column(name: str, values: Any) -> pa.Array:
        try:
            return pa.array(values, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # Numbers mixed with text.
            if any(isinstance(value, float) and value % 1 > 0 for value in values):
                spelled.append(name)
            gaps = ("None", "nan", "<NA>", "NaT")
            return pa.array([None if str(value) in gaps else str(value) for value in values])

    try:
        if not hasattr(content, "items"):
            return pa.table(content), spelled
        pairs = ((str(name), column(str(name), values)) for name, values in content.items())
        names, columns = zip(*pairs, strict=True)
        return pa.table(list(columns), names=names), spelled
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise UserError(
            f"Expected a DataFrame, or a dict of equally long columns: {error}"
        ) from None


def from_content(content: Any) -> pa.Table:
    rows, spelled = convert(content)
    return with_decimal_points(without_views(rows), spelled)


def without_views(rows: pa.Table) -> pa.Table:
    """Casts the view types that Polars uses to plain ones, since Arrow cannot filter views."""
    for index, field in enumerate(rows.schema):
        if (kind := _without_views(field.type)) != field.type:
            rows = rows.set_column(index, field.name, rows.column(index).cast(kind))
    return rows


def _without_views(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_views(field.type)) for field in kind])
    if pa.types.is_large_list(kind) or pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        inner = _without_views(kind.value_type)
        return kind if inner == kind.value_type else pa.large_list(inner)
    if pa.types.is_string_view(kind):
        return pa.string()
    return pa.binary() if pa.types.is_binary_view(kind) else kind
