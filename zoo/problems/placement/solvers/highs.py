"""Runs the HiGHS solver so that it keeps a deadline and responds to Ctrl-C.

HiGHS cannot be interrupted, and on a large integer program it overruns its own time limit by many
seconds. So only short runs happen in this process, and the others in a child that can be ended.
The callbacks of `highspy` are no way out, since such a program goes for 10 s without calling one.
"""

import pickle
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy import optimize

from zoo.errors import ZooError
from zoo.files import muting

_SECONDS_IN_PROCESS = 0.8
# A child spends about half of this on importing SciPy.
_LEAST_SECONDS_FOR_A_CHILD = 1.0
# A child reserves this share of its time for returning its best solution.
_CHILD_MARGIN = 0.1
_CHILD = Path(__file__).with_name("highs_child.py")
_TIME_LIMIT_REACHED = "Time limit reached"


def run(
    solver: str, arguments: dict[str, Any], deadline: float, is_small: bool = True
) -> optimize.OptimizeResult | None:
    """Calls SciPy's `linprog` or `milp`. Returns None if the deadline left no time for a result.

    `is_small` says that HiGHS can be trusted to keep its time limit on this program.
    """
    result, left = None, deadline - time.monotonic()
    if is_small and left > 0:
        options = arguments.get("options", {}) | {"time_limit": min(left, _SECONDS_IN_PROCESS)}
        with muting.dropping(muting.HIGHS_DEBUGGING_LINE):
            result = getattr(optimize, solver)(**arguments | {"options": options})
        if _TIME_LIMIT_REACHED not in result.message:
            return result
    if deadline - time.monotonic() < _LEAST_SECONDS_FOR_A_CHILD:
        return result
    longer = _in_a_child(solver, arguments, deadline)
    if result is None or longer is None:
        return longer or result
    is_finished = _TIME_LIMIT_REACHED not in longer.message
    return longer if is_finished else min(longer, result, key=_cost)


def _cost(result: optimize.OptimizeResult) -> float:
    return np.inf if result.x is None else result.fun


def _in_a_child(
    solver: str, arguments: dict[str, Any], deadline: float
) -> optimize.OptimizeResult | None:
    left = deadline - time.monotonic()
    request = pickle.dumps((solver, arguments, time.time() + (1 - _CHILD_MARGIN) * left))
    try:
        # `run` ends the child on a timeout and on Ctrl-C. -P keeps this folder off its path.
        child = subprocess.run(
            [sys.executable, "-P", _CHILD],
            input=request,
            capture_output=True,
            timeout=left if left < 1e6 else None,
        )
    except subprocess.TimeoutExpired:
        return None
    if child.returncode:
        reason = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ZooError(
            f"The integer program's solver ended with status {child.returncode}. {reason} "
            "--method=greedy_search does without it."
        )
    return pickle.loads(child.stdout)
