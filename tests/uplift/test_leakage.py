"""Columns that give the outcome away are left out or named, and honest ones are kept."""

import re

import numpy as np
import pytest

from zoo.files import tables
from zoo.problems.uplift.instances import Options
from zoo.problems.uplift.readers.files import read_trial
from zoo.problems.uplift.readers.screening import screen


class Shop:
    def __init__(self, rows, rate):
        self.rng, self.rows = np.random.default_rng(rows), rows
        self.arm = self.rng.integers(2, size=rows)
        self.age = self.rng.integers(18, 80, rows)
        self.bought = self.rng.random(rows) < rate * (1 + 0.2 * self.arm)
        self.spend = self.bought * self.rng.lognormal(3, 1, rows).round(2)

    def screened(self, outcome, features=None, known_before=None, **others):
        table = {"treatment": self.arm, "outcome": 1.0 * outcome, "age": self.age, **others}
        options = Options(control="0", features=features, known_before=known_before)
        trial = read_trial([tables.from_python(table)], options)
        return screen(trial, options, np.arange(self.rows))

    def only_where(self, rows, choices):
        return np.where(rows, self.rng.choice(choices, self.rows), "")

    def some(self, share):
        return self.rng.random(self.rows) < share


LEAKS = {
    "an amount": lambda s: s.spend,
    "an amount with gaps for 0": lambda s: np.where(s.bought, s.spend, np.nan),
    "an amount that is sometimes lost": lambda s: s.spend * s.some(0.8),
    "a noisy score": lambda s: s.bought + s.rng.normal(0, 0.05, s.rows),
    "a date of purchase": lambda s: s.only_where(s.bought, ["2025-03-14", "2025-03-21"]),
    "a rating by some buyers": lambda s: s.only_where(s.bought & s.some(0.6), list("12345")),
    "a way of paying": lambda s: s.only_where(s.bought, ["card", "cash"]),
    "a reason for not buying": lambda s: s.only_where(~s.bought, ["price", "size"]),
}


@pytest.mark.parametrize(("rows", "rate"), [(600, 0.15), (2_000, 0.6), (20_000, 0.004)])
@pytest.mark.parametrize("leak", LEAKS)
def test_a_leak_is_left_out(leak, rows, rate):
    shop = Shop(rows, rate)
    found = shop.screened(shop.bought, after=LEAKS[leak](shop))
    assert [column.name for column in found.features] == ["age"]
    assert found.readings["after"] == "not used: gives the outcome away"
    assert found.warnings[0].startswith("'after' gives the outcome away")


def test_an_amount_is_given_away_by_its_event_or_by_another_amount():
    shop = Shop(2_000, 0.2)
    assert len(shop.screened(shop.spend, bought=1 * shop.bought).features) == 1
    bill = shop.rng.lognormal(3, 1, shop.rows)
    assert len(shop.screened(bill, with_tax=1.2 * bill).features) == 1


def test_a_leak_that_is_asked_for_is_a_fault_unless_it_was_known_before():
    shop = Shop(2_000, 0.2)
    (fault,) = shop.screened(shop.bought, "age,spend", spend=shop.spend).faults
    assert re.match("'spend' follows the outcome.*--known_before", fault)
    found = shop.screened(shop.bought, known_before="spend", spend=shop.spend)
    assert (len(found.features), found.faults, found.warnings) == (2, [], [])


def test_what_the_table_cannot_prove_is_a_fault_until_a_flag_settles_it():
    shop = Shop(2_000, 0.2)
    bill, before = shop.rng.lognormal(3, 1, shop.rows), shop.rng.uniform(0, 5_000, shop.rows)
    profit = bill * shop.rng.lognormal(0, 0.3, shop.rows)
    for suspects in ({"profit": profit}, {"gold": bill > 30}, {"a": before, "b": before + bill}):
        (fault,) = shop.screened(bill, **suspects).faults
        assert fault.startswith(", ".join(map(repr, suspects)))
        found = shop.screened(bill, known_before=list(suspects), **suspects)
        assert (len(found.features), found.faults) == (1 + len(suspects), [])


def test_a_close_forerunner_of_the_outcome_is_cleared_by_an_effect_that_shows_beside_it():
    shop = Shop(2_000, 0.2)
    weight = shop.rng.normal(80, 15, shop.rows)
    found = shop.screened(weight - 2 * shop.arm + shop.rng.normal(0, 4, shop.rows), before=weight)
    assert (len(found.features), found.faults) == (2, [])


@pytest.mark.parametrize("rows", [100, 2_000, 20_000])
def test_strong_honest_features_are_kept_without_a_word(rows):
    shop = Shop(rows, 0.2)
    score, barred = shop.rng.normal(size=rows), shop.some(0.2)
    bought = (3 * score - 1 + shop.rng.logistic(size=rows) > 0) & ~barred
    past = shop.some(0.2) * shop.rng.lognormal(3, 1, rows)
    honest = {"score": score, "barred": barred, "past": past, "rare": shop.some(0.03)}
    for outcome in (
        bought,
        shop.some(0.99),
        score + shop.rng.normal(0, 0.8, rows) + 0.3 * shop.arm,
    ):
        found = shop.screened(outcome, **honest)
        assert (len(found.features), found.warnings, found.faults) == (5, [], [])
