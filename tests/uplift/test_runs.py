"""Trained uplift models, as users meet them."""

import functools
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import zoo
from zoo.cli.main import main
from zoo.exporting.servable import Servable
from zoo.files import tables
from zoo.problems.uplift import generator
from zoo.problems.uplift.instances import TEST, Options
from zoo.problems.uplift.judge import estimators
from zoo.problems.uplift.learning import export, rlift
from zoo.problems.uplift.learning.network import EffectNetwork, SparseRegression
from zoo.problems.uplift.learning.policy import Batch
from zoo.problems.uplift.readers import columns
from zoo.problems.uplift.readers.columns import Encoded
from zoo.problems.uplift.readers.files import read_trial

from helpers import ROOT

pytestmark = pytest.mark.slow

EXPERIMENT, CUSTOMERS = (ROOT / "testdata/uplift" / n for n in ("experiment.csv", "customers.csv"))
FLAGS = {"treatment": "offer", "control": "none", "outcome": "bought"}
COSTS = {"none": 0, "call": 4, "coupon": 2}


def report_of(model):
    return json.loads(Path(model.name, "evaluation.json").read_text())


def train(folder, table, gin_file="uplift/quick", **flags):
    return zoo.train(gin_file, input=table, run_dir=folder, **flags)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uplift") / "shop"
    flags = [f"--{name}={value}" for name, value in FLAGS.items()]
    money = ["--cost=coupon=2", "--cost=call=4", "--outcome_value=20"]
    command = ["train", "--gin_file=uplift/quick", f"--input={EXPERIMENT}", f"--run_dir={folder}"]
    assert main([*command, *flags, *money]) == 0
    return zoo.load(folder)


@pytest.fixture(scope="module")
def predict(shop):
    return functools.partial(Servable(Path(shop.name, "export", "1")).predict, "serving_default")


def test_the_planted_effects_are_found_and_reported(shop):
    people = pd.DataFrame({"age": [25, 60, 60], "region": ["South", "North", "South"]})
    answer = shop.solve(people.assign(**{"past spend": 100, "joined": "2022-01-01"}))
    assert answer["arm"].tolist() == ["coupon", "call", "none"]
    assert answer["gain_coupon"][0] == pytest.approx(0.5, abs=0.15)
    report = report_of(shop)
    assert (report["targeting_wins"], report["instances"]) == (True, pytest.approx(480, abs=2))
    policy, export = report["rows"][:2]
    assert policy["score"] == export["score"]
    assert policy["details"]["ranking"]["coupon"]["qini"] > 0.1
    page = Path(shop.name, "report.html").read_text()
    assert "Targeting beats the best single offer" in page
    assert page.count('src="data:image/png') == page.count("<img") == 4
    assert "://" not in page


def test_solve_keeps_the_rows_and_derives_the_arm_from_the_gains(shop, tmp_path, capsys):
    plot = tmp_path / "arms.png"
    assert (
        main(["solve", f"--model={shop.name}", *[f"--input={CUSTOMERS}"] * 2, f"--plot={plot}"])
        == 0
    )
    answer, given = pd.read_csv(io.StringIO(capsys.readouterr().out)), pd.read_csv(CUSTOMERS)
    pd.testing.assert_frame_equal(answer[given.columns], pd.concat([given] * 2, ignore_index=True))
    net = pd.DataFrame({arm: 20 * answer[f"gain_{arm}"] - cost for arm, cost in COSTS.items()})
    assert answer["arm"].tolist() == net.idxmax(axis=1).tolist()
    assert (tmp_path / "arms-2.png").exists()


@pytest.mark.parametrize("method", ["best", "export", "t_learner", "best_arm", "all_call"])
def test_a_frame_comes_back_with_its_index_even_if_empty(shop, method):
    given = pd.read_csv(CUSTOMERS).set_index("customer_id").assign(arm="mine")
    answer = shop.solve(given, method=method)
    assert answer.index.equals(given.index)
    assert set(answer["input_arm"]) == {"mine"}
    assert set(answer["arm"]) <= set(COSTS)
    assert shop.solve(given[:0], method=method).columns.equals(answer.columns)


