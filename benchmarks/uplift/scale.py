"""Time and peak memory of `train` on a large CSV file, and of `solve` as the rows grow.

python -m benchmarks.uplift.scale [--rows=5000000] [--training_rows=N]

By default it trains on all the rows. The time of `solve` does not depend on that.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from zoo.files.tables.writer import write_table
from zoo.problems.uplift.generator import generate_offers

CHUNK = 100_000


def chunks(rows: int) -> Iterator[pa.Table]:
    """Offers with 20 features: 15 numbers at full precision, 4 categories and a date."""
    for index in range(rows // CHUNK):
        rng = np.random.default_rng([index, 5])
        table = generate_offers(CHUNK, [index, 6]).table
        for n in range(5):
            table[f"amount{n}"] = pa.array(rng.lognormal(size=CHUNK), mask=rng.random(CHUNK) < 0.05)
        for n in range(4):
            names = pa.array([f"kind {kind}" for kind in range(3 + 5 * n)])
            table[f"category{n}"] = names.take(rng.integers(len(names), size=CHUNK))
        table["joined"] = rng.integers(15_000, 20_000, CHUNK).astype("datetime64[D]")
        yield pa.table(table)


def measure(label: str, *arguments: str) -> None:
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "zoo", *arguments])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{label} failed.")
    print(
        f"{label}: {time.perf_counter() - started:.0f} s, {usage.ru_maxrss / 1e6:.2f} GB",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--training_rows", type=int, help=f"a multiple of {CHUNK}")
    flags = parser.parse_args()
    rows, training_rows = flags.rows, flags.training_rows or flags.rows
    with tempfile.TemporaryDirectory() as folder:
        files = {count: Path(folder, f"{count}.csv") for count in (training_rows, rows // 10, rows)}
        for count, path in files.items():
            write_table(chunks(count), path)
        train = ["--gin_file=uplift/default", f"--input={files[training_rows]}", "--control=0"]
        measure(f"train, {training_rows:,} rows", "train", *train, f"--run_dir={folder}/run")
        for count in (rows // 10, rows):
            solve = [
                f"--model={folder}/run",
                f"--input={files[count]}",
                f"--output={folder}/answer.csv",
            ]
            measure(f"solve, {count:,} rows", "solve", *solve)
        limits = (
            "--cost=1=0.1",
            "--cost=2=0.3",
            f"--total_budget={rows / 20}",
            "--capacity=3=100000",
        )
        measure(f"solve with limits, {rows:,} rows", "solve", *solve, *limits)


if __name__ == "__main__":
    main()
