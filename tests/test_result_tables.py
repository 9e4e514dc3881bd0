"""Each benchmark can fill its table of results in the manual, in the format that the table has."""

import re
import shutil
import types

import numpy as np
import pandas as pd
import pytest

from benchmarks import tables
from benchmarks.balancing import estimates
from benchmarks.control import results as control
from benchmarks.inference import dynamo, proxy
from benchmarks.inference import results as inference
from benchmarks.offloading import dataflow, halves_table
from benchmarks.offloading import results as offloading
from benchmarks.packing import results as packing
from benchmarks.pathfinding import lifelong
from benchmarks.pathfinding import results as pathfinding
from benchmarks.placement import profiles
from benchmarks.routing import distance
from benchmarks.routing import results as routing
from benchmarks.trading import results as trading
from benchmarks.uplift import launch, variety

ESTIMATE = {"mean": -1.2345, "margin": 0.5678}
STALE = "stale"
PAGE = """\
| Method | Holds |
|---|---|
| `rule` | Text |

| Method | Gap | Time |
|---|---|---|
| `rule` | 1 | |
| **`policy`**, trained | **2** | 3 |
| **Later** | | |
| `rule` | 4 | 5 |
"""


@pytest.fixture(autouse=True)
def docs(tmp_path, monkeypatch):
    for page in tables.DOCS.glob("*.md"):
        shutil.copy(page, tmp_path)
    (tmp_path / "page.md").write_text(PAGE)
    monkeypatch.setattr(tables, "DOCS", tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("row", "cells", "old", "new"),
    [
        ("`rule`", {"Gap": "9"}, "| 1 | |", "| 9 | |"),
        ("`policy`, trained", {"Gap": "9", "Time": "8"}, "| **2** | 3 |", "| **9** | 8 |"),
        ("`policy`, trained", {"Gap": "9", "Time": "**8**"}, "| **2** | 3 |", "| 9 | **8** |"),
        ("Later: `rule`", {"Time": "9"}, "| 4 | 5 |", "| 4 | 9 |"),
    ],
)
def test_only_the_named_cells_change(docs, row, cells, old, new):
    tables.write_row("page", row, cells)
    assert (docs / "page.md").read_text() == PAGE.replace(old, new)


@pytest.mark.parametrize(
    ("row", "column", "count"), [("rule", "Gap", 0), ("`rule`", "Gaps", 0), ("`rule`", "Method", 2)]
)
def test_a_missing_or_ambiguous_cell_is_refused(docs, row, column, count):
    with pytest.raises(LookupError, match=f"has {count} rows"):
        tables.write_row("page", row, {column: "9"})
    assert (docs / "page.md").read_text() == PAGE


def fill_balancing():
    for name in (*estimates.SETTINGS, "azure", "surges", "bursts"):
        estimates.write_table(name, dict.fromkeys((*estimates.NOISES, None), ESTIMATE))


def fill_control():
    for env in control.runs.TOTAL_STEPS:
        control.write_table(env, [1.2, 2.2, 6.2], 1.23)


def fill_inference():
    for name, loads in inference.LOADS.items():
        for replicas in (*inference.FLEETS, "8 mixed"):
            for load in loads:
                inference.write_table(name, replicas, load, inference.Changes(ESTIMATE, 4.4, 1.23))
                dynamo.write_table(name, replicas, load, 2.34)


def fill_lifelong():
    cases = pd.MultiIndex.from_product([lifelong.BEST_2023, lifelong.DRAWS])
    shares = {"policy": 0.3, "pibt": 0.1, "guided": 0.2, "untrained": 0.2, "late": 0.4}
    lifelong.write_table(pd.DataFrame(shares | {"ms": 1.23, "wait": 70}, cases))


def fill_offloading():
    for label in dataflow.METHODS.split(","):
        dataflow.write_table(label, 0.567, 1.2)


def fill_offloading_models():
    for model in halves_table.MODELS:
        for suffix in halves_table.FORMATS:
            halves_table.write_table(model, suffix, halves_table.Measured(0.002, 0.001, 3.2, 4e-7))


def fill_offloading_papers():
    case = types.SimpleNamespace(row={"set": "n20", "mbps": "7"}, column=lambda *_: "100")
    latencies = {"strict": np.array([101.0]), "published": np.array([102.0])}
    for name in offloading.ROWS:
        offloading.write_table(name, [case], latencies)


def fill_packing():
    scores = pd.DataFrame([range(8), range(1, 9)], columns=list(packing.COLUMNS))
    packing.write_table(dict.fromkeys(packing.trace.LISTS, scores))


