"""Reading job traces from tables."""

import numpy as np

from zoo.errors import UserError, require, warn_once
from zoo.files import tables
from zoo.files.tables import headers
from zoo.files.tables.cells import Cells, column_key
from zoo.problems.balancing.generator import with_flagged_estimates
from zoo.problems.balancing.instances import MAX_JOBS, SETTINGS, Options, Trace
from zoo.problems.balancing.readers.arrivals import read_arrivals, warn_if_rounded

# With fewer jobs, a load above 1 is just a burst.
_FEWEST_FOR_LOAD = 20
_NOISE_STREAM = 7_022


def read_trace(table: tables.Table, options: Options) -> Trace:
    """Reads a trace, sorted by arrival. Simultaneous jobs keep the table's order."""
    rates = options.server_rates()
    if rates is None:
        raise UserError("the servers are unknown. Give their rates, as in --rates=2,2,4.5.")
    cells = tables.read_whole([table], max_rows=MAX_JOBS)
    cells = headers.under_header(cells, options.arrival, options.size)
    require(len(cells) > 0, "the trace has no jobs.")
    column = cells.find(options.arrival, "arrival")
    arrival = read_arrivals(cells, column)
    size = _sizes(cells, cells.find(options.size, "size"))
    estimated = _estimate_column(cells, options, table.name)
    estimate = _sizes(cells, estimated) if estimated else size
    rows = np.argsort(arrival, kind="stable")
    trace = Trace(
        arrival[rows],
        size[rows],
        estimate[rows],
        rates,
        options.rules == "published",
        rows,
        SETTINGS.get(options.setting or ""),
    )
    warn_if_rounded(cells, column, trace)
    if len(trace) >= _FEWEST_FOR_LOAD and trace.load >= 1:
        warn_once(
            f"{table.name}: the load is {trace.load:.3g}, so work arrives faster than the servers "
            "can do it, and completion times grow with the trace's length. Check that --rates is "
            "size per unit of arrival time (per second, for timestamps)."
        )
    return with_flagged_estimates(trace, options, np.random.default_rng(_NOISE_STREAM))


def _estimate_column(cells: Cells, options: Options, source: str) -> str | None:
    if options.has_no_estimates:
        return None
    if options.estimate:
        return cells.find(options.estimate, "estimate")
    if "estimate" not in map(column_key, cells.rows.column_names):
        return None
    if cells.categories("estimate").texts != [""]:
        return "estimate"
    warn_once(
        f"{source}: the column 'estimate' is empty, so the sizes count as known exactly. "
        "If the dispatcher would know nothing about them, pass --estimate=none."
    )
    return None


def _sizes(cells: Cells, column: str) -> np.ndarray:
    sizes = cells.complete(column, cells.numbers(column).values, "a number")
    if (negative := np.flatnonzero(sizes < 0)).size:
        raise cells.fault(column, negative[0], "is negative. A size is 0 or more")
    return sizes
