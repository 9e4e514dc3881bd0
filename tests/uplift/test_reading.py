"""From a table to a trial and its features."""

import dataclasses
import re
import unicodedata
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from zoo import UserError
from zoo.core.learning import Draw, Setup
from zoo.files import tables
from zoo.problems.uplift.instances import FOLDS, TEST, Options
from zoo.problems.uplift.learning import export
from zoo.problems.uplift.learning.data import UpliftData
from zoo.problems.uplift.learning.rlift import RLiftNetwork
from zoo.problems.uplift.readers import columns
from zoo.problems.uplift.readers.files import read_trial

ROWS = 3000


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    arms = rng.choice(["Mail", "no mail", "10% off"], ROWS, p=[0.58, 0.4, 0.02])
    return pd.DataFrame(
        {"x": rng.normal(size=ROWS), "treatment": arms, "outcome": rng.integers(2, size=ROWS)}
    )


def trial_of(frame, **options):
    return read_trial([tables.from_python(frame)], Options(**{"control": "no mail", **options}))


def data_of(frame, **options):
    return UpliftData(Setup([tables.from_python(frame)], {"control": "no mail", **options}))


def test_labels_may_be_anything_and_spelt_loosely(frame):
    clean = trial_of(frame)
    assert clean.labels == ["no mail", "10% off", "Mail"]
    frame.loc[::7, "treatment"] = " " + frame["treatment"].str.upper()
    frame["outcome"] = frame["outcome"].map({0: "No", 1: "yes"})
    loose = trial_of(frame, control="No  Mail", treatment="TREATMENT")
    assert (loose.labels, loose.digest(ROWS)) == (clean.labels, clean.digest(ROWS))
    frame["outcome"] = frame["outcome"].map({"No": "FALSCH", "yes": "WAHR"})
    assert trial_of(frame).digest(ROWS) == clean.digest(ROWS)
    frame["treatment"] = np.where(clean.arm, "1.0", "0.0")
    assert trial_of(frame, control=0).labels == ["0.0", "1.0"]


def test_rows_without_an_arm_or_an_outcome_are_counted(frame):
    frame.loc[:9, "treatment"], frame["outcome"] = None, frame["outcome"].mask(frame.index < 13)
    trial = trial_of(frame)
    assert len(trial) == ROWS - 13
    assert trial.notes == [
        "13 of 3,000 customers are left out: 10 have no 'treatment', and 3 more have no outcome."
    ]


