"""The NumPy solvers: limits on a table, the ridge regression and the policy tree."""

import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from zoo.problems.uplift.solvers import limits, policy_tree, ridge
from zoo.problems.uplift.solvers.limits import Limits


def total(per_arm, arm):
    return per_arm[np.arange(len(per_arm)), arm].sum(axis=-1)


def keeps(wanted, costs, arm):
    """Checks one assignment `[N]`, or many `[M, N]`."""
    fits = total(costs, arm) <= (np.inf if wanted.budget is None else wanted.budget + 1e-7)
    if wanted.treated is not None:
        fits &= (arm > 0).sum(axis=-1) == wanted.treated
    for index, most in wanted.capacities.items():
        fits &= (arm == index).sum(axis=-1) <= most
    return fits


def table(seed, rows, arms, decimals):
    rng = np.random.default_rng(seed)
    net, costs = (
        rng.normal(0.3, 1, (rows, arms)),
        rng.uniform(0, 3, (rows if seed % 2 else 1, arms)),
    )
    offers = np.arange(arms) > 0
    return net.round(decimals) * offers, np.broadcast_to(costs.round(1) * offers, net.shape)


@settings(max_examples=60)
@given(
    st.integers(0, 10_000),
    st.integers(1, 7),
    st.none() | st.sampled_from([0, 0.3, 2, 5.5]),
    st.none() | st.integers(0, 4),
    st.dictionaries(st.integers(1, 2), st.integers(0, 3)),
)
def test_limits_give_what_trying_every_assignment_gives(seed, rows, budget, treated, capacities):
    wanted, (net, costs) = Limits(budget, treated, capacities), table(seed, rows, 3, seed % 3)
    every = np.array(list(itertools.product(range(3), repeat=rows)))
    assume(wanted != Limits() and keeps(wanted, costs, every).any())
    arm = limits.assign(net, costs, wanted, limits.cheapest(costs, wanted))
    assert keeps(wanted, costs, arm)
    best = total(net, every)[keeps(wanted, costs, every)].max()
    assert total(net, arm) == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize("decimals", [0, 9], ids=["ties", "distinct"])
@pytest.mark.parametrize("seed", [0, 1])
def test_all_limits_bind_together_on_a_large_table(seed, decimals):
    net, costs = table(seed, 50_000, 4, decimals)
    free = limits.assign(net, costs, top := Limits(None, 9_000), limits.cheapest(costs, top))
    assert total(net, free) == pytest.approx(np.sort(net[:, 1:].max(axis=1))[-9_000:].sum())
    wanted = Limits(0.9 * total(costs, free), 9_000, {1: 500})
    arm = limits.assign(net, costs, wanted, limits.cheapest(costs, wanted))
    assert keeps(wanted, costs, arm)
    assert 0.8 * total(net, free) < total(net, arm) <= total(net, free)


@pytest.mark.parametrize("dear", [1e4, 1e9, 1e15, 1e300])
@pytest.mark.parametrize(
    "wanted",
    [Limits(5.0), Limits(5.0, 2), Limits(None, 2), Limits(None, None, {1: 1, 2: 1})],
    ids=str,
)
def test_one_huge_price_does_not_hide_the_others(wanted, dear):
    costs = np.tile([0, 2, 2.1, dear], (10, 1))
    net = np.outer(np.arange(10.0), [0, 1, 1.001, 1]) - costs
    arm = limits.assign(net, costs, wanted, limits.cheapest(costs, wanted))
    assert arm[:8].tolist() == [0] * 8
    assert sorted(arm[8:]) == ([1, 2] if wanted.capacities else [1, 1])


@pytest.mark.parametrize(
    ("budget", "prices", "treated"),
    [(1e308, [2, 4], 10), (1e-300, [2, 4], 0), (0.6, [0.1, 7], 6), (6 - 1e-9, [2, 4], 2)],
)
def test_any_size_of_budget_is_kept_exactly(budget, prices, treated):
    costs, net = np.tile([0.0, *prices], (10, 1)), np.tile([0.0, 3, 1], (10, 1))
    assert limits.assign(net, costs, Limits(budget), np.zeros(10, int)).sum() == treated


