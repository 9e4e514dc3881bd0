"""Costs, values, budgets and limits, at train, solve and export."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import zoo
from zoo.cli.main import main
from zoo.exporting.servable import Servable

from helpers import ROOT

pytestmark = pytest.mark.slow

EXPERIMENT = ROOT / "testdata/uplift/experiment.csv"
FLAGS = {"treatment": "offer", "control": "none", "outcome": "bought"}
COSTS = {"none": 0, "call": 4, "coupon": 2}


@pytest.fixture(scope="module")
def people():
    table, rng = pd.read_csv(EXPERIMENT), np.random.default_rng(0)
    prices = rng.uniform([[0], [5]], [[12], [40]], (2, len(table))).round(2)
    return table.assign(**{"call cost": prices[0], "margin": prices[1]})


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prices") / "shop"
    money = {"cost": COSTS, "outcome_value": 20}
    return zoo.train("uplift/quick", input=EXPERIMENT, run_dir=folder, **FLAGS, **money)


def best_arms(answer, value, costs):
    net = {arm: value * answer[f"gain_{arm}"].astype(float) - cost for arm, cost in costs.items()}
    return pd.DataFrame(net).idxmax(axis=1).tolist()


def ask(export, people, **further):
    request = {
        "age": people["age"].to_numpy(),
        "past_spend": people["past spend"].to_numpy(),
        "region": people["region"].fillna("").to_numpy(object),
        "joined": people["joined"].to_numpy(object),
    }
    reply = pd.DataFrame(Servable(export).predict("serving_default", request | further))
    return reply.map(lambda cell: cell.decode() if isinstance(cell, bytes) else cell)


@pytest.mark.parametrize("method", ["best", "export", "targeted", "t_learner"])
def test_solve_takes_new_prices_and_an_arm_that_is_not_named_keeps_its_cost(shop, people, method):
    answer = shop.solve(people, method=method, cost="call=call cost", outcome_value="margin")
    costs = COSTS | {"call": people["call cost"]}
    assert answer["arm"].tolist() == best_arms(answer, people["margin"], costs)
    before = shop.solve(people, method=method)
    assert answer["gain_call"].equals(before["gain_call"])
    assert not answer["arm"].equals(before["arm"])


def test_limits_are_met_exactly(shop, people):
    def arms(**limits):
        return shop.solve(people, **limits)["arm"]

    assert arms(total_budget=501).map(COSTS).sum() == 500
    assert arms(budget_per_row=0.5).map(COSTS).sum() == 1200
    assert (arms(capacity={"call": 7}) == "call").sum() == 7
    counts = arms(top=300, capacity=["coupon=200"], total_budget=800).value_counts()
    assert (counts["coupon"], counts["call"]) == (200, 100)
    answer = shop.solve(people, top=50)
    best = np.maximum(20 * answer["gain_call"] - 4, 20 * answer["gain_coupon"] - 2)
    assert best[answer["arm"] != "none"].min() >= best[answer["arm"] == "none"].max() - 1e-5


@pytest.fixture(scope="module")
def young():
    """Customers who all gain from a coupon, unlike those in the experiment."""
    return pd.DataFrame(
        {"age": range(20, 30), "past spend": 100, "region": "South", "joined": "2021-03-01"}
    )


@pytest.mark.parametrize("method", ["best", "export", "targeted", "t_learner", "best_arm"])
def test_solve_keeps_the_budget_of_training_whoever_the_customers_are(young, method):
    model = zoo.load(ROOT / "testdata/runs/uplift")
    for rows in (1, 3, 10):
        for flags in ({}, {"budget_per_row": 0.05}):
            arms = model.solve(young[:rows], method=method, **flags)["arm"]
            assert (arms.map(COSTS) / 20).sum() <= 0.05 * rows
    assert method == "best_arm" or (arms == "coupon").sum() == 5


def test_extreme_prices_and_budgets(shop, young):
    arms = shop.solve(young, cost={"call": 1e15}, total_budget=5)["arm"]
    assert arms.value_counts().to_dict() == {"none": 8, "coupon": 2}
    assert shop.solve(young, total_budget=1e308).equals(shop.solve(young))
    with pytest.raises(zoo.UserError, match="Pass --budget_per_row=inf"):
        shop.solve(young, method="all_call", budget_per_row=3)
    assert set(shop.solve(young, method="all_coupon", budget_per_row=3)["arm"]) == {"coupon"}


def test_limits_span_the_chunks_of_a_long_file(shop, people, tmp_path):
    pd.concat([people] * 40).to_csv(path := tmp_path / "long.csv", index=False)
    flags = [f"--input={path}", f"--output={tmp_path / 'out.csv'}", "--top=1001"]
    assert main(["solve", f"--model={shop.name}", *flags]) == 0
    answer = pd.read_csv(tmp_path / "out.csv")
    assert (answer["arm"] != "none").sum() == 1001
    np.testing.assert_allclose(answer["gain_call"][-2400:], answer["gain_call"][:2400], atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--top=2401"], "has 2,400 rows"),
        (["--top=30", "--capacity=call=5", "--capacity=coupon=5"], "capacities add up to 10"),
        (["--top=30", "--total_budget=59"], "costs at least 60"),
        (["--total_budget=-1"], "total_budget must be a number of at least 0"),
        (["--total_budget=9", "--budget_per_row=1"], "not both"),
        (["--top=2000", "--budget_per_row=1"], "which --budget_per_row=inf lifts"),
        (["--capacity=call=5,coupon=5"], "Repeat the flag"),
        (["--capacity=call=5", "--capacity=Call=6"], "names 'Call' twice"),
        (["--capacity=none=5"], "'none' is the control"),
        (["--capacity=visit=5"], "there is no arm 'visit'"),
        (["--top=5", "--method=all_call"], "needs a --method that estimates gains"),
        (["--top=5", f"--input={EXPERIMENT}"], "Join the inputs into one table"),
        (["--cost=call=age"], "column 'age': '' is not a cost"),
        (["--outcome_value=region"], "data row 1, column 'region': 'North' is not a value"),
    ],
)
def test_what_cannot_be_met_is_refused(shop, refuses, flags, message):
    assert message in refuses("solve", f"--model={shop.name}", f"--input={EXPERIMENT}", *flags)


def test_limits_that_waste_money_or_treat_nobody_are_warned_of(shop, people, caplog):
    shop.solve(people, top=2400)
    shop.solve(people, total_budget=1)
    assert "expected to cost more than they gain" in caplog.text
    assert "the cheapest offer costs 2" in caplog.text
    with pytest.raises(zoo.UserError, match=r"row 1, column 'fee': '-1' is negative"):
        shop.solve(people.assign(fee=-1), cost={"call": "fee"})


def test_an_export_takes_a_new_budget_and_leaves_the_run_as_it_was(shop, people, tmp_path):
    before = shop.solve(people)
    flags = [f"--model={shop.name}", f"--export_dir={tmp_path}", "--cost=call=3"]
    assert main(["export", *flags, "--budget_per_row=0.5"]) == 0
    served = ask(tmp_path / "1", people)["arm"]
    assert 0.42 < served.map(COSTS | {"call": 3}).mean() <= 0.5
    assert zoo.load(tmp_path).solve(people)["arm"].tolist() == served.tolist()
    assert zoo.load(shop.name).solve(people).equals(before)
    assert not (tmp_path / "1/assets.extra/evaluation.json").exists()
    unlimited = zoo.load(tmp_path).solve(people, budget_per_row=np.inf)
    assert unlimited["arm"].tolist() == best_arms(before, 20, COSTS | {"call": 3})


def test_an_export_takes_price_columns_and_a_cost_on_conversion(shop, people, tmp_path):
    money = {"cost": {"call": "call cost"}, "conversion_cost": {"coupon": 9}}
    export = zoo.export(shop, tmp_path, **money)
    reply = ask(export, people, call_cost=people["call cost"].to_numpy())
    rate = (reply["control_outcome"] + reply["gain_coupon"]).clip(0, 1)
    assert rate.mean() == pytest.approx(
        people.query("offer == 'coupon'")["bought"].mean(), abs=0.03
    )
    costs = {"none": 0, "call": people["call cost"], "coupon": 2 + 9 * rate}
    assert reply["arm"].tolist() == best_arms(reply, 20, costs)
    assert reply["arm"].tolist() == shop.solve(people, **money)["arm"].tolist()
    faulty = ask(export, people[:3], call_cost=np.array([np.nan, -1, 1]))
    assert faulty["status"].tolist() == [*["call_cost must be a cost of 0 or more"] * 2, "ok"]


def test_what_an_export_cannot_honour_is_refused(shop, tmp_path, refuses):
    def refusal(model, *flags):
        return refuses("export", f"--model={model}", f"--export_dir={tmp_path}", *flags)

    assert "decides one row at a time" in refusal(shop.name, "--top=5")
    assert "--outcome does not change an export" in refusal(shop.name, "--outcome=age")
    assert "Pass --input" in refusal(shop.name, "--cost=call=fee", "--budget_per_row=1")
    assert "does not change an export of routing" in refusal("routing", "--vehicles=3")
    assert not list(tmp_path.iterdir())


def test_a_released_run_takes_a_new_budget_from_typical_customers(people, tmp_path):
    old = ROOT / "testdata/runs/uplift"
    with pytest.raises(zoo.UserError, match="Pass --input"):
        zoo.export(old, tmp_path, budget_per_row=0.02)
    with pytest.raises(zoo.UserError, match="3 rows are too few"):
        zoo.export(old, tmp_path, budget_per_row=0.02, input=people[:3])
    served = ask(zoo.export(old, tmp_path, budget_per_row=0.02, input=people), people)["arm"]
    assert 0.016 < served.map({"none": 0, "coupon": 0.1, "call": 0.2}).mean() <= 0.02


def test_training_with_prices_that_vary_by_row(people, tmp_path, capfd):
    money = {"cost": {"call": "call cost"}, "conversion_cost": {"coupon": 4}}
    money |= {"outcome_value": "margin", "budget_per_row": 1}
    model = zoo.train("uplift/quick", input=people, run_dir=tmp_path / "run", **FLAGS, **money)
    report = json.loads(Path(model.name, "evaluation.json").read_text())
    rows = {row["method"]: row for row in report["rows"]}
    assert rows["policy"]["against_best_rule"]["mean"] > 0
    assert (report["readings"]["call cost"], len(model.network.columns)) == ("a cost", 4)
    assert "Highs" not in capfd.readouterr().out
    assert rows["export"]["score"] == rows["policy"]["score"]
    assert rows["policy"]["details"]["spend"] == pytest.approx(1, abs=0.3)
    assert rows["all_coupon"]["details"]["spend"] == pytest.approx(4 * 0.305, abs=0.3)
    assert model.solve(people)["arm"].equals(model.solve(people, method="export")["arm"])

    paid = people.assign(**{"call cost": 4.0 * (people["offer"] == "call")})
    with pytest.raises(zoo.UserError, match="'call cost' is 0 in every row of the control"):
        zoo.train("uplift/quick", input=paid, run_dir=tmp_path / "paid", **FLAGS, **money)
    amounts = people.assign(bought=people["bought"] * 2.5)
    with pytest.raises(zoo.UserError, match="--conversion_cost needs an outcome of 0/1"):
        zoo.train("uplift/quick", input=amounts, run_dir=tmp_path / "sums", **FLAGS, **money)


def test_fine_tuning_does_not_drop_a_cost(shop, tmp_path):
    with pytest.raises(zoo.UserError, match=r"also pass --cost=call=4"):
        zoo.train("uplift/quick", input=EXPERIMENT, run_dir=tmp_path, init=shop, cost={"coupon": 1})


def test_categories_that_were_renamed_are_refused(shop, young):
    with pytest.raises(zoo.UserError, match=r"such as 's'.*--extrapolate"):
        shop.solve(young.assign(region="S"))
    assert set(shop.solve(young.assign(region="S"), extrapolate=True)["arm"]) == {"coupon"}


def test_evaluate_scores_every_method_at_new_prices(shop):
    plain, dear = (zoo.evaluate(shop, input=EXPERIMENT, cost={"call": c}) for c in (4, 50))
    before, after = ({row["method"]: row for row in each["rows"]} for each in (plain, dear))
    assert after["all_call"]["score"]["mean"] == pytest.approx(
        before["all_call"]["score"]["mean"] - 46
    )
    assert after["policy"]["details"]["shares"]["call"] == 0
    assert after["t_learner"]["details"]["shares"]["call"] == 0


def test_exploring_gives_each_row_the_propensity_of_its_arm(shop, people):
    answer = shop.solve(people, explore=0.2, id="customer_id")
    assert answer["planned_arm"].equals(shop.solve(people)["arm"])
    explored = answer["arm"] != answer["planned_arm"]
    assert explored.mean() == pytest.approx(0.2, abs=0.02)
    np.testing.assert_allclose(answer["propensity"], np.where(explored, 0.1, 0.8))
    for arm in COSTS:
        assert ((answer["arm"] == arm) / answer["propensity"]).mean() == pytest.approx(1, abs=0.12)
    some = people[::-3]
    again = shop.solve(some, explore=0.2, id="customer_id", seed=5)
    assert again["arm"].equals(answer["arm"][some.index])
    first, second = (shop.solve(people, explore=0.2, seed=seed)["arm"] for seed in (1, 2))
    assert not first.equals(second)


def test_limits_hold_with_exploration(shop, people):
    def arms(**limits):
        return shop.solve(people, explore=0.1, **limits)["arm"]

    limited = arms(total_budget=1500, capacity="call=150")
    assert 1496 <= limited.map(COSTS).sum() <= 1500
    assert 100 < (limited == "call").sum() <= 150
    assert (arms(top=400) != "none").sum() == 400


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"total_budget": 100}, "budget of 100 cannot pay for --explore=0.1"),
        ({"capacity": "call=10"}, "over its capacity of 10"),
        ({"top": 10}, "--explore=0.1 alone treats"),
        ({"id": "card"}, "'card'.*is a gap"),
        ({"id": "age"}, "which is a feature"),
        ({"id": "customer_id", "explore": 0}, "--id only makes the draw"),
        ({"explore": 10}, "must be a share"),
    ],
)
def test_exploration_that_cannot_be_honoured_is_refused(shop, people, flags, message):
    with pytest.raises(zoo.UserError, match=message):
        shop.solve(people.assign(card=["7", ""] * 1200), **{"explore": 0.1} | flags)


def test_an_export_explores_as_solve_does_within_its_budget(shop, people, tmp_path):
    flags = {"explore": 0.1, "id": "customer_id"}
    with pytest.raises(zoo.UserError, match=r"0.1 a row cannot pay for --explore=0.1"):
        zoo.export(shop, tmp_path, budget_per_row=0.1, **flags)
    export = zoo.export(shop, tmp_path, budget_per_row=0.8, **flags)
    ids = np.array(["", "Zoë-1", *people["customer_id"][2:].astype(str)], object)
    reply = ask(export, people, customer_id=ids)
    assert (reply["status"][0], reply["propensity"][0]) == ("customer_id must not be a gap", 1)
    assert 0.7 < reply["arm"].map(COSTS).mean() <= 0.8
    answer = shop.solve(people.assign(customer_id=ids)[1:], **flags)
    explored = answer.index[answer["propensity"] < 0.5]
    assert reply["arm"][explored].tolist() == answer["arm"][explored].tolist()
    assert np.mean(reply["arm"] != reply["planned_arm"]) == pytest.approx(0.1, abs=0.02)


def test_without_an_id_a_server_draws_anew_for_each_request(people, tmp_path):
    export = zoo.export(ROOT / "testdata/runs/uplift", tmp_path, explore=0.1, budget_per_row=np.inf)
    first, second = ask(export, people), ask(export, people)
    assert first["planned_arm"].equals(second["planned_arm"])
    assert np.mean(first["arm"] != second["arm"]) == pytest.approx(0.185, abs=0.05)
