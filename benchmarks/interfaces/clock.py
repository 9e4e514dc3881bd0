"""Measuring wall time and peak memory, and wording them for a table."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

SCALES = 1, 10
_FEWEST_CALLS, _SECONDS = 3, 0.5


def milliseconds(call: Callable[[], object]) -> float:
    """Returns the median time of a call. The first is left out, because it may compile."""
    call()
    times: list[float] = []
    while len(times) < _FEWEST_CALLS or sum(times) < _SECONDS:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times))


def peak_megabytes() -> float:
    """Reads this process's own peak. `getrusage` would count that of its parent too."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1000


def command(*arguments: str) -> tuple[int, float]:
    """Runs a command of `zoo`, and returns its status and this process's peak megabytes."""
    from zoo.cli.main import main

    return main(arguments), peak_megabytes()


def in_a_process(function: Callable[..., Any], *arguments: object) -> tuple[Any, float]:
    """Calls a function in a fresh Python, through JSON. Returns its result and the wall time."""
    module = sys.modules[function.__module__].__spec__.name
    program = (
        f"import json, sys; from {module} import {function.__name__} as function; "
        "print(json.dumps(function(*json.loads(sys.argv[1]))))"
    )
    started, line = time.perf_counter(), [sys.executable, "-c", program, json.dumps(arguments)]
    printed = subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(printed.splitlines()[-1]), time.perf_counter() - started


def pair(values: Iterable[float]) -> str:
    """Gives a figure for each scale, to two digits or to a whole number."""
    return " / ".join(f"{x:,.0f}" if x >= 9.95 else f"{x:.2g}" for x in values)