def fill_pathfinding():
    for name in (*pathfinding.METHODS, "imitation", "reference"):
        pathfinding.write_table(name, np.array([1.1, np.nan, 1.1]))


def fill_placement():
    policy = {"method": "policy", "against_best_rule": ESTIMATE, "gap_percent": {"mean": 1.234}}
    report = {"best_rule": "greedy", "cross_validated_error": 0.0123, "rows": [policy]}
    for name in profiles.ROWS:
        profiles.write_table(name, report)


def fill_proxy():
    latency = {name: np.array([9.0]) for name in proxy.ROUTERS}
    latency["sglang, threshold 16"] = np.array([4.0])
    proxy.write_table(latency, {name: seconds / 2 for name, seconds in latency.items()})


def fill_routing():
    for name in routing.METHODS:
        for set_name in routing.SETS:
            routing.write_table(name, set_name, 0.0058 if set_name == "mTSPLib" else 12.34)
    for name in distance.METHODS:
        distance.write_table(name, "files", 0.257)


def fill_trading():
    keys = "final_worth", "sharpe", "drawdown_percent", "trades"
    runs = [dict.fromkeys(keys, value) for value in (2, 1, 3)]
    trading.write_table(dict.fromkeys(trading.RULES, runs[0]), runs)


def fill_uplift():
    variety.write_table(
        pd.DataFrame(0.123, [*variety.KINDS, "mean share"], ["zoo", *variety.PEERS])
    )


def fill_uplift_launch():
    gains = dict(zip(launch.KINDS, (1, 2, 3, 4), strict=True))
    launch.write_table(pd.DataFrame(gains, [*launch.ROWS, "loss recovered"]))


# For each page: what fills its table, part of a row afterwards, and how many figures it quotes.
TABLES = {
    "balancing": (fill_balancing, "Azure" + " | -1.2 ± 0.6%" * 4, 0),
    "control": (fill_control, "LunarLander-v3 | 200,000 | 3 | 1, 2, 6 | 1.2", 7),
    "inference": (fill_inference, "32, busy | -1.2 ± 0.6% | +4% | +1.2% | 2.3%", 0),
    "lifelong": (fill_lifelong, "400 | 10.0 | 20.0 | 30.0 | 40.0 | 1.2 | 70", 0),
    "offloading": (fill_offloading, "`export`, untrained | 0.57% | 1,200", 0),
    "offloading-models": (fill_offloading_models, "ONNX | 2.0 ms | 1.0 ms | 3 s | 4e-7", 0),
    "offloading-papers": (fill_offloading_papers, "`heft` | 1.00 | 2.00 | 102.00", 1),
    "packing": (fill_packing, "6.50 | **7.50** | -7.00 ± 0.00", 0),
    "pathfinding": (fill_pathfinding, "`pibt` | 2 | 10.0 ± 0.0%", 0),
    "placement": (fill_placement, "30 apps | 0.012 | -1.234 ± 0.568 | 1.23%", 0),
    "proxy": (fill_proxy, "thresholds | 4.00 s | 4.0 s | 2.00 s", 0),
    "routing": (fill_routing, "`farthest` | 0.006% | 12.3% | 0.26%", 0),
    "trading": (fill_trading, "`policy` | 1.00 to 3.00 | 1.00 to 3.00 | 1 to 3% | 1 to 3", 0),
    "uplift": (fill_uplift, "IHDP" + " | 12" * 6, 0),
    "uplift-launch": (fill_uplift_launch, "SquareCB | 1.0 | 2.0 | 3.0 | 4.0 | 2.5", 0),
}


def made_stale(page):
    """Replaces every figure in the page's last table, which is that of its results."""
    lines = page.split("\n")
    rule = max(number for number, line in enumerate(lines) if line.startswith("|---"))
    for number, line in enumerate(lines[rule + 1 :], rule + 1):
        if line.startswith("|"):
            _, label, cells = line.split("|", 2)
            lines[number] = f"|{label}|" + re.sub(r"[^|]*\d[^|]*", f" {STALE} ", cells)
    return "\n".join(lines)


@pytest.mark.parametrize("name", TABLES)
def test_benchmarks_write_every_figure_that_is_not_quoted(docs, name):
    fill, expected, quoted = TABLES[name]
    path = docs / f"{name}.md"
    stale = made_stale(path.read_text(encoding="utf-8"))
    path.write_text(stale, encoding="utf-8")
    fill()
    written = path.read_text(encoding="utf-8")
    assert f"{expected} |" in written
    assert written.count(f"| {STALE} ") == quoted
    assert made_stale(written) == stale, "Labels, empty cells and prose must stay as they are."
