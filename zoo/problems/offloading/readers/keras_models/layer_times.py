"""Reads a table of measured times for the layers of a Keras model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from zoo.errors import suggest, warn_once
from zoo.files import tables, text
from zoo.files.tables import headers
from zoo.files.tables.cells import Cells, column_key
from zoo.problems.offloading.graphs import MAX_SECONDS, MAX_TASKS

_COLUMNS = ("layer", "seconds", "server_seconds")


def read(
    path: Path, layers: Sequence[str], encoding: str | None
) -> dict[str, tuple[float, float | None]]:
    """Returns the seconds on the device, and on the server if given, of each layer in the table."""
    with text.naming(path):
        cells = tables.read_whole([tables.open_table(path, encoding=encoding)], 10 * MAX_TASKS)
        cells = headers.under_header(cells, *_COLUMNS[:2])
        keys = {column_key(name): name for name in cells.rows.column_names}
        if others := [name for key, name in keys.items() if key not in map(column_key, _COLUMNS)]:
            warn_once(f"{path}: these columns are ignored: {', '.join(map(repr, others))}.")
        names = [name.strip() for name in cells.strings(cells.find("layer")).to_pylist()]
        device = cells.complete("seconds", _seconds(cells, "seconds"), "a number of seconds")
        has_server = column_key("server_seconds") in keys
        server = _seconds(cells, "server_seconds") if has_server else np.full(len(names), np.nan)
        times: dict[str, tuple[float, float | None]] = {}
        for row, name in enumerate(names):
            if name not in layers:
                raise cells.fault(
                    "layer", row, f"is no layer of the model. {suggest(name, layers)[:-1]}"
                )
            if name in times:
                raise cells.fault("layer", row, "is listed twice. Give one time for each layer")
            times[name] = float(device[row]), None if np.isnan(server[row]) else float(server[row])
        return times


def _seconds(cells: Cells, column: str) -> np.ndarray:
    values = cells.strictly(column, cells.numbers(column), "number")
    for row in np.flatnonzero((values < 0) | (values > MAX_SECONDS)).tolist():
        layer = cells.strings("layer")[row].as_py()
        raise cells.fault(column, row, f"is no possible time for layer '{layer}'")
    return values
