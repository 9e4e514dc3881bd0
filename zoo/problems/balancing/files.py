"""Traces from tables."""

import re

import numpy as np

from zoo.errors import UserError, require, warn_once
from zoo.files import dates, headers, tables
from zoo.files.cells import Cells, column_key
from zoo.problems.balancing.instances import MAX_JOBS, SETTINGS, Options, Trace

# With fewer jobs, a load above 1 is just a burst.
_FEWEST_FOR_LOAD = 20
# Read as a number, 202503041000 would come 41 minutes after 202503040959.
_PACKED_TIME = re.compile(r"20\d\d[01]\d[0-3]\d([0-2]\d[0-5]\d([0-5]\d(\d{3}|\.\d+)?)?)?")


def read_trace(table: tables.Table, options: Options) -> Trace:
    """Sorts the jobs by arrival. Those that arrive together keep the table's order."""
    rates = options.server_rates()
    if rates is None:
        raise UserError("the servers are unknown. Give their rates, as in --rates=2,2,4.5.")
    cells = tables.read_whole([table], max_rows=MAX_JOBS)
    cells = headers.under_header(cells, options.arrival, options.size)
    require(len(cells) > 0, "the trace has no jobs.")
    arrival = _arrivals(cells, cells.find(options.arrival, "arrival"))
    size = _sizes(cells, cells.find(options.size, "size"))
    estimated = _estimate_column(cells, options)
    estimate = _sizes(cells, estimated) if estimated else size
    rows = np.argsort(arrival, kind="stable")
    trace = Trace(
        arrival[rows] - arrival.min(),
        size[rows],
        estimate[rows],
        rates,
        options.rules == "published",
        rows,
        SETTINGS.get(options.setting or ""),
    )
    if len(trace) >= _FEWEST_FOR_LOAD and trace.load >= 1:
        warn_once(
            f"{table.name}: the load is {trace.load:.3g}, so work arrives faster than the servers "
            "can do it, and completion times grow with the trace's length. Check that --rates is "
            "size per unit of arrival time (per second, for timestamps)."
        )
    return trace


def _arrivals(cells: Cells, column: str) -> np.ndarray:
    sample = cells.take(np.linspace(0, len(cells) - 1, 100).astype(int))
    if all(map(_is_packed_time, sample.categories(column).texts)):
        raise cells.fault(column, 0, "looks like a timestamp. Write it as 2025-03-04 09:59:59")
    parsed = cells.numbers(column)
    if parsed.unreadable.mean() > 0.5:
        parsed = cells.moments(column)
    return cells.complete(
        column, parsed.values, "a number or a timestamp such as 2025-03-04 09:59:59"
    )


def _is_packed_time(text: str) -> bool:
    return bool(_PACKED_TIME.fullmatch(text)) and not np.isnan(dates.to_days(text[:8], "ymd"))


def _estimate_column(cells: Cells, options: Options) -> str | None:
    if options.estimate:
        return cells.find(options.estimate, "estimate")
    is_there = "estimate" in map(column_key, cells.rows.column_names)
    return "estimate" if is_there and cells.categories("estimate").texts != [""] else None


def _sizes(cells: Cells, column: str) -> np.ndarray:
    sizes = cells.complete(column, cells.numbers(column).values, "a number")
    if (negative := np.flatnonzero(sizes < 0)).size:
        raise cells.fault(column, negative[0], "is negative. A size is 0 or more")
    return sizes
