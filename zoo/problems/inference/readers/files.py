"""Reading a trace from JSON lines or from a table, such as those that Azure publishes."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from zoo.core import arrivals
from zoo.core.options import Waivers
from zoo.errors import UserError, first_few, require
from zoo.files import plain, tables, text
from zoo.files.tables import headers
from zoo.files.tables.cells import Cells
from zoo.problems.inference.instances import MAX_REQUESTS, MAX_TOKENS, TIME_UNITS, Options, Trace
from zoo.problems.inference.readers import json_lines
from zoo.problems.inference.readers.requests import REQUIRED, BlockIds, Requests, field_named

_UNIT_IN_NAME = re.compile(rf"(?i)(.*?)[\s_(\[]+({'|'.join(TIME_UNITS)})[)\]]?")


def read_file(path: Path, options: Options) -> Trace:
    if path.is_file() and json_lines.is_json(path, options.encoding):
        return json_lines.read_file(path, options).trace(options, Waivers(options.ignore))
    return _read_table(options.open_table(path), options)


def parse(content: Any, options: Options) -> Trace:
    """Reads a list of requests as dicts, or a table."""
    if isinstance(content, list | tuple):
        requests = json_lines.read_objects(enumerate(content, 1), "request", options)
        return requests.trace(options, Waivers(options.ignore))
    return _read_table(options.table_from(content, "the trace"), options)


def _read_table(table: tables.Table, options: Options) -> Trace:
    cells = headers.under_header(tables.read_whole([table], max_rows=MAX_REQUESTS), *REQUIRED)
    columns, waivers = _columns(cells), Waivers(options.ignore)
    require(len(cells) > 0, "the trace has no requests.")
    prompts, replies = (_lengths(cells, columns[x]) for x in ("input_length", "output_length"))
    ids = BlockIds(options.block_size)
    if "hash_ids" in columns:
        for row, cell in enumerate(cells.rows[columns["hash_ids"]].to_pylist()):
            with text.naming(f"data row {row + 1}"):
                ids.add(_listed(cell) if prompts[row] else None, int(prompts[row]))
    conversation = np.full(len(cells), -1)
    if "conversation" in columns:
        names, codes = cells.categories(columns["conversation"])
        conversation = np.where(np.array(names)[codes] == "", -1, codes)
    models = cells.categories(columns["model"]).texts if "model" in columns else []
    requests = Requests(
        _seconds(cells, columns, options, waivers),
        np.maximum(prompts, 1),
        np.maximum(replies, 1),
        ids,
        conversation,
        list(filter(None, models)),
        lambda index: f"data row {index + 1}",
    )
    trace = requests.trace(options, waivers)
    on_own_clock = trace.arrival * options.speedup
    arrivals.refuse_rounded(cells, columns["timestamp"], on_own_clock, trace.latency_alone, waivers)
    return trace


def _columns(cells: Cells) -> dict[str, str]:
    columns: dict[str, str] = {}
    for name in cells.rows.column_names:
        with_unit = _UNIT_IN_NAME.fullmatch(name)
        if field := field_named(with_unit[1] if with_unit else name):
            require(
                field not in columns,
                f"'{columns.get(field)}' and '{name}' mean the same. Keep one.",
            )
            columns[field] = name
    for field in REQUIRED:
        require(
            field in columns,
            f"there is no column '{field}'. The columns are: "
            f"{first_few(cells.rows.column_names, 60)}. Rename the one that holds it.",
        )
    return columns


def _seconds(
    cells: Cells, columns: dict[str, str], options: Options, waivers: Waivers
) -> np.ndarray:
    column = columns["timestamp"]
    times, parsed = arrivals.read_arrivals(cells, column, waivers), cells.numbers(column)
    if not arrivals.are_numbers(parsed) or pa.types.is_duration(cells.rows[column].type):
        return times - times.min()
    with_unit = _UNIT_IN_NAME.fullmatch(column)
    unit = with_unit[2].lower() if with_unit else options.time_unit
    require(
        options.time_unit in (None, unit),
        f"the column '{column}' states another unit than --time_unit={options.time_unit}.",
    )
    is_mooncake = "hash_ids" in columns and plain.bare_key(column) == "timestamp"
    if not (unit or is_mooncake):
        raise UserError(
            f"the unit of the column '{column}' is unknown. Pass --time_unit=s or --time_unit=ms."
        )
    return (times + parsed.values.min()) * TIME_UNITS[unit or "ms"]


def _lengths(cells: Cells, column: str) -> np.ndarray:
    values = cells.complete(column, cells.numbers(column).values, "a number of tokens")
    if (odd := np.flatnonzero((values < 0) | (values > MAX_TOKENS) | (values % 1 != 0))).size:
        raise cells.fault(column, odd[0], f"must be a whole number from 0 to {MAX_TOKENS:,}")
    return values.astype(np.int64)


def _listed(cell: Any) -> Any:
    """Returns the ids in a cell that holds a list, or text such as `[7, 12]` or `7 12`."""
    if cell is None or isinstance(cell, list):
        return cell
    return re.findall(r"[^\s,;\[\]'\"]+", str(cell)) or None