def test_another_locales_table_trains_the_same_model(shop, tmp_path):
    path = tmp_path / "Export.csv"
    table = pd.read_csv(EXPERIMENT, parse_dates=["joined"])
    saved = table.to_csv(
        sep=";", decimal=",", date_format="%d.%m.%Y", index=False, lineterminator="\r\n"
    )
    path.write_bytes(("Kampagne;;;;;;\r\n\r\n" + saved).encode("utf-16"))
    model = train(tmp_path / "run", path, cost=COSTS, outcome_value=20, **FLAGS)
    assert model.solve(CUSTOMERS).equals(shop.solve(CUSTOMERS))


def test_the_export_takes_raw_columns_with_gaps_and_unseen_categories(shop, predict):
    given = pd.read_csv(CUSTOMERS)
    request = {
        "age": given["age"].to_numpy(),
        "past_spend": given["past spend"].to_numpy(),
        "region": (" " + given["region"].fillna("").str.upper()).to_numpy(object),
        "joined": (given["joined"] + "T09:30:00Z").to_numpy(object),
    }
    reply, expected = predict(request), shop.solve(given)
    assert [label.decode() for label in reply["arm"]] == expected["arm"].tolist()
    np.testing.assert_allclose(reply["gain_call"], expected["gain_call"], atol=1e-5)

    request["age"] = np.r_[np.inf, request["age"][1:]]
    request["joined"][1:4] = "2023-02-29", "31/01/2024", ""
    status = predict(request)["status"]
    assert [text.split()[0] for text in status[:5]] == [b"age", b"joined", b"joined", b"ok", b"ok"]

    (row,) = json.loads((ROOT / "testdata/uplift/request.json").read_text())["instances"]
    assert predict({key: np.array([value]) for key, value in row.items()})["arm"] == [b"coupon"]


def test_a_number_far_out_of_range_gets_the_control(shop, predict):
    given = pd.DataFrame({"age": [25, 25_000, 110], "past spend": 100.0, "region": "South"})
    given = given.assign(joined="2022-01-01")
    answer = shop.solve(given, top=2)
    statuses = ["ok", "age is far outside the training range", "ok"]
    assert answer["arm_status"].tolist() == statuses
    assert (answer["arm"] == "none").tolist() == [False, True, False]
    assert set(shop.solve(given, extrapolate=True)["arm_status"]) == {"ok"}
    reply = predict({name.replace(" ", "_"): given[name].to_numpy() for name in given})
    assert [status.decode() for status in reply["status"]] == statuses
    assert reply["arm"][:2].tolist() == [b"coupon", b"none"]


def test_the_reasons_add_up_to_the_gain(shop):
    people = pd.DataFrame({"age": [25, 60, 60], "region": ["South", "North", "South"]})
    answer = shop.solve(people.assign(**{"past spend": 100, "joined": "2022-01-01"}), explain=True)
    assert answer["explained_arm"][:2].tolist() == ["coupon", "call"]
    assert answer["reason_1"][:2].tolist() == ["age", "region"]
    assert (answer["effect_1"][:2] > 0.15).all()
    gains = [row[f"gain_{row['explained_arm']}"] for _, row in answer.iterrows()]
    np.testing.assert_allclose(answer.filter(like="effect_").sum(axis=1), gains, atol=1e-6)


def test_dates_count_the_same_in_the_graph():
    days = np.arange(-30_000, 60_000, 7)
    texts = tf.constant(days.astype("datetime64[D]").astype(str))
    counted, valid = export._values(columns.Column("d", columns.DATE), texts)
    assert valid.numpy().all()
    np.testing.assert_array_equal(counted, days)


def test_mistakes_in_solve(shop, tmp_path, refuses):
    solve, output = ["solve", f"--model={shop.name}"], tmp_path / "out.csv"
    given = pd.read_csv(CUSTOMERS)
    given.drop(columns="age").to_csv(short := tmp_path / "short.csv")
    given.assign(age="old").to_csv(wrong := tmp_path / "wrong.csv")
    assert "no column 'age'. The columns are" in refuses(*solve, f"--input={short}")
    assert "'old' is not a number" in refuses(*solve, f"--input={wrong}", f"--output={output}")
    assert "is built into" in refuses(*solve, f"--input={CUSTOMERS}", "--ignore=age")
    assert "Pass --input" in refuses("evaluate", f"--model={shop.name}")
    assert not output.exists()


