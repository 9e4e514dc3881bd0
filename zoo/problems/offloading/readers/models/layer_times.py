"""Each layer's time on each side: measured here, read from a table, or worked out from a speed."""

import difflib
import math
import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from zoo.core.options import Waivers
from zoo.errors import UserError, first_few, require, suggest
from zoo.files import tables, text
from zoo.files.tables import headers
from zoo.files.tables.cells import Cells, column_key
from zoo.files.tables.writer import write_table
from zoo.problems.offloading.graphs import MAX_SECONDS, MAX_TASKS
from zoo.problems.offloading.options import Platform
from zoo.problems.offloading.readers.models import profiling
from zoo.problems.offloading.readers.models.network import Network

Times = dict[str, dict[str, float]]
"""For each side, the seconds of the layers whose time there is known."""

_COLUMNS = {"device": "seconds", "server": "server_seconds"}
_SOUNDS_BINDING = re.compile("server|remote|cloud|pinned|bytes")


def gather(network: Network, options: Platform, waivers: Waivers) -> tuple[Times, list[str]]:
    """Returns the times, and the flags for speeds that no layer needed."""
    times: Times = {side: {} for side in _COLUMNS}
    if options.layer_times is not None:
        times = _read(Path(options.layer_times), network, options, waivers)
    if options.profile is None or options.profile_side == "server":
        require(
            options.layer_times is not None or options.device_gflops,
            "the device's speed is unknown. Run this on the device with --profile=times.csv, or "
            "give such a table with --layer_times, or state --device_gflops.",
        )
    if options.profile is not None:
        side = options.profile_side or "device"
        times[side] |= profiling.measure(network, side)
    unused = []
    for side, known in times.items():
        missing = [layer for layer in network.whole.layers if layer.name not in known]
        if speed := getattr(options, flag := f"{side}_gflops"):
            known |= {layer.name: layer.operations / 1e9 / speed for layer in missing}
            if not missing:
                unused.append(flag)
        if uncounted := [name for name, seconds in known.items() if math.isnan(seconds)]:
            raise UserError(
                f"--{flag} cannot time layer '{uncounted[0]}', whose arithmetic is hidden. Measure "
                "it with --profile, or give its time with --layer_times."
            )
    untimed = [
        x.name for x in network.whole.layers if x.operations and x.name not in times["device"]
    ]
    if untimed:
        waivers.require(
            "untimed_layers",
            f"{options.layer_times} has no time for {len(untimed)} of the layers: "
            f"{first_few(untimed, 5)}. Add them, or state --device_gflops to estimate them.",
            "they take no time",
        )
    return times, unused


def write(times: Times, network: Network, path: Path) -> None:
    # The inputs go last, where a layer named "sum" would be taken for the table's total.
    names = [*(layer.name for layer in network.whole.layers), *network.whole.inputs]
    columns = {"layer": names, "seconds": [times["device"].get(name, 0.0) for name in names]}
    if times["server"]:
        columns["server_seconds"] = [times["server"].get(name) for name in names]
    write_table(iter([pa.table(columns)]), path)


def _read(path: Path, network: Network, options: Platform, waivers: Waivers) -> Times:
    layers = [*network.whole.inputs, *(layer.name for layer in network.whole.layers)]
    with text.naming(path):
        cells = tables.read_whole([options.open_table(path)], 10 * MAX_TASKS)
        cells = headers.under_header(cells, "layer", "seconds")
        keys = {column_key(name): name for name in cells.rows.column_names}
        server = column_key(_COLUMNS["server"])
        for key in sorted(keys.keys() - {column_key(x) for x in ("layer", *_COLUMNS.values())}):
            if _SOUNDS_BINDING.search(key) or difflib.get_close_matches(key, [server], cutoff=0.85):
                doubt = f"the column '{keys[key]}' is none of layer, seconds and server_seconds."
                waivers.require(keys[key], doubt, "it does not matter")
        names = [name.strip() for name in cells.strings(cells.find("layer")).to_pylist()]
        for row, name in enumerate(names):
            if name not in layers:
                advice = suggest(name, layers)[:-1][:300]
                raise cells.fault("layer", row, f"is no layer of the model. {advice}")
            if name in names[:row]:
                raise cells.fault("layer", row, "is listed twice. Give one time for each layer")
        device = cells.complete("seconds", _seconds(cells, "seconds"), "a number of seconds")
        times = {"device": dict(zip(names, device.tolist(), strict=True)), "server": {}}
        if server in keys:
            given = zip(names, _seconds(cells, "server_seconds").tolist(), strict=True)
            times["server"] = {name: seconds for name, seconds in given if not math.isnan(seconds)}
        return times


def _seconds(cells: Cells, column: str) -> np.ndarray:
    values = cells.strictly(column, cells.numbers(column), "number")
    for row in np.flatnonzero((values < 0) | (values > MAX_SECONDS)).tolist():
        layer = cells.strings("layer")[row].as_py()
        raise cells.fault(column, row, f"is no possible time for layer '{layer}'")
    return values
