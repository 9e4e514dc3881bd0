"""Two one-core workers against one; and that every quick and default config runs on two.

python -m benchmarks.workers [compare] [every] [GIN_FILE ...]

Both runs take the same steps, and the speed-up is the median over those, so that the few which
compile do not count. Part of each step cannot be shared out: exchanging gradients, the simulator's
fixed cost for each op, and waiting for the worker that drew the longer episodes. Between machines,
add the time to send the gradient both ways.
"""

import contextlib
import logging
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import zoo
from benchmarks import tables
from benchmarks.data import ONE_THREAD, offer_help
from benchmarks.sizes import FEW_VALIDATION_CASES
from zoo.core import process, registry
from zoo.training.config import read_config

SLOWEST = {
    "routing/default": ["routing"],
    "offloading/default": ["offloading, imitation", "offloading, REINFORCE"],
    "inference/default": ["inference"],
}
"""Each recipe's stages, as the table in docs/scaling.md names them."""
_STEPS = {"routing/default": 24}
_USUAL_STEPS, _CORES = 16, sorted(os.sched_getaffinity(0))


def shortened(gin_file: str, steps: int) -> list[str]:
    keys = [key for key in read_config([gin_file]).bindings if key.endswith("Stage.steps")]
    return [f"{key}={steps}" for key in keys]


def train(gin_file: str, bindings: list[str], workers: int) -> None:
    bindings = [*bindings, *FEW_VALIDATION_CASES.get(gin_file.split("/")[0], [])]
    # Some recipes would otherwise give one worker both cores, through threads of their own.
    os.sched_setaffinity(0, _CORES[:workers])
    with tempfile.TemporaryDirectory() as run:
        zoo.train(gin_file, gin_param=bindings, run_dir=run, workers=workers)


def time_steps(gin_file: str, workers: int) -> list[np.ndarray]:
    """Returns the milliseconds of each stage's steps."""
    bindings = shortened(gin_file, steps := _STEPS.get(gin_file, _USUAL_STEPS))
    with tempfile.NamedTemporaryFile() as log:
        timing = f"TimedUpdate.log={log.name!r}", f"TimedUpdate.steps={steps * len(bindings) - 1}"
        bindings += ["import benchmarks.timed_update", "Stage.update=@TimedUpdate", *timing]
        with contextlib.suppress(KeyboardInterrupt):  # It stops before the report and the export.
            train(gin_file, bindings, workers)
        ends = pd.read_csv(Path(log.name), sep=" ", names=["stage", "time"])
    return [1000 * np.diff(times) for _, times in ends.groupby("stage", sort=False)["time"]]


def write_table(stage: str, one: np.ndarray, two: np.ndarray) -> None:
    cells = {
        "One worker, ms a step": f"{np.median(one):,.0f}",
        "Speed-up with two": f"{np.median(one / two):.2f}",
    }
    tables.write_row("scaling", stage, cells)


def main(arguments: list[str]) -> None:
    os.environ.update(ONE_THREAD)
    process.favour_speed()  # As a worker's process does.
    logging.getLogger("zoo").setLevel(logging.ERROR)
    named = [argument for argument in arguments if "/" in argument]
    for gin_file in (named or SLOWEST) if "compare" in arguments else ():
        stages = zip(time_steps(gin_file, 1), time_steps(gin_file, 2), strict=True)
        for number, (one, two) in enumerate(stages):
            print(f"{gin_file}, stage {number}: {one.round()} ms, and {two.round()} on two")
            print(f"That is {np.median(one / two):.2f} times as fast.", flush=True)
            if gin_file in SLOWEST:
                write_table(SLOWEST[gin_file][number], one, two)
    recipes = [f"{x}/{kind}" for kind in ("quick", "default") for x in registry.built_in_names()]
    for gin_file in (named or recipes) if "every" in arguments else ():
        train(gin_file, [*shortened(gin_file, 2), "Run.report_instances=2"], workers=2)
        print(f"{gin_file} trains on two workers, and exports.", flush=True)


if __name__ == "__main__":
    offer_help()
    main(sys.argv[1:] or ["compare", "every"])