@pytest.mark.parametrize(
    ("changes", "options", "named"),
    [
        ({}, {"control": "none"}, "no arm 'none'. The arms are: '10% off', 'Mail', 'no mail'"),
        ({}, {"control": None}, "with --control. The arms are"),
        ({}, {"outcome": "sales"}, "no column 'sales'. The columns are: x, treatment, outcome"),
        ({}, {"ignore": "y"}, "no column 'y'"),
        ({}, {"ignore": "x"}, "no column is left"),
        ({}, {"features": "outcome"}, "has another role"),
        ({}, {"outcome": "treatment"}, "two roles"),
        ({}, {"treatment": "x"}, "limit of 32 arms"),
        ({}, {"cost": ["post=1"]}, "--cost: there is no arm 'post'"),
        ({}, {"cost": ["Mail=0,5"]}, "write ARM=X"),
        ({}, {"cost": ["no mail=1"]}, "control costs nothing"),
        ({}, {"budget_per_row": 1}, "needs costs"),
        ({}, {"cost": ["Mail=1e308"]}, "a number from 0 to 1e+30"),
        ({}, {"outcome_value": 0}, "other than 0"),
        ({}, {"outcome_value": "2,5"}, "or a column, not '2,5'"),
        ({}, {"cost": ["Mail=price"]}, "It should hold each row's cost"),
        ({}, {"capacity": ["Mail=1.000"]}, "write ARM=N"),
        ({}, {"top": 5}, "--top is a limit on one table of customers. Pass it to solve"),
        ({}, {"guardrail": "returns"}, "no column 'returns'"),
        ({}, {"segment": "outcome"}, "not known before the offer"),
        ({"outcome": 1}, {}, "same in every row"),
        ({"outcome": "maybe"}, {}, "data row 1, column 'outcome': 'maybe' is not a number"),
        ({"treatment": "no mail"}, {}, "at least one other arm"),
        ({"treatment": ["rare"] * 5 + ["no mail"] * (ROWS - 5)}, {}, "'rare' has 5 rows"),
        ({"p": 1.5}, {"propensity": "p"}, "not a probability"),
        ({"g": np.arange(ROWS) % 4}, {"group": "g"}, "occurs in 4 groups"),
        ({"g": None}, {"group": "g"}, "is a gap. Give every row a group"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_faults_are_named(frame, changes, options, named):
    with pytest.raises(UserError, match=re.escape(named)):
        data_of(frame.assign(**changes), **options)


def test_folds_hold_every_arm_keep_groups_whole_and_survive_growth(frame):
    trial = trial_of(frame)
    table = pd.crosstab(trial.arm, trial.folds())
    assert table.columns.tolist() == [TEST, *range(FOLDS)]
    np.testing.assert_allclose(table[TEST], table.sum(axis=1) / 5, atol=1)
    assert table.min(axis=None) > 5
    np.testing.assert_array_equal(trial_of(frame[:2000]).folds(), trial.folds()[:2000])

    grouped = trial_of(frame.assign(shop=np.arange(ROWS) % 200), group="shop")
    assert pd.Series(grouped.folds()).groupby(grouped.group).nunique().max() == 1


def test_nothing_is_fitted_on_the_test_rows(frame):
    before = data_of(frame)
    held = trial_of(frame).folds() == TEST
    frame.loc[held, ["x", "outcome"]] = 77
    after = data_of(frame)
    assert after.model_arguments == before.model_arguments
    assert after.facts["t_learner"] == before.facts["t_learner"]
    after.initialize(RLiftNetwork(**after.model_arguments), None)
    assert after.sample(Draw((0,), rows=range(20_000))).outcome.max() == 1
    assert set(after.test[0].whole.outcome[after.test[0].rows]) == {77}


def test_each_column_is_read_as_its_kind_and_suspects_are_named(frame):
    rng, mailed = np.random.default_rng(1), frame["treatment"] == "Mail"
    frame = frame.assign(
        town=rng.choice(["Ayr", "AYR ", "Bath", None], ROWS),
        day=pd.to_datetime(rng.integers(1, 999, ROWS), unit="D").strftime("%d/%m/%Y"),
        income=np.where(rng.random(ROWS) < 0.02, "refused", rng.integers(9, 99, ROWS)),
        zone=rng.integers(3, size=ROWS),
        wage=rng.choice(10**6, ROWS, replace=False),
        customer_id=rng.choice(10**6, ROWS, replace=False),
        email=[f"{n}@example.com" for n in range(ROWS)],
        country="UK",
        postage=mailed * rng.uniform(1, 2, ROWS),
        clicks=rng.poisson(1 + 0.4 * mailed),
    )
    facts = data_of(frame, categorical="zone").facts
    read = {name: reading.split(",")[0] for name, reading in facts["readings"].items()}
    assert read["town"] == "2 categories (AYR"
    assert facts["readings"]["day"] == "date, day first"
    assert (read["income"], read["wage"], read["clicks"]) == ("number",) * 3
    assert read["zone"].startswith("3 categories")
    assert read["customer_id"] == read["email"] == "not used: looks like an id"
    assert read["country"] == "not used: the same for everyone"
    assert read["postage"] == "not used: gives the treatment away"
    warned = {warning.split("'")[1]: warning for warning in facts["warnings"]}
    assert set(warned) == {"income", "customer_id", "email", "postage", "clicks"}
    assert "moves no lift" in warned["clicks"]
    with pytest.raises(UserError, match="'postage' differs between the arms"):
        data_of(frame, features="x,postage")


def test_features_of_whole_groups_are_no_suspects(frame):
    rng, shop = np.random.default_rng(2), np.arange(ROWS) // 50
    arms = rng.choice(["Mail", "no mail"], 60)[shop]
    frame = frame.assign(shop=shop, treatment=arms, size=rng.normal(size=60)[shop])
    assert data_of(frame, group="shop").facts["warnings"] == []
    with pytest.raises(UserError, match=r"'shop' share an arm.*--group"):
        data_of(frame)


def test_a_propensity_may_be_of_the_arm_given_or_of_treatment(frame):
    chance = np.where(frame["x"] > 0, 0.9, 0.6)
    treated = np.random.default_rng(3).random(ROWS) < chance
    frame["treatment"], own = (
        np.where(treated, "Mail", "no mail"),
        np.where(treated, chance, 1 - chance),
    )
    for given, notes in ((own, 0), (chance, 1)):
        trial = trial_of(frame.assign(p=given), propensity="p")
        np.testing.assert_allclose(trial.propensity, own)
        assert len(trial.notes) == notes
    with pytest.raises(UserError, match="'p' does not fit"):
        data_of(frame.assign(p=0.5), propensity="p")
    estimated = data_of(frame, estimate_propensity=True).test[0].whole
    assert np.abs(estimated.propensity - own).mean() < 0.06


def test_tensor_names_are_legal_and_distinct():
    names = ["past spend", "Past.Spend", "past_spend_2", "2nd", "größe", "年齢", "性別", "self"]
    assert columns.tensor_names(names) == [
        *("past_spend", "Past_Spend_2", "past_spend_2_2", "x2nd", "groe", "x", "x_2", "self_2")
    ]


@pytest.mark.parametrize(
    ("name", "options", "rows", "suspects"),
    [
        ("hillstrom.csv.gz", ("segment", "No E-Mail", "visit"), 64_000, {"spend", "conversion"}),
        ("thornton2008.csv", ("any", "0", "got"), 2_834, {"tinc", "villnum"}),
        ("bruhn2016.csv.gz", ("treatment", "0", "outcome.test.score"), 17_299, {"school"}),
    ],
)
def test_the_public_tables_are_read_as_they_are(public_data, name, options, rows, suspects):
    table = tables.open_table(public_data / "uplift" / name)
    flags = dict(zip(("treatment", "control", "outcome"), options, strict=True))
    facts = UpliftData(Setup([table], flags)).facts
    assert facts["table"]["rows"] == rows
    assert {warning.split("'")[1] for warning in facts["warnings"] if warning[0] == "'"} == suspects


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("chances", [(0.4, 2 / 3), (0.3, 0.7)])
def test_the_two_readings_of_a_propensity_are_told_apart_where_totals_cannot(frame, chances, seed):
    rng = np.random.default_rng(seed)
    chance = rng.choice(chances, ROWS)
    treated = rng.random(ROWS) < chance
    frame["treatment"], own = (
        np.where(treated, "Mail", "no mail"),
        np.where(treated, chance, 1 - chance),
    )
    for given in (own, chance):
        np.testing.assert_allclose(trial_of(frame.assign(p=given), propensity="p").propensity, own)


def test_labels_that_only_look_alike_stay_apart_and_a_blank_can_be_the_control(frame):
    frame["treatment"] = np.resize(["", "1.1", "1.10", "1,000", "1"], ROWS)
    assert trial_of(frame, control="").labels == ["(blank)", "1", "1,000", "1.1", "1.10"]


def test_ids_are_told_from_amounts_and_dates(frame):
    rng = np.random.default_rng(4)
    frame = frame.assign(
        phone=rng.integers(7 * 10**9, 8 * 10**9, ROWS),
        income=np.sort(rng.lognormal(11, 1, ROWS).astype(int)),
        signed=20240100 + rng.integers(1, 29, ROWS),
    )
    readings = data_of(frame).facts["readings"]
    assert [name for name, reading in readings.items() if "an id" in reading] == ["phone"]


@pytest.mark.parametrize(
    ("texts", "kind"),
    [
        (["1.2.0", *["1.2.10", "1.2.11", "2.10.12"] * 9], columns.CATEGORY),
        ([f"1.{month}.22" for month in range(1, 13)], columns.DATE),
        (["01.02.10", "1.2.11"], columns.DATE),
        (["1.2.2010", "1.3.2010"], columns.DATE),
        ([f"{day}.2.10" for day in range(1, 29)], columns.DATE),
        (["31jan2024", "01FEB2024"], columns.DATE),
    ],
)
def test_versions_are_told_from_dates(texts, kind):
    cells = tables.read_whole([tables.from_python({"x": texts})])
    assert columns.read_column(cells, "x", as_category=False).column.kind == kind


@pytest.mark.parametrize(
    ("labels", "is_category"),
    [
        (["EU", "APAC"], True),
        (["ZA", "BW"], True),
        (["North", "South"], False),
        (["M", "F"], False),
    ],
)
def test_na_is_a_category_among_regions_and_the_export_agrees(labels, is_category):
    texts = [*labels, "NA", "", "n/a"] * 10
    cells = tables.read_whole([tables.from_python({"x": texts})])
    column = columns.fit_column(columns.read_column(cells, "x", False), np.arange(len(texts)))
    codes = columns.read_values(cells, column)
    assert (codes[2] != codes[3], codes[3] == codes[4]) == (is_category, True)
    assert export._codes(column, np.array(texts, object))[0].numpy().tolist() == codes.tolist()


def test_the_na_that_r_writes_among_states_is_a_gap():
    cells = tables.read_whole([tables.from_python({"x": ["CA", "TX", "NA", "CA"]})])
    assert columns.read_column(cells, "x", as_category=False).column.gap_share == 0.25


def test_a_model_that_took_na_for_a_gap_still_does():
    column = columns.Column("x", columns.CATEGORY, vocabulary=["eu", ""], shares=[0.5, 0.5])
    cells = tables.read_whole([tables.from_python({"x": ["NA", "EU"]})])
    assert columns.read_values(cells, column).tolist() == [1, 0]


def test_codes_survive_other_programs_and_many_unseen_ones_are_refused():
    column = columns.Column("shop", columns.CATEGORY, vocabulary=["1", "20"], shares=[0.5, 0.5])

    def read(*texts):
        cells = tables.read_whole([tables.from_python({"shop": texts})])
        columns.require_familiar(cells, [column], Counter())
        return columns.read_values(cells, column)

    assert read("1.0", "020", "20,0", "").tolist() == [0, 1, 1, -1]
    assert read("one", "20").tolist() == [-1, 1]
    with pytest.raises(UserError, match=r"did not see, such as 'one'.*--extrapolate"):
        read(*["one", "20"] * 10)


def test_unseen_categories_count_over_the_whole_table_so_far():
    column = columns.Column("shop", columns.CATEGORY, vocabulary=["a"], shares=[1.0])
    renamed, counts = tables.read_whole([tables.from_python({"shop": ["b"] * 30})]), Counter()
    columns.require_familiar(dataclasses.replace(renamed, first_row=101), [column], counts)
    with pytest.raises(UserError, match="did not see, such as 'b'"):
        columns.require_familiar(dataclasses.replace(renamed, first_row=131), [column], counts)


def test_the_export_and_the_reader_agree_on_accents_and_spaces():
    vocabulary = ["côte d'or", "서울", "new\xa0york"]
    column = columns.Column("x", columns.CATEGORY, vocabulary=vocabulary, shares=[0.3] * 3)
    texts = ["Co\u0302te d'Or", "\xa0CÔTE\u202fD'OR\u3000", unicodedata.normalize("NFD", "서울")]
    texts += ["New York", "cote d'or"]
    cells = tables.read_whole([tables.from_python({"x": texts})])
    assert columns.read_values(cells, column).tolist() == [0, 0, 1, 2, -1]
    assert export._codes(column, np.array(texts, object))[0].numpy().tolist() == [0, 0, 1, 2, -1]


def test_text_as_polars_stores_it(frame):
    views = pa.table(frame).cast(
        pa.schema({"x": pa.float64(), "treatment": pa.string_view(), "outcome": pa.int64()})
    )
    town = pa.array(np.resize(["Ayr", "Bath"], ROWS), pa.string_view())
    codes = pa.DictionaryArray.from_arrays(np.arange(ROWS, dtype=np.uint32) % 2, town[:2])
    readings = data_of(views.append_column("town", town).append_column("code", codes)).facts
    assert readings["readings"]["town"] == readings["readings"]["code"] != "not used"
