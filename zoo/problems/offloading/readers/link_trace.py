"""Reads a table of the rates that a link had, one measurement after another."""

import dataclasses
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from zoo.core.options import Waivers
from zoo.errors import require
from zoo.files import tables, text
from zoo.files.tables import headers
from zoo.files.tables.cells import Cells, column_key
from zoo.problems.offloading.options import MAX_RTT_MS, RATE_RANGE, Platform

MAX_ROWS = 200_000
_LIMITS = {"uplink_mbps": RATE_RANGE[1], "downlink_mbps": RATE_RANGE[1], "rtt_ms": MAX_RTT_MS}
_ABOUT_THE_LINK = re.compile(
    "bps|bit|bandwidth|throughput|down|^dl|^rx|rtt|trip|^ping|delay|latency|loss"
)


class LinkTrace(NamedTuple):
    """For each row, the link that a frame meets if it starts then."""

    uplink_mbps: np.ndarray
    downlink_mbps: np.ndarray
    rtt_ms: np.ndarray
    outage: np.ndarray
    """The seconds until the link is back, if it is down. The rates are then those of that time."""


def read(path: Path, options: Platform) -> LinkTrace:
    with text.naming(path):
        cells = tables.read_whole([options.open_table(path)], MAX_ROWS)
        cells = headers.under_header(cells, "uplink_mbps")
        without_brackets = [re.sub(r"[][()]", "", name) for name in cells.rows.column_names]
        cells = dataclasses.replace(cells, rows=cells.rows.rename_columns(without_brackets))
        given = {column_key(name): name for name in cells.rows.column_names}
        uplink = _column(cells, "uplink_mbps")
        downlink, rtt = (
            _column(cells, name, is_unused=uplink == 0)
            if column_key(name) in given
            else np.full(len(cells), getattr(options, name))
            for name in ("downlink_mbps", "rtt_ms")
        )
        for key in given.keys() - set(map(column_key, _LIMITS)):
            if _ABOUT_THE_LINK.search(key):
                doubt = f"the column '{given[key]}' is not read, unlike downlink_mbps and rtt_ms."
                Waivers(options.ignore).require(given[key], doubt, "it does not matter")
        working = np.flatnonzero(np.minimum(uplink, downlink) >= RATE_RANGE[0])
        require(len(working) > 0, "no row has a rate above 0.")
        rows = np.arange(len(cells))
        # A trace that ends in an outage is taken to start again.
        back = working[np.searchsorted(working, rows) % len(working)]
        outage = np.zeros(len(rows))
        if "seconds" in given:
            outage = _seconds_until(cells, back)
        require(
            "seconds" in given or len(working) == len(rows),
            "a rate of 0 is an outage, whose length is not known. Add a column 'seconds' with the "
            "time of each row.",
        )
        return LinkTrace(uplink[back], downlink[back], rtt[back], outage)


def _column(cells: Cells, name: str, is_unused: np.ndarray | bool = False) -> np.ndarray:
    values = cells.complete(name, np.where(is_unused, 0, cells.numbers(name).values), "a number")
    for row in np.flatnonzero((values < 0) | (values > _LIMITS.get(name, np.inf))).tolist():
        raise cells.fault(name, row, "is out of range")
    return values


def _seconds_until(cells: Cells, rows: np.ndarray) -> np.ndarray:
    seconds = _column(cells, "seconds")
    for row in np.flatnonzero(np.diff(seconds) <= 0).tolist():
        raise cells.fault("seconds", row + 1, "is not later than the row before. Sort the rows")
    duration = seconds[-1] - seconds[0] + (np.median(np.diff(seconds)) if len(rows) > 1 else 1)
    return np.asarray((seconds[rows] - seconds) % duration)
