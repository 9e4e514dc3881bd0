"""Tables that would give a wrong answer are refused, and the flag that is named settles them."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from zoo import UserError
from zoo.core.learning import Setup
from zoo.files import tables
from zoo.problems.uplift.judge.experiment import arm_results
from zoo.problems.uplift.learning.data import UpliftData

ROWS = 4000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def people(rng, rows=ROWS):
    kinds = rng.choice(["web", "app", "shop"], rows)
    return pd.DataFrame({"age": rng.integers(18, 80, rows), "kind": kinds})


def run(rng, table, treated, rate, arms=2):
    """Adds the arms and the outcomes. The treated rows get any of the offers."""
    arm = treated * rng.integers(1, arms, len(table))
    return table.assign(treatment=arm, outcome=1 * (rng.random(len(table)) < rate))


def coin(rng, chance=0.5, rows=ROWS):
    return rng.random(rows) < chance


def data_of(table, **flags):
    return UpliftData(Setup([tables.from_python(table)], {"control": "0", **flags}))


def lift(table, **flags):
    return arm_results(data_of(table, **flags).test[0].whole)[1]["lift"]


def assert_lift(table, truth, **flags):
    found = lift(table, **flags)
    assert found["mean"] == pytest.approx(truth, abs=1.5 * found["margin"])
    assert found["margin"] < 0.07


def assert_refused(table, pattern, **flags):
    with pytest.raises(UserError, match=pattern):
        data_of(table, **flags)


@pytest.mark.parametrize("arms", [2, 4])
@pytest.mark.parametrize("spelling", ["flag", "text", "gaps"])
def test_a_column_that_was_measured_after_the_offer(rng, arms, spelling):
    treated = coin(rng, 1 - 1 / arms)
    came = coin(rng, 0.2 + 0.4 * treated)
    cells = {"flag": (1, 0), "text": ("came", "away"), "gaps": (rng.random(ROWS), np.nan)}
    table = people(rng).assign(seen=np.where(came, *cells[spelling]))
    table = run(rng, table, treated, 0.05 + 0.5 * came, arms)
    assert_refused(table, r"'seen' differs.*--ignore")
    assert_lift(table, 0.2, ignore="seen")


@pytest.mark.parametrize("shape", ["rising", "arched", "by store"])
def test_arms_that_a_feature_chose(rng, shape):
    table = people(rng).assign(store=(store := rng.integers(40, size=ROWS)).astype(str))
    level = {
        "rising": (table["age"] - 48) / 20,
        "arched": 1.5 - 3 * np.abs(table["age"] - 48.5) / 31,
        "by store": rng.normal(0, 0.8, 40)[store],
    }[shape]
    table = run(
        rng, table.assign(store="s" + table["store"]), coin(rng, expit(level)), expit(level)
    )
    assert_refused(table, r"'(age|store)' differs.*--estimate_propensity")
    assert_lift(table, 0, estimate_propensity=True)


def test_leaving_out_a_column_that_was_known_before_does_not_hide_that_it_chose_the_arms(rng):
    table = people(rng)
    level = expit((table["age"] - 48) / 20)
    table = run(rng, table, coin(rng, level), level)
    assert_refused(table, "does not remove the bias", ignore="age", known_before="age")


def test_many_small_imbalances_add_up(rng):
    x = rng.normal(size=(ROWS, 40))
    table, level = pd.DataFrame(x).add_prefix("x"), x.sum(axis=1) / 40**0.5
    assert_refused(run(rng, table, coin(rng, expit(0.25 * level)), expit(2 * level)), "together")


@pytest.fixture
def ramped(rng):
    """A tenth are treated in the good first half, and half of the rows after it."""
    late = np.arange(ROWS) >= ROWS // 2
    treated = coin(rng, 0.1 + 0.4 * late)
    table = people(rng).assign(week=np.where(late, "w2", "w1"))
    return run(rng, table, treated, 0.4 - 0.3 * late + 0.05 * treated)


def test_a_split_that_changed_between_periods(ramped):
    shuffled = ramped.sample(frac=1, random_state=0)
    for flags in ({}, {"ignore": "week"}, {"features": "age", "estimate_propensity": True}):
        assert_refused(shuffled, r"'week' differs.*--strata", **flags)
    assert_lift(ramped, 0.05, strata="week")
    assert_lift(ramped, 0.05, estimate_propensity=True)


def test_a_split_that_only_a_date_an_id_or_the_order_shows(ramped):
    table = ramped.drop(columns="week")
    for flags in ({}, {"estimate_propensity": True}):
        assert_refused(table, r"near data row (1,9|2,0)\d\d.*--strata", **flags)
    days = pd.to_datetime(19_000 + table.index // 100, unit="D")
    for name, cells in (("sent", days), ("user_id", table.index)):
        shuffled = table.assign(**{name: cells}).sample(frac=1, random_state=0)
        assert_refused(shuffled, f"'{name}' differs.*--strata", features="age")


@pytest.mark.parametrize("by", ["treatment", "outcome", ["outcome", "treatment"], "age"], ids=str)
def test_a_sorted_table_is_harmless(rng, by):
    table, treated = people(rng), coin(rng)
    table = run(rng, table, treated, table["age"] / 200 + 0.2 * treated).sort_values(by)
    assert_lift(table.assign(id=range(ROWS)), 0.2)


@pytest.mark.parametrize("copies", [2, 6])
@pytest.mark.parametrize("kind", ["equal", "new outcomes", "new dates", "coarse"])
def test_customers_with_several_rows(rng, kind, copies):
    count = 800
    table = people(rng, count)
    if kind != "coarse":
        table["visits"] = rng.integers(40, size=count)
    table = run(rng, table, coin(rng, rows=count), 0.3)
    table = table.loc[table.index.repeat(copies)].sample(frac=1, random_state=0)
    if kind == "new outcomes":
        table["outcome"] ^= coin(rng, 0.2, len(table))
    if kind == "new dates":
        table["day"] = pd.to_datetime(19_000 + rng.integers(90, size=len(table)), unit="D")
    assert_refused(table, "--group")
    named = table.assign(who="c" + table.index.astype(str))
    assert_refused(named, r"'who' share an arm.*--group", ignore="who")
    assert lift(named, group="who")["margin"] > 0.8 * 1.96 * (0.21 * 4 / count) ** 0.5 * 0.6


def test_rows_of_one_customer_are_harmless_if_each_drew_its_own_arm(rng):
    table = people(rng, ROWS // 4).rename_axis("customer_id").reset_index()
    table = table.loc[table.index.repeat(4)]
    assert_lift(run(rng, table, coin(rng), 0.3), 0)


def test_schools_that_were_randomised_count_once_without_a_flag(rng):
    school = rng.integers(80, size=ROWS)
    table = run(rng, people(rng), coin(rng, rows=80)[school], rng.uniform(0, 0.6, 80)[school])
    table["school"] = school
    assert lift(table) == pytest.approx(lift(table, group="school"))
    assert lift(table)["margin"] > 2 * lift(table.drop(columns="school"))["margin"]


POLICIES = {
    "a threshold": lambda t: t["age"] < 40,
    "a category": lambda t: t["kind"] == "web",
    "a flag": lambda t: t["member"] == 1,
    "an interaction": lambda t: (t["age"] < 40) ^ (t["member"] == 1),
    "a sum": lambda t: t.filter(like="x").sum(axis=1) > 0,
}


@pytest.mark.parametrize("flags", [{}, {"estimate_propensity": True}], ids=["plain", "estimated"])
@pytest.mark.parametrize("policy", POLICIES)
def test_the_log_of_a_policy_has_no_overlap(rng, policy, flags):
    table = people(rng).assign(member=1 * coin(rng))
    table = table.join(pd.DataFrame(rng.normal(size=(ROWS, 12))).add_prefix("x"))
    table = run(rng, table, POLICIES[policy](table), 0.3)
    assert_refused(table, "no overlap|overlap too little", **flags)


def test_columns_that_only_record_the_offer_are_left_out(rng):
    treated = coin(rng)
    table = people(rng).assign(is_treated=1 * treated, postage=0.5 * treated)
    table["subject"] = np.where(treated, rng.choice(["Hello", "Sale"], ROWS), "")
    assert_lift(run(rng, table, treated, 0.2 + 0.1 * treated), 0.1)


@pytest.mark.parametrize(
    "name", ["visits_next_week", "orders_30_day", "session_time", "return_date"]
)
def test_a_later_measurement_is_not_taken_for_the_period_of_the_offer(rng, name):
    treated = coin(rng)
    table = run(rng, people(rng), treated, 0.2 + 0.1 * treated)
    table[name] = rng.poisson(1 + treated + 2 * table["outcome"])
    assert_lift(table, 0.1, ignore=name)


def test_arms_that_were_drawn_by_hash_bucket_are_harmless(rng):
    bucket = rng.integers(100, size=ROWS)
    table = run(rng, people(rng).assign(bucket=bucket), bucket >= 50, 0.2 + 0.1 * (bucket >= 50))
    assert_lift(table, 0.1)


def test_empty_outcomes_that_could_change_the_result(rng):
    treated = coin(rng)
    table = run(rng, people(rng), treated, 0.3)
    spend = (table["outcome"] * rng.lognormal(3, 1, ROWS)).replace(0, np.nan)
    assert_refused(table.assign(outcome=spend), "If an empty cell means 0")
    lost = treated & (table["outcome"] == 0) & coin(rng, 0.3)
    assert_refused(table.assign(outcome=table["outcome"].mask(lost)), "remove the rows")
    assert_lift(table.assign(outcome=table["outcome"].mask(coin(rng, 0.4))), 0)


def test_proof_cannot_be_required_at_prices_that_vary(rng):
    table, flags = run(rng, people(rng), coin(rng), 0.3), {"require_significance": True}
    assert_refused(table, "the same for every row", conversion_cost={1: 0.1}, **flags)


def test_a_run_that_has_begun_goes_on_and_its_report_names_the_fault(ramped):
    data = UpliftData(Setup([tables.from_python(ramped)], {"control": "0"}, resumes=True))
    assert data.facts["warnings"][-1].startswith("'week' differs between the arms")
