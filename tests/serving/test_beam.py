"""The example that scores a table in Apache Beam, run where there is no `zoo`."""

import json
import subprocess

import pytest
from pyarrow import csv, parquet

import zoo

from helpers import ROOT


@pytest.mark.slow
def test_beam_gives_the_answers_of_solve(bare_python, tmp_path):
    run, customers = ROOT / "testdata/runs/uplift", ROOT / "testdata/uplift/customers.csv"
    table = csv.read_csv(customers).rename_columns({"past spend": "past_spend"})
    for part in (0, 1):
        parquet.write_table(table[part::2], tmp_path / f"{part}.parquet")
    flags = {
        "export": zoo.export(run, tmp_path / "shop"),
        "input": tmp_path / "*.parquet",
        "output": tmp_path / "scored",
        "runner": "FnApiRunner",  # Beam's default local runner is downloaded on first use.
    }
    script = ROOT / "examples" / "score_with_beam.py"
    command = [bare_python, "-I", script, *(f"--{key}={value}" for key, value in flags.items())]
    subprocess.run(command, check=True, timeout=600)
    lines = [line for path in tmp_path.glob("scored*") for line in path.read_text().splitlines()]
    scored = sorted(map(json.loads, lines), key=lambda row: row["customer_id"])
    expected = zoo.load(run).solve(customers, method="export").to_pylist()
    assert [row["arm"] for row in scored] == [row["arm"] for row in expected]
    gains = [row["gain_call"] for row in expected]
    assert [row["gain_call"] for row in scored] == pytest.approx(gains, abs=1e-5)
