"""How often `train` refuses a clean randomised table. Only the checks run, so this is quick.

    python -m benchmarks.uplift.screening [KIND ...] [--tables=200]

The results use seeds from 1,000 up. Settings may be chosen only on lower ones.
"""

import argparse
from collections.abc import Callable

import numpy as np
from scipy.special import expit

from benchmarks.data import chosen
from zoo.files import tables
from zoo.problems.uplift.instances import Options
from zoo.problems.uplift.readers.audit import audit
from zoo.problems.uplift.readers.files import read_trial
from zoo.problems.uplift.readers.screening import screen

Rng = np.random.Generator
Table = dict[str, np.ndarray]

SPLITS = ([0.5, 0.5], [0.5, 0.5], [0.1, 0.9], [0.85, 0.15], [1 / 3] * 3, [0.4, 0.3, 0.2, 0.1])


def numbers(rng: Rng, rows: int, count: int) -> Table:
    return {f"x{n}": rng.normal(size=rows) for n in range(count)}


def mixed(rng: Rng, rows: int, count: int) -> Table:
    """Amounts that are often 0, counts, rare flags, gaps, dates and categories of many sizes."""
    makers = (
        lambda: (rng.random(rows) < 0.4) * rng.lognormal(3, 1, rows).round(2),
        lambda: rng.poisson(rng.uniform(0.1, 9), rows),
        lambda: 1 * (rng.random(rows) < rng.uniform(0.005, 0.5)),
        lambda: np.where(rng.random(rows) < 0.1, np.nan, rng.integers(18, 80, rows)),
        lambda: (np.datetime64("2024-01-01") + rng.integers(90, size=rows)).astype(str),
        lambda: np.char.add("c", (rng.zipf(1.5, rows) % rng.choice([3, 10, 200])).astype(str)),
    )
    return {f"x{n}": makers[n % len(makers)]() for n in range(count)}


def coarse(rng: Rng, rows: int) -> Table:
    """So few values that most rows have twins by chance."""
    levels = rng.choice([2, 3, 10, 60], rng.integers(1, 5))
    return {f"x{n}": rng.integers(count, size=rows) for n, count in enumerate(levels)}


KINDS: dict[str, Callable[[Rng, int], Table]] = {
    "100_numbers": lambda rng, rows: numbers(rng, rows, 100),
    "100_mixed": lambda rng, rows: mixed(rng, rows, 100),
    "few": lambda rng, rows: mixed(rng, rows, 6) | {"customer_id": np.arange(rows)},
    "coarse": coarse,
}


def clean_table(kind: str, seed: int) -> Table:
    """Draws the size, the split, and an outcome that up to five features and the arm all affect."""
    rng = np.random.default_rng([seed, list(KINDS).index(kind)])
    rows, split = rng.choice([600, 2_000, 5_000]), SPLITS[rng.integers(len(SPLITS))]
    table, arm = KINDS[kind](rng, rows), rng.choice(len(split), rows, p=split)
    ranks = np.array([np.unique(x, return_inverse=True)[1] for x in list(table.values())[:5]])
    traits = (ranks - ranks.mean(axis=1, keepdims=True)) / (ranks.std(axis=1, keepdims=True) + 1e-9)
    level = rng.uniform(-0.8, 0.8, len(traits)) @ traits + (arm > 0) * (0.2 + 0.4 * traits[-1])
    outcome = level + rng.normal(size=rows)
    if rng.random() < 0.5:
        outcome = 1 * (rng.random(rows) < expit(level - rng.uniform(0, 3)))
    return table | {"treatment": arm, "outcome": outcome}


def faults(table: Table) -> list[str]:
    options = Options(control="0")
    trial = read_trial([tables.from_python(table)], options)
    found = screen(trial, options, np.arange(len(trial)))
    return [*audit(trial, options, found.features, found.deciding).faults, *found.faults]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*")
    parser.add_argument("--tables", type=int, default=200)
    parser.add_argument("--first_seed", type=int, default=1_000)
    flags = parser.parse_args()
    for kind in chosen(KINDS, flags.kinds):
        refused = 0
        for seed in range(flags.first_seed, flags.first_seed + flags.tables):
            if found := faults(clean_table(kind, seed)):
                refused += 1
                print(f"  seed {seed}: {found[0][:100]}", flush=True)
        print(f"{kind}: {refused} of {flags.tables} refused", flush=True)


if __name__ == "__main__":
    main()
