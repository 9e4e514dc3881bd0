"""A damaged table gives each reader a valid instance, or one line that names the file."""

import functools
import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo import UserError
from zoo.core.inputs import read_instance
from zoo.problems import balancing, control, placement, trading, uplift
from zoo.problems.placement.readers.profile import read_profile
from zoo.problems.uplift.readers import columns
from zoo.problems.uplift.readers.files import read_trial
from zoo.problems.uplift.readers.screening import screen

from helpers import ROOT, damaged

TESTDATA = ROOT / "testdata"
ROLES = {"treatment": "offer", "control": "none", "outcome": "bought"}


def read(module, path, **options):
    return read_instance(module.PROBLEM, path, module.PROBLEM.options(**options))


def screened(path):
    options = uplift.PROBLEM.options(**ROLES)
    trial = read_trial([read(uplift, path)], options)
    return trial, screen(trial, options, np.arange(len(trial))).features


@functools.cache
def trained_features():
    return screened(TESTDATA / "uplift" / "experiment.csv")[1]


# Each of these checks what later code relies on, and returns the numbers that it read.
def experiment(path):
    trial, features = screened(path)
    numbers = columns.encode(trial.cells, features).numbers
    assert np.isfinite(trial.outcome).all()
    assert np.bincount(trial.arm).min() >= 30
    assert not np.isinf(numbers).any()
    return np.column_stack([trial.arm, trial.outcome, numbers])


def customers(path):
    (cells,) = read(uplift, path).chunks()
    numbers, codes = columns.encode(cells, trained_features())
    assert not np.isinf(numbers).any()
    return np.column_stack([numbers, codes])


def trace(path):
    jobs = read(balancing, path, rates="9,9")
    values = np.column_stack([np.diff(jobs.arrival, prepend=0), jobs.size, jobs.estimate])
    assert ((values >= 0) & (values < np.inf)).all()
    return values


def prices(path):
    found = read(trading, path)
    assert (np.diff(found.days) > 0).all()
    assert ((found.closes > 0) & (found.closes < np.inf)).all()
    return np.column_stack([found.days, found.closes])


def observations(path):
    values = np.array(list(read(control, path).values.values()))
    assert values.size
    assert np.isfinite(values).all()
    return values


def profile(path):
    found = read_profile([read(placement, path)])
    assert (found.mixes.sum(axis=1) > 0).all()
    assert np.isnan(found.rates[found.mixes == 0]).all()
    assert np.nanmin(found.rates) >= 0
    return np.column_stack([found.mixes, found.rates])


SAMPLES = {
    experiment: ("uplift", 150),
    customers: ("uplift", 12),
    trace: ("balancing", 8),
    prices: ("trading", 8),
    observations: ("control", 3),
    profile: ("placement", 30),
}
FORMATS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", encoding="utf-16"),
    "gz": lambda frame, path: path.write_bytes(gzip.compress(frame.to_csv().encode(), mtime=0)),
    "parquet": lambda frame, path: frame.to_parquet(path, compression=None),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


def save_sample(reader, suffix, folder):
    problem, rows = SAMPLES[reader]
    frame = pd.read_csv(TESTDATA / problem / f"{reader.__name__}.csv", nrows=rows)
    FORMATS[suffix](frame, path := folder / f"table.{suffix}")
    return path


def check(reader, path, content):
    """What was read, or None after a refusal."""
    path.write_bytes(content)
    try:
        return reader(path)
    except UserError as error:
        message = str(error)
    assert message.startswith(f"{path}: ")
    assert len(message.splitlines()) == 1
    return None


@pytest.mark.parametrize("suffix", ["csv", "tsv", "gz", "parquet"])
@pytest.mark.parametrize("reader", SAMPLES, ids=lambda reader: reader.__name__)
def test_a_damaged_file(tmp_path, reader, suffix):
    clean = reader(path := save_sample(reader, suffix, tmp_path))

    @given(damaged(path))
    @settings(max_examples=40 if suffix == "csv" else 10)
    def run(content):
        values = check(reader, path.with_stem("damaged"), content)
        # Past its checksum get only the whole file, and several copies of it.
        if suffix == "gz" and values is not None and len(values) <= len(clean):
            np.testing.assert_allclose(values, clean)

    run()


def test_a_damaged_workbook(tmp_path):
    """Its parts are damaged too, since a checksum catches most damage to the archive."""
    with zipfile.ZipFile(path := save_sample(prices, "xlsx", tmp_path)) as book:
        book.extractall(parts := tmp_path / "parts")
        names = [name for name in book.namelist() if not name.startswith(("docProps", "xl/theme"))]

    @st.composite
    def repacked(draw):
        chosen = draw(st.sampled_from(names))
        with zipfile.ZipFile(content := io.BytesIO(), "w") as book:
            for name in names:
                part = parts / name
                book.writestr(name, draw(damaged(part)) if name == chosen else part.read_bytes())
        return content.getvalue()

    @given(damaged(path) | repacked())
    @settings(max_examples=60)
    def run(content):
        check(prices, path.with_stem("damaged"), content)

    run()