def test_evaluate_leaves_out_the_rows_that_were_trained_on(shop, tmp_path):
    table, stored = pd.read_csv(EXPERIMENT), report_of(shop)
    again = zoo.evaluate(shop, input=table)
    assert again["rows"][0]["score"] == pytest.approx(stored["rows"][0]["score"])
    week = pd.read_csv(EXPERIMENT.with_name("week2.csv"))
    grown = zoo.evaluate(shop, input=[EXPERIMENT, week[:500]])
    assert (grown["instances"], grown["targeting_wins"]) == (stored["instances"] + 500, True)


def test_evaluate_refuses_rows_that_it_cannot_judge_by(shop, tmp_path, refuses):
    def refusal(table):
        table.to_csv(path := tmp_path / "rows.csv", index=False)
        models = [f"--model={shop.name}"] * 2
        return refuses("evaluate", *models, f"--input={path}", "--fail_if_worse")

    shuffled = pd.read_csv(EXPERIMENT).sample(frac=0.7, random_state=0)
    assert "seem to be ones that a model was trained on" in refusal(shuffled)
    week = shop.solve(pd.read_csv(EXPERIMENT.with_name("week2.csv")))
    log = week.query("arm == offer").filter(items=shuffled.columns)
    assert "no overlap" in refusal(log)


def test_fine_tuning_keeps_the_columns_and_takes_a_new_budget(shop, tmp_path):
    tuned = train(tmp_path, EXPERIMENT, init=shop, budget_per_row=0.5, gin_param="Stage.steps=1")
    assert tuned.network.columns == shop.network.columns
    spend = tuned.solve(pd.read_csv(EXPERIMENT))["arm"].map(COSTS).mean()
    assert 0.4 < spend <= 0.5
    assert report_of(tuned)["description"] == "neither trained nor selected on"
    shuffled = pd.read_csv(EXPERIMENT).sample(frac=1, random_state=0)
    leaky = train(tmp_path / "leaky", shuffled, init=shop, gin_param="Stage.steps=1")
    assert "seems to have trained on them" in report_of(leaky)["description"]
    for change in ({"ignore": "age"}, {"control": "call"}):
        with pytest.raises(zoo.UserError, match="Leave out --init"):
            train(tmp_path / "other", EXPERIMENT, init=shop, **change)


def one_arm_is_best(label):
    rng, rows = np.random.default_rng(0), 3000
    arm = rng.choice(["a", label, "z"], rows)
    churn = rng.normal(size=rows) - (arm == label)
    return pd.DataFrame({"<i>": rng.normal(size=rows), "treatment": arm, "outcome": churn})


def test_with_nothing_to_find_everyone_gets_the_best_single_arm(tmp_path, no_export):
    table = one_arm_is_best("b")
    model = train(tmp_path, table, control="a", outcome_value=-1)
    assert set(model.solve(table)["arm"]) == {"b"}
    report = report_of(model)
    assert (report["targets"], report["falls_back"], report["targeting_wins"]) == (False,) * 3
    assert report["recommendation"].startswith("Give 'b' to everyone")


def test_the_significance_fallback_keeps_the_budget_and_text_stays_text(tmp_path):
    table = one_arm_is_best(label := "=<script>$x$")
    money = {"cost": {label: 0.2, "z": 0.2}, "budget_per_row": 0.1, "outcome_value": -1}
    model = train(tmp_path / "run", table, control="a", require_significance=True, **money)
    report = report_of(model)
    assert (report["targets"], report["targeting_wins"], report["best_single_arm"]) == (
        False,
        False,
        label,
    )
    page = (tmp_path / "run" / "report.html").read_text()
    assert "may target only on significant evidence" in page
    assert "<script>" not in page
    assert "<i>" not in page

    answer = model.solve(table)
    assert set(answer["arm"]) == {"a", label}
    assert 0.45 < (answer["arm"] == label).mean() <= 0.5
    assert (answer[f"gain_{label}"] < answer["gain_z"]).all()
    unshrunk = model.solve(table, method="targeted")["gain_z"]
    assert 0 < answer["gain_z"].std() <= 1.001 * unshrunk.std()
    assert answer["gain_z"].corr(unshrunk) > 0.99
    assert answer["arm"].equals(model.solve(table, method="export")["arm"])

    winners = table[answer["arm"] == label][:100]
    assert model.solve(winners)["arm"].value_counts().to_dict() == {"a": 50, label: 50}
    for flags in ({"cost": {"z": 0.1}}, {"top": 5}):
        with pytest.raises(zoo.UserError, match="--method=targeted to target without proof"):
            model.solve(table, **flags)
    with pytest.raises(zoo.UserError, match="Train again with the new ones"):
        zoo.export(model, tmp_path / "served", budget_per_row=0.15)


