"""Reading and judging the logs of deployed policies, against simulated truth."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

from zoo import UserError
from zoo.core.learning import Setup
from zoo.files import tables
from zoo.problems.uplift.instances import Caution, Options
from zoo.problems.uplift.judge import deployed, drift, experiment
from zoo.problems.uplift.learning.data import UpliftData
from zoo.problems.uplift.learning.network import EffectNetwork
from zoo.problems.uplift.learning.stacking.fitting import Stacking
from zoo.problems.uplift.readers import columns
from zoo.problems.uplift.readers.audit import audit
from zoo.problems.uplift.readers.files import read_trial
from zoo.problems.uplift.readers.preparation import prepare
from zoo.problems.uplift.solvers import attribution, nuisance
from zoo.problems.uplift.terms import Terms

FLAGS = {"control": "0", "propensity": "propensity"}


def outcomes(x, arm, rng, sign=1):
    """Arm 1 gains x, and arm 2 gains 0.5."""
    return 2 * x + sign * x * (arm == 1) + 0.5 * (arm == 2) + 0.3 * rng.normal(size=len(x))


def experiment_table(rows=1000):
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=rows), rng.choice(3, rows, p=[0.5, 0.25, 0.25])
    return pd.DataFrame({"x": x, "treatment": arm, "outcome": outcomes(x, arm, rng)})


def log_table(seed, rows=1000, share=0.2, above=0.0, sign=1, draw=None):
    """The policy plans arm 1 where x is above a threshold, and else the control."""
    rng = np.random.default_rng(seed)
    x, drawing = rng.normal(size=rows), np.random.default_rng(draw) if draw else rng
    planned, explores = 1 * (x > above), drawing.random(rows) < share
    arm = (planned + explores * drawing.integers(1, 3, rows)) % 3
    answer = {"arm": arm, "gain_0": 0, "gain_1": x, "gain_2": 0.5, "planned_arm": planned}
    answer["propensity"] = np.where(explores, share / 2, 1 - share)
    return pd.DataFrame({"x": x, **answer, "outcome": outcomes(x, arm, rng, sign)})


def named(frames):
    return [tables.from_python(frame, name=f"week{n}") for n, frame in enumerate(frames)]


def trial_of(*frames, **flags):
    trial = read_trial(named(frames), Options(**FLAGS | flags))
    trial.refuse_faults()
    # With no model of the outcome, the weights alone must remove the bias.
    return dataclasses.replace(trial, expected=np.zeros((len(trial), 3)))


def prepared(*frames, **flags):
    return prepare(Setup(named(frames), FLAGS | flags), cross_fit=True, max_categories=10)


def holds(found, truth):
    return abs(found["mean"] - truth) <= found["margin"]


def test_each_table_is_weighted_by_its_own_policy():
    logs = log_table(1, 20_000), log_table(2, 20_000, share=0.4, above=1)
    trial = trial_of(experiment_table(), *logs)
    assert [source.is_log for source in trial.sources] == [False, True, True]
    assert trial.cells.rows.column_names == ["x", "treatment", "outcome", "propensity"]
    chances = trial.chances(np.arange(len(trial)))
    np.testing.assert_allclose(chances[0], [0.5, 0.25, 0.25], atol=0.04)
    last = np.where(logs[1][["x"]] > 1, [0.2, 0.6, 0.2], [0.6, 0.2, 0.2])
    np.testing.assert_allclose(chances[-20_000:], last)
    _, first, second = experiment.arm_results(trial)
    assert (first["lift"]["mean"], second["lift"]["mean"]) == pytest.approx((0, 0.5), abs=0.1)


def test_the_interval_holds_what_the_deployed_policy_earned():
    held = []
    for seed in range(1, 101):
        log = log_table(seed)
        truth = (log["x"] * (log["arm"] == 1) + 0.5 * (log["arm"] == 2)).mean()
        held.append(holds(deployed.earnings(trial_of(log), Terms.free(3))["against_nobody"], truth))
    assert 0.9 <= np.mean(held) < 1


def test_a_log_ranks_the_deployed_policy_the_best_arm_and_a_candidate():
    log, terms = log_table(1, 50_000), Terms.free(3)
    trial = trial_of(log)
    found = deployed.earnings(trial, terms)
    # The lottery has 30% of the rows and earns 1/6, and the plan earns the mean of max(x, 0).
    assert (found["explored"], found["best_single_arm"]) == (pytest.approx(0.2), "2")
    assert holds(found["against_best_arm"], 0.3 / 6 + 0.7 * 0.399 - 0.5)
    better = deployed.lead_of(np.where(log["x"] > 0.5, 1, 2), trial, terms)
    assert better["verdict"] == "better"
    assert holds(better, 0.7 * (0.698 - 0.399))
    assert deployed.lead_of(np.zeros(len(log), int), trial, terms)["verdict"] == "worse"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"propensity": 0}, "row 1.*an arm that it had no chance of"),
        ({"propensity": 90}, "Write 0.9 for 90%"),
        ({"propensity": 1}, "is 1 in 1,000 of 1,000 rows. With no exploration"),
        ({"treatment": np.arange(1000) % 3}, "'treatment' is not always the 'arm'"),
    ],
)
def test_a_wrong_log_is_refused(change, message):
    with pytest.raises(UserError, match=message):
        trial_of(log_table(1).assign(**change))


def test_a_log_needs_exploration_and_its_propensities():
    with pytest.raises(UserError, match="week0 is the log of a policy that explored"):
        trial_of(log_table(1), propensity=None)
    unexplored = log_table(2, share=0).drop(columns=["planned_arm", "propensity"])
    with pytest.raises(UserError, match="week1 is the log of a policy with no exploration"):
        trial_of(log_table(1), unexplored)
    with pytest.raises(UserError, match="week0 is the log of a policy with no exploration"):
        trial_of(unexplored)
    with pytest.raises(UserError, match=r'no column .propensity.*--propensity=""'):
        trial_of(experiment_table())


def test_tables_may_differ_in_columns_that_nothing_needs():
    first, log = experiment_table(), log_table(1).assign(latency=np.arange(1000) % 7)
    found = prepared(first.assign(note="a"), log, ignore="note")
    assert [column.name for column in found.features] == ["x"]
    assert "'latency' is not in every table. It is left out." in found.warnings
    with pytest.raises(UserError, match="differ in the columns x"):
        trial_of(first, log.drop(columns="x"))
    with pytest.raises(UserError, match="differ in the columns latency"):
        trial_of(first, log, group="latency")
    with pytest.raises(UserError, match="the feature 'latency' is not in every table"):
        audit(found.trial, found.options, fitted(log[["x", "latency"]]))


@pytest.mark.parametrize(
    ("rows", "caution"), [(0, "week1 has no customer"), (20, "may be too narrow"), (1000, None)]
)
def test_an_empty_or_tiny_log_gets_a_caution(rows, caution):
    notes = trial_of(experiment_table(), log_table(1)[:rows]).notes
    assert [caution in x for x in notes if isinstance(x, Caution)] == [True] * bool(caution)


def test_faulty_rows_of_a_log_are_left_out():
    log = log_table(1)
    log.loc[:4, ["x", "arm", "planned_arm", "propensity"]] = 65_000, 0, 0, 1
    trial = trial_of(log)
    assert (len(trial), trial.notes[0][:25]) == (995, "5 customers are left out,")


def test_customers_who_are_explored_again_and_again_must_count_once():
    logs = [log_table(n, draw=9).assign(customer_id=np.arange(1000)) for n in (1, 2)]
    with pytest.raises(UserError, match=r"same 'customer_id'.*--group"):
        prepared(*logs)
    assert prepared(*logs, group="customer_id").trial.group.max() == 999


@pytest.mark.parametrize(("sign", "kept"), [(1, 4000), (-1, 2000)])
def test_only_tables_from_before_a_change_are_left_out(sign, kept):
    frames = experiment_table(), log_table(1), log_table(2, sign=sign), log_table(3, sign=sign)
    found = prepared(*frames, since_change=True)
    assert (len(found.trial), len(found.encoded.numbers), found.given["rows"]) == (kept, kept, 4000)
    # Otherwise `evaluate` would judge on rows that an earlier model learned from.
    assert found.fold.tolist() == trial_of(*frames).folds()[-kept:].tolist()
    assert any("differently since week2" in note for note in found.warnings) == (sign < 0)


def test_batches_favour_the_explored_rows_and_keep_the_mean_loss():
    data = UpliftData(Setup(named([log_table(1)]), FLAGS | {"treatment": "arm"}))
    fitting = Stacking(EffectNetwork(**data.model_arguments), data._prepared)
    trial = data.test[0].whole
    assert np.mean(trial.propensity[fitting.rows] < 0.5) > 0.4
    drawn = fitting.targets(fitting.rows)[1]
    even = nuisance.r_loss_terms(trial, np.arange(len(trial)))[1]
    np.testing.assert_allclose(np.mean(drawn**2, axis=0), np.mean(even**2, axis=0), rtol=1e-3)


def cells_of(frame):
    return tables.read_whole([tables.from_python(frame)])


def fitted(frame):
    readings = [columns.read_column(cells_of(frame), name, False) for name in frame]
    return [columns.fit_column(reading, np.arange(len(frame))) for reading in readings]


def test_only_a_number_far_outside_its_range_is_refused():
    def people(rows):
        amounts = {"spend": rng.lognormal(3, 2, rows), "refund": rng.pareto(1, rows)}
        return pd.DataFrame({"income": rng.integers(1, 13, rows), **amounts})

    rng = np.random.default_rng(0)
    known = people(1000)
    unmeasured = fitted(known)
    measured = columns.with_ranges(unmeasured, columns.encode(cells_of(known), unmeasured))
    odd = people(4).assign(income=[65_000, -65_000, 20, np.nan])
    for features in (measured, unmeasured):
        assert columns.out_of_range(cells_of(odd), features).tolist() == [0, 0, -1, -1]
        assert np.mean(columns.out_of_range(cells_of(people(50_000)), features) >= 0) < 0.001


def test_drift_names_the_features_that_changed():
    def people():
        numbers = dict(zip("abcd", rng.normal(size=(4, 3000)), strict=True))
        return pd.DataFrame(numbers).assign(shop=rng.choice(["web", "app"], 3000))

    def drifted(frame):
        summary = drift.summarize(before, columns.encode(cells_of(frame), before))
        now = [dataclasses.replace(column, **summary[column.name]) for column in before]
        return {x["feature"]: x["what"] for x in drift.drifted(before, now, [3000, 3000])}

    rng = np.random.default_rng(0)
    before, new = fitted(people()), people()
    assert drifted(new) == {}
    changed = new.assign(a=new["a"] + 0.5, b=5 * new["b"], c=new["c"].mask(new.index < 600))
    assert drifted(changed.replace({"shop": {"app": "kiosk"}})) == {
        "a": "typical value",
        "b": "usual range",
        "c": "share missing",
        "shop": "share of rare or new values",
    }


def test_reasons_are_the_terms_of_a_linear_gain():
    def gains(encoded):
        return np.column_stack([0 * encoded.numbers[:, 0], encoded.numbers @ [1, -3, 0]])

    features = [columns.Column(name, columns.NUMBER) for name in "abc"]
    rows = columns.Encoded(np.array([[2, 1, 9], [4, 1, 9]], "f4"), np.zeros((2, 0), "i4"))
    names, amounts = attribution.main_reasons(gains, features, rows, np.array([1, 1]), most=2)
    assert names.tolist() == [["b", "a"], ["a", "b"]]
    np.testing.assert_allclose(amounts, [[-3, 2], [4, -3]], atol=1e-5)
