"""The report's figures, and its page in a real browser."""

import html
import itertools
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import zoo
from zoo.problems.uplift.judge import verdict
from zoo.problems.uplift.judge.page import render_page

pytestmark = pytest.mark.slow

OFFER = "<img src=x onerror=document.title='ran'>"
MEASURE = """<script>addEventListener("load", () => {
  const top = (id) => document.getElementById(id).getBoundingClientRect().top;
  const diagnostics = [...document.querySelectorAll("h2")].pop();
  document.body.dataset.found = JSON.stringify({
    title: document.title,
    tops: ["experiment", "recommendation", "choices", "guardrails", "rule", "drivers"].map(top),
    last: diagnostics.innerText,
    first_table: document.querySelector("table").innerText,
    images: [...document.images].map((image) => image.naturalWidth),
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
  });
})</script>"""


def report_of(model):
    return json.loads(Path(model.name, "evaluation.json").read_text())


@pytest.fixture(scope="module")
def table():
    """The offer doubles a rate of 5%, by working only on members under 40, whom it also annoys."""
    rng, rows = np.random.default_rng(0), 20_000
    age, member = rng.integers(18, 62, rows), rng.random(rows) < 0.5
    treated, responds = rng.random(rows) < 0.5, (age < 40) & member
    return pd.DataFrame(
        {
            "age": age,
            "member": np.where(member, "Yes", "No"),
            "visits": rng.poisson(5, rows),
            "treatment": np.where(treated, OFFER, "nothing"),
            "outcome": rng.random(rows) < 0.05 + 0.2 * treated * responds,
            "unsubscribed": np.where(rng.random(rows) < 0.02 + 0.2 * treated, "yes", "no"),
        }
    )


@pytest.fixture(scope="module")
def model(table, tmp_path_factory):
    flags = {"control": "nothing", "cost": {OFFER: 0.05}, "guardrail": "unsubscribed"}
    return zoo.train(
        "uplift/quick", input=table, run_dir=tmp_path_factory.mktemp("report"), **flags
    )


def test_it_opens_with_the_plain_result_on_all_rows(model, table):
    report, rates = report_of(model), table.groupby("treatment")["outcome"].agg(["mean", "sem"])
    control, offer = report["experiment"]["arms"]
    assert (control["rows"] + offer["rows"], control["lift"]) == (len(table), None)
    assert offer["outcome"]["mean"] == pytest.approx(rates["mean"][OFFER])
    assert offer["lift"]["mean"] == pytest.approx(rates["mean"][OFFER] - rates["mean"]["nothing"])
    assert offer["lift"]["margin"] == pytest.approx(1.96 * np.hypot(*rates["sem"]), rel=0.01)
    assert abs(offer["relative_lift"]["mean"] - 1) < offer["relative_lift"]["margin"] < 0.3
    assert report["notes"][0].startswith("On all 20,000 customers")
    assert report["recommendation"].startswith("Target with the model")


def test_it_explains_the_planted_effect(model):
    report = report_of(model)
    assert set(list(report["drivers"])[:2]) == {"age", "member"}
    (leaf,) = (leaf for leaf in report["rule"]["leaves"] if leaf["arm"] == OFFER)
    age, member = sorted(leaf["conditions"])
    assert int(age.removeprefix("age is below ")) == pytest.approx(40, abs=2)
    assert member in ("member is Yes", "member is not No")
    assert report["rule"]["score"]["mean"] == pytest.approx(0.25 * 0.15, abs=0.012)
    tenths = [tenth["measured"]["mean"] for tenth in report["deciles"][OFFER]]
    assert (np.mean(tenths[:2]), np.mean(tenths[3:])) == pytest.approx((0.2, 0), abs=0.05)
    by_membership = {row["segment"]: row["gains"][OFFER] for row in report["segments"]["member"]}
    assert by_membership["Yes"]["mean"] == pytest.approx(0.1, abs=by_membership["Yes"]["margin"])


def test_the_page_states_its_basis_and_follows_a_negative_value(model, table, tmp_path):
    table[:3000].assign(visits=table["visits"] + 5).to_csv(
        path := tmp_path / "May.csv", index=False
    )
    report = zoo.evaluate(model, input=path, outcome_value=-30)
    predicted = [tenth["predicted"] for tenth in report["deciles"][OFFER]]
    assert predicted == sorted(predicted)
    text = " ".join(html.unescape(re.sub("<[^>]*>", " ", render_page(report))).split())
    assert re.search(r"\d{4}-\d\d-\d\d from May.csv.* lower is better.* worth -30", text)
    assert "'visits' has drifted since training: its typical value was" in text
    assert not re.search(r"\b(arm|row)s?\b", text)


def test_the_page_gives_the_total_in_money(model):
    gain = 20_000 * report_of(model)["rows"][0]["score"]["mean"]
    assert f"would gain <strong>{gain:.0f} ± " in Path(model.name, "report.html").read_text()


