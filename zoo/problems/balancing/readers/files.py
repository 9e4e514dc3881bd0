"""Reading job traces from tables."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from zoo.core.arrivals import read_arrivals, refuse_rounded
from zoo.core.options import Waivers
from zoo.errors import UserError, first_few, require, warn_once
from zoo.files import tables
from zoo.files.tables import headers
from zoo.files.tables.cells import Cells, column_key
from zoo.files.tables.delimited import open_unpacked
from zoo.problems.balancing.estimates import with_every_estimate
from zoo.problems.balancing.generator import without_estimates
from zoo.problems.balancing.instances import MAX_JOBS, SETTINGS, Options, Trace

# With fewer jobs, a load above 1 is just a burst.
_FEWEST_FOR_LOAD = 20
_ESTIMATE_WORD = re.compile(
    r"(estim|predict|forecast|guess|approx|[a-zä]*schätz)[a-z]*|expected|planned|projected"
    r"|(?<![a-z])(est|pred|hint)(?![a-z])"
)
_LOG_FORMATS = {
    "an HAProxy log": rb"haproxy\[\d+\]: |\] \S+ \S+/\S+ (-?\d+/){2,4}\+?\d+ ",
    "a web server's access log": rb'"[A-Z]+ \S+ HTTP/[\d.]+"|\s\[\d\d/\w{3}/\d{4}:\d\d:',
}


def read_file(path: Path, options: Options) -> Trace:
    try:
        return read_trace(options.open_table(path), options)
    except UserError:
        if kind := _log_format(path):
            raise UserError(
                f"this is {kind}, and a table is needed. Save a CSV file with a header and the "
                "columns arrival and size: when each request came, and how long its server worked "
                "on it. For nginx those are $msec minus $request_time, and "
                "$upstream_response_time. For HAProxy they are %tr and %Tr. The results hold only "
                "for servers that run one request at a time."
            ) from None
        raise


def read_trace(table: tables.Table, options: Options) -> Trace:
    """Reads a trace, sorted by arrival. Simultaneous jobs keep the table's order."""
    cells = tables.read_whole([table], max_rows=MAX_JOBS)
    cells = headers.under_header(cells, options.arrival, options.size)
    require(len(cells) > 0, "the trace has no jobs.")
    arrivals, sizes = cells.find(options.arrival, "arrival"), cells.find(options.size, "size")
    rates, waivers = options.server_rates(), Waivers(options.ignore)
    if rates is None:
        raise UserError("the servers are unknown. Give their rates, as in --rates=2,2,4.5.")
    arrival, size = read_arrivals(cells, arrivals, waivers), _true_sizes(cells, sizes, waivers)
    is_job = ~np.isnan(size)
    rows = np.flatnonzero(is_job)[np.argsort(arrival[is_job], kind="stable")]
    trace = Trace(
        arrival[rows] - arrival[rows[0]],
        size[rows],
        size[rows],
        rates,
        floors=options.rules == "published",
        rows=rows,
        setting=SETTINGS.get(options.setting or ""),
        left_out=int(np.count_nonzero(~is_job)),
        noise=options.noise,
    )
    refuse_rounded(cells, arrivals, trace.arrival, trace.typical_duration, waivers)
    if options.has_no_estimates:
        trace = without_estimates(trace)
    elif estimates := _estimate_column(cells, options, arrivals, sizes):
        trace = _with_estimates(trace, _amounts(cells, estimates)[rows])
    if len(trace) >= _FEWEST_FOR_LOAD and trace.load >= 1:
        warn_once(
            f"{table.name}: the load is {trace.load:.3g}, so work arrives faster than the servers "
            "can do it, and completion times grow with the trace's length. Check that --rates is "
            "size per unit of arrival time (per second, for timestamps)."
        )
    return dataclasses.replace(trace, ignored=waivers.used)


def _log_format(path: Path) -> str | None:
    """Says which program's raw log the file is, if its first line is an entry and not a header."""
    if not path.is_file():
        return None
    with open_unpacked(path) as file:
        line = file.readline(4_096)
    return next((kind for kind, entry in _LOG_FORMATS.items() if re.search(entry, line)), None)


def _true_sizes(cells: Cells, column: str, waivers: Waivers) -> np.ndarray:
    """Returns the sizes, with NaN for each row that is left out."""
    sizes = _amounts(cells, column)
    is_missing = np.isnan(sizes)
    require(not is_missing.all(), f"the column '{column}' holds no size. Name another with --size.")
    # A log has a dash for a request that never reached a server. Any other job did take time.
    has_dash = pc.match_substring_regex(cells.strings(column), r"^\s*-\s*$").to_numpy()
    unknown = np.flatnonzero(is_missing & ~has_dash)
    if unknown.size:
        doubt = cells.fault(column, unknown[0], "is not a size. Correct it")
        waivers.require("missing_sizes", str(doubt), "such rows are to be left out")
    if count := np.count_nonzero(is_missing):
        warn_once(
            f"{cells.source}: {count:,} of the {len(cells):,} rows "
            f"{'was' if count == 1 else 'were'} left out, for lack of a value in '{column}'."
        )
    return sizes


def _amounts(cells: Cells, column: str) -> np.ndarray:
    """Returns a column of sizes or estimates, with NaN for an empty cell or -1 for unknown."""
    parsed = cells.numbers(column)
    if parsed.unreadable.any():
        raise cells.fault(column, int(parsed.unreadable.argmax()), "is not a number. Correct it")
    amounts = np.where(parsed.values == -1, np.nan, parsed.values)
    if (amounts < 0).any():
        raise cells.fault(column, int(np.argmax(amounts < 0)), "is negative. A size is 0 or more")
    return amounts


def _with_estimates(trace: Trace, estimates: np.ndarray) -> Trace:
    is_missing = np.isnan(estimates)
    if is_missing.all():
        return without_estimates(trace)
    trace = dataclasses.replace(trace, estimate=np.nan_to_num(estimates))
    return with_every_estimate(trace) if is_missing.any() else trace


def _estimate_column(cells: Cells, options: Options, arrivals: str, sizes: str) -> str | None:
    """Finds the estimates. Overlooking them would let every method see the true sizes."""
    if options.estimate:
        return cells.find(options.estimate, "estimate")
    others = [name for name in cells.rows.column_names if name not in (arrivals, sizes)]
    if plain := [name for name in others if column_key(name) == "estimate"]:
        return plain[0]
    found = [
        name
        for name in others
        if _ESTIMATE_WORD.search(_words(name)) and cells.numbers(name).unreadable.mean() <= 0.5
    ]
    if not found:
        return None
    # A name such as estimated_size is clear. One such as expected_cost may mean something else.
    subject = set(_ESTIMATE_WORD.sub(" ", _words(found[0])).split())
    require(
        len(found) == 1 and subject <= {"size", "job", *_words(sizes).split()},
        f"estimates of the sizes may be in {first_few(found, 5)}. Name the column with --estimate. "
        f"If the dispatcher would know the sizes exactly, pass --estimate={sizes}, and if it would "
        "know nothing about them, --estimate=none.",
    )
    return found[0]


def _words(name: str) -> str:
    """Splits a name such as estSize or est_size into lower-case words."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower()