@settings(max_examples=60, deadline=None)
@given(st.integers(0, 10_000))
def test_prices_of_very_different_sizes_never_break_the_budget(seed):
    rng = np.random.default_rng(seed)
    costs = 10.0 ** rng.integers(-9, 12, (rng.choice([1, 30]), 4)) * [0, 1, 1, 1] + np.zeros(
        (30, 4)
    )
    net, budget = rng.uniform(0, 9, (30, 4)) * [0, 1, 1, 1], 2 * rng.choice(costs.ravel())
    arm = limits.assign(net, costs, Limits(budget), np.zeros(30, int))
    assert total(costs, arm) <= budget * (1 + 1e-12)
    assert total(net, arm) >= net[costs <= budget].max()


def test_equal_rows_share_a_limit_throughout_the_table():
    net, wanted = np.tile([0.0, 1], (1000, 1)), Limits(budget=25.0)
    arm = limits.assign(net, net / 10, wanted, limits.cheapest(net / 10, wanted))
    assert arm.sum() == 250
    assert 100 < arm[:500].sum() < 150


def design(rng, rows, features, levels=()):
    dense = np.column_stack([np.ones(rows), rng.normal(size=(rows, features))])
    codes = (
        rng.integers(-1, levels, size=(rows, len(levels))) if levels else np.zeros((rows, 0), int)
    )
    return ridge.Design(dense, np.array([ridge.FREE, *[0] * features]), codes, levels)


@pytest.mark.parametrize("active", [2, 60], ids=["sparse", "dense"])
def test_the_ridge_beats_least_squares_whether_effects_are_few_or_many(active):
    rng = np.random.default_rng(0)
    inputs = design(rng, 400, 60)
    truth = np.r_[5, rng.choice([-0.4, 0.4], active) / active**0.5, np.zeros(60 - active)]
    target = inputs.dense @ truth + rng.normal(size=400)
    fits = ridge.fit(inputs, target, np.ones(400)), np.linalg.lstsq(inputs.dense, target)[0]
    ours, plain = (np.sum((fit - truth) ** 2) for fit in fits)
    assert ours < (0.3 if active == 2 else 0.7) * plain


def test_a_category_is_shrunk_by_how_much_its_levels_really_differ():
    rng = np.random.default_rng(0)
    inputs, effects = design(rng, 6000, 1, [100, 100]), rng.normal(size=100)
    target = np.append(effects, 0)[inputs.codes[:, 0]] + rng.normal(size=6000)
    telling, idle = np.split(ridge.fit(inputs, target, np.ones(6000))[2:], 2)
    assert np.std(telling - effects) < 0.15
    assert np.std(idle) < 0.04  # Plain means would have a deviation of 0.13.


def test_poisson_regression_finds_a_rate_that_multiplies():
    inputs = design(rng := np.random.default_rng(0), 40_000, 2)
    counts = rng.poisson(0.05 * np.exp(inputs.dense[:, 1]))
    np.testing.assert_allclose(ridge.fit_log_linear(inputs, counts), [-0.5, 1, 0], atol=0.06)


def test_the_tree_finds_a_gain_that_no_single_question_shows():
    answers = np.random.default_rng(0).random((2000, 8)) < 0.5
    pays = answers[:, 2] ^ answers[:, 5]
    net = np.column_stack([0.0 * pays, 2.0 * pays - 1])
    tree = policy_tree.fit(answers, net, 0 * net, None)
    np.testing.assert_array_equal(policy_tree.choose(tree, answers), pays)
    assert len(tree) == 4


@given(st.integers(0, 1000), st.sampled_from([0, 0.1, 0.5, 5]))
@settings(max_examples=20)
def test_a_tree_has_three_levels_covers_each_row_once_and_keeps_the_budget(seed, budget):
    net, costs = table(seed, 300, 3, 9)
    answers = np.column_stack([net[:, 1:] > edge for edge in (0, 0.5, 1, 1.5)])
    tree = policy_tree.fit(answers, net, costs, budget)
    assert max(len(leaf.path) for leaf in tree) <= 3
    assert (sum(leaf.holds(answers) for leaf in tree) == 1).all()
    assert total(costs, policy_tree.choose(tree, answers)) <= 300 * budget + 1e-9
