"""Runs that each format version wrote still answer as they did, resume and export.

Never regenerate them. Those in `unfinished_N` were stopped by format N after 3 of a stage's 6
steps. The others were stopped just before their end, with their exports removed.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest

import zoo
from zoo.problems.uplift.readers.columns import Encoded
from zoo.training import experiment
from zoo.training.run_directory import _agrees

from helpers import APP, ROOT

DATA = ROOT / "testdata"
RUNS, UPLIFT = DATA / "runs", DATA / "uplift"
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
    "placement": {"input": DATA / "placement" / "profile.csv"},
    "balancing": {"setting": "two_uniform"},
    "control": {"env": "Pendulum-v1"},
    "trading": {"input": DATA / "trading" / "prices.csv"},
    "routing": {"vehicles": 3},
    "pathfinding": {},
}


def answer(model):
    if model.problem.name == "offloading":
        rates = range(2, 20)
        return [model.solve(APP, method="policy", uplink_mbps=rate)["latency"] for rate in rates]
    if model.problem.name == "placement":
        placed = model.solve(DATA / "placement" / "shop.json", method="policy")
        return list(placed["app_throughput"].values())
    if model.problem.name == "packing":
        placed = model.solve(DATA / "packing" / "pods.csv", nodes=DATA / "packing" / "nodes.csv")
        return [
            len(node) + sum(gpus)
            for node, gpus in zip(placed["nodes"][:40], placed["gpus"], strict=False)
        ]
    if model.problem.name == "balancing":
        return model.solve({"arrival": range(40), "size": [1, 9, 4, 6] * 10})["servers"]
    if model.problem.name == "routing":
        file = "inspections.json" if model.record.network == "zoo>RoutingPolicy" else "field.tsp"
        return model.solve(DATA / "routing" / file, method="policy")["times"]
    if model.record.arguments.get("lifelong_width"):
        run = model.solve(DATA / "pathfinding" / "shift.json", method="policy", max_steps=30)
        return [number for path in run["paths"] for number in path[-1]]
    if model.problem.name == "pathfinding":
        plan = model.solve(DATA / "pathfinding" / "store.scen", method="policy", max_steps=8)
        return [number for path in plan["paths"] for number in path[-1]]
    if model.problem.name == "control" and "Warehouse" in model.options({}).env:
        orders = model.solve(DATA / "control" / "stock.csv")["actions"]
        return [amount for order in orders for amount in order]
    if model.problem.name == "control":
        return [action for (action,) in model.solve([[1, 0, 2], [0, -1, -3]])["actions"]]
    if model.problem.name == "trading":
        return model.solve(FLAGS["trading"]["input"])["position"].to_pylist()[-60:]
    rows = model.solve(UPLIFT / "customers.csv")
    arms = rows["arm"].to_pylist()
    if Path(model.name).name == "uplift_stacked":
        # Its own arms exceed its budget on this table, so `solve` now withdraws some of them.
        encoded = Encoded(**model.network_inputs(UPLIFT / "customers.csv"))
        arms = [model.network.arms[arm] for arm in model.network.decide(encoded).arm]
    return [*rows["gain_call"].to_pylist(), *map(len, arms)]


@pytest.mark.slow
@pytest.mark.parametrize("name", FLAGS)
def test_a_stored_run(name, tmp_path, request):
    if name in ("offloading", "placement", "routing", "pathfinding"):
        request.getfixturevalue("no_export")
    run = shutil.copytree(RUNS / name, tmp_path / name)
    expected = pytest.approx(json.loads((RUNS / f"{name}.json").read_text()), abs=1e-4)
    assert answer(zoo.load(run)) == expected
    resumed = zoo.train(RUNS / f"{name}.gin", run_dir=run, **FLAGS[name])
    assert answer(resumed) == expected
    assert (run / "evaluation.json").exists()
    assert (run / "export" / "1" / "saved_model.pb").exists() != (
        "no_export" in request.fixturenames
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "control",
        *(f"format_2/{record.stem}" for record in sorted(RUNS.glob("format_2/*.json"))),
    ],
)
def test_a_stored_run_resumes_from_its_directory_alone(name, tmp_path, no_export):
    run = shutil.copytree(RUNS / name, tmp_path / "runs" / name)
    for problem in ("trading", "uplift"):
        (tmp_path / problem).symlink_to(DATA / problem)
    expected = pytest.approx(json.loads((RUNS / f"{name}.json").read_text()), abs=1e-4)
    assert answer(zoo.load(run)) == expected
    assert answer(zoo.train(run_dir=run)) == expected
    assert (run / "evaluation.json").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [f"{x.parent.name}/{x.stem}" for x in sorted(RUNS.glob("unfinished_*/*.json"))]
)
def test_an_unfinished_run_takes_the_steps_that_its_release_would_have(name, tmp_path, monkeypatch):
    monkeypatch.setattr(experiment, "_report_and_export", lambda *_: None)
    run = shutil.copytree(RUNS / name, tmp_path / "runs" / name)
    for problem in ("placement", "trading", "uplift"):
        (tmp_path / problem).symlink_to(DATA / problem)
    expected = json.loads((RUNS / f"{name}.json").read_text())
    assert answer(zoo.load(run)) == pytest.approx(expected["answer"], abs=1e-4)
    # Format 1 did not record where its input is.
    source = FLAGS[run.name].get("input", ()) if "_1/" in name else ()
    zoo.train(run_dir=run, input=source)
    with (run / "metrics.csv").open() as file:
        last = next(row for row in csv.DictReader(file) if row["step"] == "6")
    metrics = {key: float(last[key]) for key in expected["step_6"]}
    if run.name == "offloading":
        # Its expert is today's search, which may pick another of several equally good plans.
        assert metrics["validation"] == pytest.approx(expected["step_6"]["validation"], rel=1e-3)
    assert metrics == pytest.approx(
        expected["step_6"], rel=0.05 if run.name == "offloading" else 1e-3
    )


def test_a_run_whose_table_is_now_read_differently_keeps_its_model(tmp_path):
    run = shutil.copytree(RUNS / "uplift", tmp_path / "uplift")
    record = run / "model" / "model.json"
    record.write_text(record.read_text().replace('"north"', '"na"'))
    before = record.read_text(), answer(zoo.load(run))
    with pytest.raises(zoo.UserError, match=r"now read differently \(columns\)"):
        zoo.train(RUNS / "uplift.gin", run_dir=run, **FLAGS["uplift"])
    assert (record.read_text(), answer(zoo.load(run))) == before


def test_a_date_order_that_a_run_did_not_record_is_no_difference():
    stored, now = ({"columns": [{"date_order": order}]} for order in (None, "ymd"))
    assert (_agrees(stored, now), _agrees(now, stored)) == (True, False)