def test_a_guardrail_is_reported_and_is_never_a_feature(model, table):
    report = report_of(model)
    found, treated = report["guardrails"]["unsubscribed"], report["rows"][0]["details"]["treated"]
    assert found["policy"]["mean"] == pytest.approx(0.2 * treated, abs=found["policy"]["margin"])
    assert report["verdict"][0].startswith("The policy raises the guardrail 'unsubscribed': +")
    with pytest.raises(zoo.UserError, match="If an empty cell means no, write no"):
        zoo.evaluate(model, input=table.replace({"unsubscribed": {"no": ""}}))
    assert [column.name for column in model.network.columns] == ["age", "member", "visits"]
    with pytest.raises(zoo.UserError, match="'Visits' is both a guardrail and a feature"):
        zoo.evaluate(model, input=table, guardrail="Visits")


def test_a_guardrail_among_the_named_features_is_refused(table, tmp_path):
    flags = {"control": "nothing", "features": "age,visits", "guardrail": "visits"}
    with pytest.raises(zoo.UserError, match="'visits' is both a guardrail and a feature"):
        zoo.train("uplift/quick", input=table, run_dir=tmp_path, **flags)


def test_named_segments_are_measured_on_all_rows(model, table):
    (ages,) = zoo.evaluate(model, input=table, segment="AGE")["segments"].values()
    assert [row["segment"] for row in ages[::3]] == ["below 28", "50 or more"]
    assert sum(row["rows"] for row in ages) == len(table)


def test_advice_not_to_target_says_how_solve_differs(model):
    report = report_of(model) | {"targeting_wins": False, "targets": False}
    shares = {OFFER: 0.3}, {OFFER: 1.0}
    advice, caution, _ = verdict.recommendation(report, *shares, tested=True)
    assert advice.startswith(f"Give '{OFFER}' to everyone")
    assert "--method=best_arm" in caution
    assert "to 30% of the customers" in caution
    assert len(verdict.recommendation(report, shares[1], shares[1], tested=True)) == 2


def test_extrapolating_beyond_the_overlap_gets_a_sentence_instead_of_intervals(tmp_path, no_export):
    rng, rows = np.random.default_rng(0), 4000
    x = rng.normal(size=(2, rows))
    treated = (rng.random(rows) < 0.5) & (x[0] < 0.5)
    outcome = x[0] + treated * x[1] + rng.normal(size=rows)
    table = {"a": x[0], "b": x[1], "treatment": 1 * treated, "outcome": outcome}
    flags = {"input": table, "estimate_propensity": True, "extrapolate": True}
    model = zoo.train("uplift/quick", run_dir=tmp_path, control=0, **flags)
    report = report_of(model)
    with pytest.raises(zoo.UserError, match="too little for these rows to compare two models"):
        zoo.evaluate([model, model], **flags)
    assert report["uncovered"] == {"1": pytest.approx(0.31, abs=0.06)}
    assert not report["targeting_wins"]
    page = (tmp_path / "report.html").read_text()
    assert "overlap too little for an honest interval" in page
    assert "±" not in page + "".join(report["notes"])


@pytest.mark.parametrize("scale", [1, 1e-4, 1e6])
def test_no_tick_labels_overlap(model, figures, scale):
    def scaled(pairs):
        amounts = "mean", "margin", "spend", "predicted"
        return {k: v * scale if k in amounts and isinstance(v, float) else v for k, v in pairs}

    render_page(json.loads(json.dumps(report_of(model)), object_pairs_hook=scaled))
    assert len(figures) == 4
    for axes in (axes for figure in figures for axes in figure.axes):
        low, high = axes.get_xlim()
        labels = [x for x in axes.get_xticklabels() if low <= x.get_position()[0] <= high]
        boxes = [label.get_window_extent() for label in labels]
        assert len(boxes) > 1
        assert not any(first.overlaps(second) for first, second in itertools.pairwise(boxes))


@pytest.mark.parametrize("width", [500, 1200])
def test_the_page_in_a_browser(model, tmp_path, width):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium or Google Chrome")
    page = tmp_path / "report.html"
    page.write_text(Path(model.name, "report.html").read_text() + MEASURE)
    offline = "background-networking", "component-update", "sync", "quic", "gpu"
    command = [
        *(browser, "--headless", "--no-first-run", *(f"--disable-{name}" for name in offline)),
        *["--no-sandbox"] * (os.geteuid() == 0),
        *(f"--user-data-dir={tmp_path / 'profile'}", f"--window-size={width},900"),
        *("--dump-dom", page.as_uri()),
    ]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    found = json.loads(html.unescape(re.search('data-found="([^"]*)"', shown)[1]))
    assert (found["title"], found["last"], found["overflow"]) == ("Uplift report", "Diagnostics", 0)
    assert found["tops"] == sorted(found["tops"])
    assert found["tops"][1] < 600, "The recommendation should be on the first screen."
    assert OFFER in found["first_table"]
    assert found["images"] == [1080] * 4