def test_equal_rows_share_the_budget_and_many_arms_work(tmp_path):
    rng, rows = np.random.default_rng(0), 8000
    arm, member = rng.integers(8, size=rows), rng.choice(["yes", "no"], rows)
    outcome = rng.normal(size=rows) + 3 * (arm == 5) * (member == "yes")
    table = pd.DataFrame({"member": member, "treatment": arm, "outcome": outcome})
    model = train(
        tmp_path, table, control=0, cost=dict.fromkeys(range(1, 8), 1), budget_per_row=0.25
    )
    chosen = model.solve(table)["arm"]
    assert set(chosen[member == "no"]) == {"0"}
    assert 0.22 < (chosen == "5").mean() <= 0.255
    assert any("with_ticket" in note for note in report_of(model)["notes"])
    request = {"member": member.astype(object), "ticket": rng.random(rows)}
    reply = Servable(tmp_path / "export" / "1").predict("with_ticket", request)
    assert (reply["arm"] == b"5").mean() == pytest.approx(0.24, abs=0.02)


@pytest.mark.parametrize(("gin_file", "least"), [("uplift/quick", 0.5), ("uplift/rlift", 0.35)])
def test_offers_is_learned_when_there_is_no_input(tmp_path, gin_file, least):
    model = zoo.train(gin_file, gin_param="Stage.steps=400", run_dir=tmp_path)
    new = generator.generate_offers(5000, 99)
    choice = np.array(model.solve(new.table)["arm"].to_pylist(), int)
    assert estimators.of_choice(new.effects - generator.COSTS, choice).mean() > least
    assert zoo.evaluate(model, instances=3000)["targeting_wins"]
    if gin_file == "uplift/rlift":
        with pytest.raises(zoo.UserError, match=r"too rough for others.*--extrapolate"):
            model.solve(new.table, outcome_value=2)
        assert len(model.solve(new.table, outcome_value=2, extrapolate=True)) == 5000


def tiny(network, **arguments):
    experiment = {
        "costs": [0, 1],
        "shares": [0.5, 0.5],
        "outcome_value": 1.0,
        "rows": 10**18,
        "outcome_mean": 0.0,
        "outcome_deviation": 1.0,
    }
    column = {"name": "x", "kind": "number", "graded": True}
    model = network(columns=[column], arms=["0", "1"], experiment=experiment, **arguments)
    encoded = Encoded(np.ones((4, 1), np.float32), np.zeros((4, 0), np.int32))
    rows = (
        np.int32([0, 0, 1, 1]),
        np.float32([1, 3, 6, 9]),
        np.float32([0.5] * 4),
        np.int32([2] * 4),
    )
    return model, Batch(encoded, *rows)


def test_a_row_is_validated_by_the_member_that_left_out_its_fold():
    model, batch = tiny(EffectNetwork)
    model.towers.last_bias.assign(np.arange(7.0).reshape(7, 1, 1))
    model.stack.path_weights.assign([[0], [0], [1]])
    assert model.held_out(batch.encoded, batch.fold)[1][0].numpy().tolist() == [0, 2]


@pytest.mark.parametrize(("fold", "learners"), [(2, [0, 1, 3, 4, 5, 6]), (TEST, [5, 6])])
def test_only_the_served_members_learn_from_every_row(fold, learners):
    model, batch = tiny(EffectNetwork)
    ones = np.ones((4, 1), np.float32)
    batch = batch._replace(fold=np.int32([fold] * 4), residual=ones, contrast=ones)
    objective = SparseRegression(model)
    with tf.GradientTape() as tape:
        loss, _ = objective.loss(objective.prepare(batch)[0], 0.0)
    gradient = tf.convert_to_tensor(tape.gradient(loss, model.towers.last_bias))
    assert np.flatnonzero(np.abs(gradient).sum(axis=(1, 2))).tolist() == learners


