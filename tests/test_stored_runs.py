"""Runs that format version 1 wrote still answer as they did, resume and export.

Never regenerate them. Each was stopped just before its end, with its export removed.
"""

import json
import shutil

import pytest

import zoo

from helpers import APP, ROOT

RUNS, UPLIFT = ROOT / "testdata" / "runs", ROOT / "testdata" / "uplift"
FLAGS = {
    "offloading": {"rules": "published"},
    "uplift": {
        "input": UPLIFT / "experiment.csv",
        "treatment": "offer",
        "control": "none",
        "outcome": "bought",
        "cost": ["coupon=0.1", "call=0.2"],
        "budget_per_row": 0.05,
    },
}


def answer(model):
    if model.problem.name == "offloading":
        rates = range(2, 20)
        return [model.solve(APP, method="policy", uplink_mbps=rate)["latency"] for rate in rates]
    rows = model.solve(UPLIFT / "customers.csv")
    return [*rows["gain_call"].to_pylist(), *(len(arm) for arm in rows["arm"].to_pylist())]


@pytest.mark.parametrize("name", FLAGS)
def test_a_stored_run(name, tmp_path):
    run = shutil.copytree(RUNS / name, tmp_path / name)
    expected = pytest.approx(json.loads((RUNS / f"{name}.json").read_text()), abs=1e-4)
    assert answer(zoo.load(run)) == expected
    resumed = zoo.train(RUNS / f"{name}.gin", run_dir=run, **FLAGS[name])
    assert answer(resumed) == expected
    assert (run / "export" / "1" / "saved_model.pb").exists()
