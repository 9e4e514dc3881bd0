"""Two one-core workers against one; and that every quick and default config runs on two.

python -m benchmarks.workers [compare] [every] [GIN_FILE ...]

Part of each step cannot be shared out: the latency of exchanging gradients, and the simulator's
fixed cost for each op. Between machines, add the time to send the gradient both ways.
"""

import csv
import logging
import os
import sys
import tempfile
from pathlib import Path

import zoo
from benchmarks.data import ONE_THREAD, offer_help
from benchmarks.sizes import FEW_VALIDATION_CASES
from zoo.core import registry
from zoo.training.config import read_config

COMPARED = {"routing/quick": 40, "uplift/quick": 200}


def train(gin_file: str, steps: int, workers: int) -> tuple[float, int]:
    """Milliseconds a step over the last stage's second half, and the number of weights."""
    keys = [key for key in read_config([gin_file]).bindings if key.endswith("Stage.steps")]
    bindings = [f"{key}={steps}" for key in keys] + ["Run.report_instances=2"]
    bindings += [f"{key.removesuffix('steps')}validate_every={steps // 2}" for key in keys]
    bindings += FEW_VALIDATION_CASES.get(gin_file.split("/")[0], [])
    with tempfile.TemporaryDirectory() as run:
        model = zoo.train(gin_file, gin_param=bindings, run_dir=run, workers=workers)
        with Path(run, "metrics.csv").open() as file:
            *_, middle, last = (float(row["seconds"]) for row in csv.DictReader(file))
        return 2000 * (last - middle) / steps, model.network.count_params()


def main(arguments: list[str]) -> None:
    os.environ.update(ONE_THREAD)
    logging.getLogger("zoo").setLevel(logging.ERROR)
    named = [argument for argument in arguments if "/" in argument]
    if "compare" in arguments:
        for gin_file in named or COMPARED:
            (one, weights), (two, _) = (train(gin_file, COMPARED[gin_file], n) for n in (1, 2))
            print(
                f"{gin_file}: {one:.1f} ms a step on one, {two:.1f} on two ({one / two:.2f} times "
                f"as fast); {two - one / 2:.1f} ms do not divide; "
                f"gradient {4 * weights / 1000:.0f} kB",
                flush=True,
            )
    if "every" in arguments:
        kinds = ("quick", "default")
        for gin_file in named or [
            f"{n}/{kind}" for kind in kinds for n in registry.built_in_names()
        ]:
            train(gin_file, 2, workers=2)
            print(f"{gin_file} trains on two workers, and exports.", flush=True)


if __name__ == "__main__":
    offer_help()
    main(sys.argv[1:] or ["compare", "every"])