def test_the_test_rows_outcomes_shape_the_served_model_but_not_the_reported_one(shop, tmp_path):
    table = pd.read_csv(EXPERIMENT)
    trial = read_trial([tables.from_python(table)], Options(**FLAGS))
    table.loc[trial.folds() == TEST, "bought"] ^= 1
    flipped = train(tmp_path, table, cost=COSTS, outcome_value=20, **FLAGS)
    inputs = shop.network_inputs(CUSTOMERS)
    served = [model.network(inputs).numpy() for model in (shop, flipped)]
    reported = [model.network.before_refit()(inputs).numpy() for model in (shop, flipped)]
    np.testing.assert_allclose(*reported, atol=1e-5)
    assert np.abs(served[0] - served[1]).max() > 0.05


def test_hundreds_of_categories_are_learned_and_exported(tmp_path):
    rng, rows = np.random.default_rng(0), 12_000
    store, arm = rng.integers(200, size=rows), rng.integers(2, size=rows)
    effects = np.where(store % 2, 1, -1)
    table = pd.DataFrame({"store": [f"Store {n}" for n in store], "treatment": arm})
    model = train(tmp_path, table.assign(outcome=rng.normal(size=rows) + arm * effects), control=0)
    answer = model.solve(table, method="export")
    assert np.mean((answer["arm"] == "1") == (effects > 0)) > 0.97
    np.testing.assert_allclose(answer["gain_1"], model.solve(table)["gain_1"], atol=1e-5)


def test_a_model_without_a_stack_gains_one_when_it_is_fine_tuned(tmp_path, no_export):
    old = zoo.load(ROOT / "testdata/runs/uplift")
    tuned = train(tmp_path, EXPERIMENT, init=old, gin_param="Stage.steps=1")
    assert (type(tuned.network), report_of(tuned)["refitted"]) == (EffectNetwork, True)
    gains = [model.solve(CUSTOMERS)["gain_coupon"] for model in (old, tuned)]
    assert np.corrcoef(gains)[0, 1] > 0.8


@pytest.mark.parametrize(
    ("run", "kind"), [("uplift", "UnstackedNetwork"), ("uplift_stacked", "EffectNetwork")]
)
def test_the_config_in_an_old_keras_file_builds_the_network_that_it_meant(run, kind):
    record = json.loads((ROOT / "testdata/runs/format_2" / run / "model/model.json").read_text())
    network = EffectNetwork.from_config(record["arguments"])
    assert (
        type(network).__name__ == type(network.from_config(network.get_config())).__name__ == kind
    )


@pytest.mark.parametrize(
    ("action_dependent", "expected"),
    # Rows: control drawing 0; control drawing 1; treated drawing 1 (6 less its cost); a mismatch.
    [(True, [0, 0, (5 - 3) / 0.5, 0]), (False, [0, -(3 - 2) / 0.5, (5 - 2) / 0.5, 0])],
)
def test_rlift_rewards_worked_by_hand(action_dependent, expected):
    model, batch = tiny(rlift.RLiftNetwork)
    rows = tf.nest.map_structure(lambda x: tf.constant(x[None]), batch)
    bag = rlift.Bag(rows, tf.fill([1, 4, 2], 0.5), tf.constant([[0, 1, 1, 0]]), tf.ones([1, 4]))
    (_, reward, _), metrics = rlift.RLift(model, action_dependent).prepare(bag)
    np.testing.assert_allclose(reward[0], expected, atol=1e-6)
    assert float(metrics["bag_uplift"]) == pytest.approx((1 + 3 + 5 + 8) / 4 - 2)


def test_rlift_without_the_control_treats_everyone():
    model, batch = tiny(rlift.RLiftNetwork, control_allowed=False)
    model.head.bias.assign([9.0, 0.0])
    assert model.target(batch.encoded)[0].numpy().tolist() == [1] * 4
