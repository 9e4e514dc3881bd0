import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.uplift.honesty import coverage
from zoo.evaluation.statistics import standard_error
from zoo.problems.uplift.generator import generate_offers
from zoo.problems.uplift.judge import estimators
from zoo.problems.uplift.solvers import allocation

SEEN = estimators.Observed(
    np.array([0, 0, 1, 1]), np.array([1.0, 3, 4, 8]), np.array([0.5, 0.25, 0.5, 0.8])
)
CHOICE = np.array([0, 1, 1, 0])


def qini(score, treated, outcome, weights=None):
    weights = np.ones(len(score)) if weights is None else weights
    return estimators.qini_and_auuc(1.0 * score, treated.astype(bool), 1.0 * outcome, weights)


def test_estimators_worked_by_hand():
    # w = (2, 0, 2, 0) and v = (2, 4, 0, 0).
    assert estimators.umg(SEEN, CHOICE)["mean"] == pytest.approx((10 - 14) / 4)
    assert estimators.self_normalized_umg(SEEN, CHOICE)["mean"] == pytest.approx(10 / 4 - 14 / 6)
    gains = estimators.doubly_robust_gains(SEEN, np.tile([2.0, 5], (4, 1)))
    np.testing.assert_allclose(gains, [[0, 5], [0, -1], [0, 1], [0, 6.75]])


def test_only_the_self_normalised_gain_ignores_a_shift():
    shifted = SEEN._replace(outcome=SEEN.outcome + 100)
    assert estimators.self_normalized_umg(shifted, CHOICE) == pytest.approx(
        estimators.self_normalized_umg(SEEN, CHOICE)
    )
    assert estimators.umg(shifted, CHOICE)["mean"] < -10
    assert estimators.self_normalized_umg(SEEN, 1 - SEEN.arm) is None


def test_copies_within_a_cluster_add_no_certainty():
    values = np.random.default_rng(0).normal(size=30)
    copied = standard_error(np.repeat(values, 5), 2 * np.repeat(np.arange(30), 5))
    assert copied == pytest.approx((values.std(ddof=1) / 30**0.5, 29))


def test_intervals_cover_the_truth():
    shares = coverage(experiments=300, rows=2000)
    assert shares.pop("the same, ignoring the groups") < 0.85
    assert all(0.91 <= share <= 0.985 for share in shares.values()), shares


def test_qini_and_auuc_of_a_small_ranking():
    treated, outcome = (np.array(list(map(int, bits))) for bits in ("1011001010", "1010101001"))
    assert qini(-np.arange(10), treated, outcome) == pytest.approx((0.454955, 0.490885), abs=1e-6)


@pytest.mark.parametrize(
    ("seed", "base", "share", "expected"),
    [
        (0, 0.1, 0.5, (0.08644922, 0.05377159)),
        (1, 0.8, 0.2, (0.02366869, 0.07965119)),
        (2, 0.4, 0.8, (0.04928168, 0.05220561)),
    ],
)
def test_tied_scores_agree_with_scikit_uplift_in_any_row_order(seed, base, share, expected):
    """The expected values are those of scikit-uplift 0.5.1."""
    rng = np.random.default_rng(seed)
    score, treated = rng.integers(0, 12, 500), rng.random(500) < share
    outcome = rng.random(500) < base + 0.015 * score * treated
    for order in (np.arange(500), np.lexsort((outcome, treated))):
        assert qini(score[order], treated[order], outcome[order]) == pytest.approx(
            expected, abs=1e-7
        )


def test_weights_undo_unequal_assignment():
    rng = np.random.default_rng(0)
    kind = rng.integers(2, size=200_000)
    chance = np.where(kind, 0.9, 0.1)
    treated = rng.random(len(kind)) < chance
    outcome = kind + 0.2 * treated
    curve = estimators.rank_curves(
        kind, treated, outcome, 0.5 / np.where(treated, chance, 1 - chance)
    )
    np.testing.assert_allclose(curve.uplift[1:] / curve.rows[1:], 0.2, atol=0.02)


def test_a_negative_mean_effect_does_not_flip_a_good_ranking():
    rng = np.random.default_rng(0)
    score, treated = rng.random(20_000), rng.random(20_000) < 0.5
    outcome = rng.random(20_000) < 0.6 + treated * (0.4 * score - 0.4)
    assert min(qini(score, treated, outcome)) > 0.05 > 0 > max(qini(-score, treated, outcome))


def test_an_amount_gets_no_normalised_score():
    assert qini(np.arange(4), SEEN.arm, SEEN.outcome) == (None, None)


def test_offers_is_the_documented_draw():
    assert generate_offers(20_000, 0).table["outcome"][:2] == pytest.approx(
        [3.680136, 2.252798], abs=1e-6
    )


@given(st.integers(0, 2**32), st.sampled_from([1, 3, 2000]), st.floats(0, 1))
def test_a_rule_keeps_the_budget_and_uses_it(seed, kinds, budget):
    rng, rows = np.random.default_rng(seed), 2000
    costs, kind = np.array([0, 0.2, 0.5, 1.0]), rng.integers(kinds, size=rows)
    net = (rng.normal(size=(kinds, 4)) * [0, 1, 1, 1])[kind]
    tickets = rng.random(kinds)[kind]
    rule = allocation.fit_rule(net, costs, budget, tickets)

    def spend(won):
        dear, cheap = (allocation.choose(net, costs, each) for each in rule[:2])
        return costs[np.where(won, dear, cheap)].mean()

    served = spend(tickets < rule.cutoff)
    solved = spend(allocation.row_tickets(1, rows) < rule.row_share) if rule.row_share else served
    wanted = costs[allocation.choose(net, costs, 0)].mean()
    assert served <= budget + 1e-9
    assert min(budget, wanted) - 0.05 <= solved <= budget + 0.01


def test_the_best_single_arm_depends_on_the_budget():
    means, costs = np.array([0, 1.0, 3]), np.array([0, 1.0, 10])
    assert [allocation.best_single_arm(means, costs, b) for b in (None, 1, 0)] == [2, 1, 0]
    assert allocation.best_single_arm(-means, costs, None) == 0
