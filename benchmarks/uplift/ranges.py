"""How many fresh rows of the training population are refused as far outside the range.

    python -m benchmarks.uplift.ranges

The ranges are fitted on a sample of each population, and all its other rows are checked. A
generated population has ten columns of one kind, and a row is refused if any of them is.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.data import offer_help, public_data
from zoo.files import tables
from zoo.problems.uplift.readers import columns

SAMPLES, REPEATS, SHAPE = (200, 1_000, 3_000), 20, (50_000, 10)


def populations(rng: np.random.Generator) -> Iterator[tuple[str, pd.DataFrame]]:
    for name in ("hillstrom.csv.gz", "bruhn2016.csv.gz", "thornton2008.csv"):
        yield name, pd.read_csv(public_data() / "uplift" / name).select_dtypes("number")
    generated = {
        "normal": rng.normal(size=SHAPE),
        "log-normal, sigma 2": rng.lognormal(3, 2, SHAPE),
        "Pareto, shape 1": rng.pareto(1, SHAPE),
        "Cauchy": rng.standard_cauchy(SHAPE),
        "counts": rng.negative_binomial(0.3, 0.1, SHAPE),
        "amounts, 95% zero": (rng.random(SHAPE) < 0.05) * rng.lognormal(4, 1, SHAPE),
        "amounts, 99% zero": (rng.random(SHAPE) < 0.01) * rng.lognormal(4, 1, SHAPE),
    }
    for name, values in generated.items():
        yield name, pd.DataFrame(values).add_prefix("x")


def refused_percent(population: pd.DataFrame, rows: int, rng: np.random.Generator) -> float:
    shuffled = population.sample(frac=1, random_state=rng)
    sample, fresh = shuffled[:rows], shuffled[rows:]
    varying = sample.columns[sample.nunique() > 1]  # Training leaves out the others.
    known, new = (tables.read_whole([tables.from_python(part)]) for part in (sample, fresh))
    readings = [columns.read_column(known, name, as_category=False) for name in varying]
    fitted = [columns.fit_column(reading, np.arange(rows)) for reading in readings]
    fitted = columns.with_ranges(fitted, columns.encode(known, fitted))
    return 100 * float(np.mean(columns.out_of_range(new, fitted) >= 0))


def main() -> None:
    offer_help()
    rng = np.random.default_rng(100)
    found = {
        name: {
            rows: np.mean([refused_percent(population, rows, rng) for _ in range(REPEATS)])
            for rows in SAMPLES
        }
        for name, population in populations(rng)
    }
    print("Percent of fresh rows refused, by the number of training rows")
    print(pd.DataFrame(found).T.round(4))


if __name__ == "__main__":
    main()
