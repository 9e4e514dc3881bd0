import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

import zoo
from zoo.core import rollout
from zoo.problems.trading import PROBLEM, generate_prices, solution, solvers
from zoo.problems.trading.instances import Options
from zoo.problems.trading.learning.network import TradingPolicy
from zoo.problems.trading.learning.simulator import FEATURE_SIZE, Days, TradingSimulator

PLANTED = generate_prices(years=6, pattern=0.4, seed=1)
WEEK = {"date": [f"2024-01-0{day}" for day in range(1, 7)], "close": [1, 1, 2, 1, 1.5, 3]}


def train(table, folder):
    model = zoo.train(
        "trading/quick", gin_param="Stage.jit_compile=False", input=table, run_dir=folder
    )
    return model, json.loads((folder / "evaluation.json").read_text())["rows"][0]


def read(folder, text, **options):
    (folder / "prices.csv").write_bytes(text.encode())
    return PROBLEM.read(folder / "prices.csv", Options(**options))


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return train(PLANTED, tmp_path_factory.mktemp("trading"))


def test_a_worked_account_and_the_simulator():
    prices, decisions = PROBLEM.parse(WEEK, Options(cost=0.01)), np.array([1, 1, 0, 1, 0, 0])
    assert solution.positions(prices, decisions).tolist() == [0, 0, 1, 1, 0, 1]
    growth = solution.daily_growth(prices, decisions)
    assert growth == pytest.approx([1.98, 0.5, 0.99, 1.98])
    summary = solution.summarize(prices, decisions)
    assert (summary["trades"], summary["drawdown_percent"]) == (3, pytest.approx(50.5))

    changes = prices.changes[None, 2:].astype("f4")
    days = Days(np.zeros((1, 4, FEATURE_SIZE), "f4"), changes, np.array([0]))
    keys, actions = np.zeros((1, 1), np.uint64), decisions[None, None, :4].astype(np.int32)
    played = rollout.follow(TradingPolicy([0]), TradingSimulator(0.01), days, keys, actions)
    np.testing.assert_allclose(played.reward[0, 0], 100 * np.log(growth), rtol=1e-5)


@pytest.mark.slow
def test_a_planted_pattern_is_learned(planted):
    model, _ = planted
    fresh = generate_prices(years=6, pattern=0.4, seed=2, first_year=2010)
    rows = {row["method"]: row for row in zoo.evaluate(model, input=fresh)["rows"]}
    assert rows["policy"]["score"]["mean"] > rows["policy"]["score"]["margin"]
    assert rows["policy"]["against_best_rule"]["verdict"] == "better"


@pytest.mark.slow
def test_a_random_walk_yields_no_gain(tmp_path):
    _, policy = train(generate_prices(years=8, pattern=0, seed=3), tmp_path)
    assert policy["score"]["mean"] < policy["score"]["margin"]
    assert policy["against_best_rule"]["verdict"] != "better"


@pytest.mark.slow
def test_later_prices_change_no_earlier_decision_even_through_training(planted, tmp_path):
    day = int(np.searchsorted(PLANTED["date"], "2004-12-29"))
    later = np.random.default_rng(0).normal(0, 0.03, len(PLANTED["close"]))
    later[: day + 1] = 0
    changed = PLANTED | {"close": PLANTED["close"] * np.exp(later.cumsum())}
    before = planted[0].solve(PLANTED)["decision"].to_numpy()
    after = train(changed, tmp_path)[0].solve(changed)["decision"].to_numpy()
    np.testing.assert_array_equal(before[: day + 1], after[: day + 1])
    assert 0 < before[: day + 1].mean() < 1
    assert (before != after).any()


@pytest.mark.slow
def test_rows_keep_their_order_and_the_export_trades_as_the_last_network(planted, tmp_path):
    model, frame = planted[0], pd.DataFrame(generate_prices(years=2, seed=4, first_year=2010))
    frame.loc[5, "close"] = np.nan
    answer = model.solve(frame, plot=tmp_path / "equity.png")
    assert np.isnan(answer["position"][5])
    assert answer["position"][8:].tolist() == answer["decision"][6:-2].tolist()
    assert model.solve(frame[::-1], method="export").sort_index().equals(answer)
    indexed = frame.set_index(pd.to_datetime(frame["date"]).rename("Date"))[["close"]]
    assert model.solve(indexed).reset_index(drop=True).equals(answer.drop(columns="date"))
    with pytest.raises(zoo.UserError, match="needs prices to be judged on"):
        zoo.evaluate(model)


def test_prices_as_another_locale_saves_them(tmp_path):
    text = "\ufeffKurse\r\n\r\nDATE;Open;CLOSE\r\n15.01.2024;1;1.100,5\r\n"
    text += "12.01.2024;1;1.000\r\n2.1.2024;1;999,25\r\n"
    prices = read(tmp_path, text)
    assert (np.diff(prices.days).tolist(), prices.closes.tolist()) == (
        [10, 3],
        [999.25, 1000, 1100.5],
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("01/02/2024,1\n02/02/2024,1\n03/02/2024,1", "day first or month first"),
        ("2024-01-02,1\n2024-01-03,1\n2024-01-02,2", "data row 3, .* also the date of data row 1"),
        ("2024-01-02,1\n2024-01-03,0\n2024-01-04,2", "data row 2, .* is not above 0"),
        ("2024-01-02,1\nsoon,1\n2024-01-04,2", "'soon' is not a date"),
        ("2024-01-02,1\n2024-01-03,high\n2024-01-04,2", "'high' is not a number"),
        ("2024-01-02,1", "at least 3 closes"),
    ],
)
def test_faulty_prices(tmp_path, rows, message):
    with pytest.raises(zoo.UserError, match=message):
        read(tmp_path, f"date,close\n{rows}\n")


def test_compact_dates_and_a_hint_at_adjusted_closes(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("zoo.problems.trading.readers.warn_once", warnings.append)
    prices = read(tmp_path, "Date,Close,Adj Close\n20240131,5,4\n20240201,5,4\n20240205,5,4\n")
    assert np.diff(prices.days).tolist() == [1, 4]
    assert '--close="Adj Close"' in warnings[0]


def test_too_short_a_history(tmp_path):
    with pytest.raises(zoo.UserError, match="too few"):
        train(generate_prices(years=2), tmp_path)


def test_the_reference_table(public_data):
    prices = PROBLEM.read(public_data / "trading" / "sp500.csv", Options())
    prices = prices.from_day(np.datetime64("2004-01-01").astype(int))
    cases = {name: (prices, rule(prices)) for name, rule in solvers.RULES.items()}
    cases["misleading"] = dataclasses.replace(prices, cost=0), np.roll(cases["reversal"][1], -1)
    expected = {
        "buy_and_hold": [2.2523, 0.387, 56.8, 1],
        "moving_average": [1.8135, 0.422, 24.3, 114],
        "reversal": [0.2810, -0.556, 73.8, 1992],
        "misleading": [4.2647, 0.770, 22.6, 1993],
    }
    for name, figures in expected.items():
        found = solution.summarize(*cases[name]).values()
        assert list(map(round, found, (4, 3, 1, 0))) == figures


@pytest.mark.parametrize(
    ("head", "dates"),
    [
        ("Price,Close\nTicker,ABC\nDate,", ["2024-03-01", "2024-03-04", "2024-03-05"]),
        ("date,close", ["45352", "45355", "45356"]),
        ("date,close", ["1709303400", "1709562600", "1709649000"]),
        ("date,close", ["1709303400000", "1709562600000", "1709649000000"]),
        ("date,close", ["1. Mär 2024", "4 mars 2024", "5-mrt-24"]),
        ("date,close", [f"[0{day}/Mar/2024:13:55:36 +0000]" for day in (1, 4, 5)]),
    ],
)
def test_dates_as_other_programs_write_them(tmp_path, head, dates):
    (tmp_path / "a.csv").write_text("\n".join([head, *(f"{date},7" for date in dates)]), "utf-8")
    assert PROBLEM.read(tmp_path / "a.csv", Options()).days.tolist() == [19783, 19786, 19787]
    with pytest.raises(zoo.UserError, match="Name one with --close"):
        PROBLEM.read(tmp_path / "a.csv", Options(close="last"))
