"""The methods that need no network, against hand-worked cases and brute force."""

import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from zoo.core.methods import Budget
from zoo.problems.placement import solution
from zoo.problems.placement.instances import empty_cluster
from zoo.problems.placement.solvers import capacity, exchange, mixes, rules, search
from zoo.problems.placement.solvers.rates import Rates

APPS, SLOTS = ["cache", "server", "batch"], 3
BUDGET = Budget(iterations=20)


def rates_from(table):
    return Rates(lambda counts: table[mixes.rank(counts.astype(int), SLOTS)], len(APPS), SLOTS)


def worked_rates():
    """Each neighbour costs 0.1, and a server beside a cache runs twice as fast."""
    listed = mixes.list_mixes(len(APPS), SLOTS)
    table = (1.1 - 0.1 * listed.sum(axis=1, keepdims=True)) * (listed > 0)
    table[:, 1] *= 1 + (listed[:, 0] > 0)
    return rates_from(table)


def cluster_of(nodes, containers, **changes):
    changes = {k: np.array(v) if isinstance(v, list) else v for k, v in changes.items()}
    return dataclasses.replace(empty_cluster(APPS, SLOTS, nodes, containers), **changes)


def methods(rates):
    return {
        **{
            name: search.in_one_pass(lambda cluster, rule=rule: rule(cluster, rates), rates)
            for name, rule in rules.RULES.items()
        },
        "greedy_search": search.with_search(None, rates, use_program=False),
        "exact": search.with_search(None, rates),
    }


@pytest.mark.parametrize(("apps", "slots"), [(1, 1), (1, 5), (4, 1), (3, 4), (7, 8)])
def test_mixes_are_listed_once_each_in_rank_order(apps, slots):
    listed = mixes.list_mixes(apps, slots)
    assert len(np.unique(listed, axis=0)) == len(listed) == mixes.count_mixes(apps, slots)
    assert listed.sum(axis=1).max() == slots
    assert mixes.rank(listed, slots).tolist() == list(range(len(listed)))


def test_a_worked_batch():
    got = {name: f(cluster_of(3, [1, 2, 2]), BUDGET) for name, f in methods(worked_rates()).items()}
    assert got["round_robin"]["nodes"] == [
        {"cache": 1, "batch": 1},
        {"server": 1, "batch": 1},
        {"server": 1},
    ]
    assert got["round_robin"]["throughput"] == pytest.approx((4 * 0.9 + 1) / 5)
    assert got["greedy"]["nodes"] == [{"cache": 1, "server": 2}, {"batch": 1}, {"batch": 1}]
    assert got["exact"]["throughput"] == pytest.approx((0.8 + 2 * 1.6 + 2) / 5)
    assert got["exact"]["app_throughput"] == pytest.approx(
        {"cache": 0.8, "server": 1.6, "batch": 1}
    )
    assert got["exact"]["worst_throughput"] == 0.8
    assert [answer["optimal"] for answer in got.values()] == [False, False, False, True]


def brute_force(cluster, rates):
    """The best mean throughput of any valid placement, or None."""
    listed, table = rates.listed
    options = [
        [
            (mix, float(mix @ rate))
            for mix, rate in zip(listed, table, strict=True)
            if (mix >= cluster.running[node]).all()
            and (mix <= cluster.allowed[node] * cluster.max_replicas).all()
            and mix.sum() <= cluster.slots[node]
            and (rate[mix > 0] >= cluster.min_throughput).all()
        ]
        for node in range(len(cluster.slots))
    ]
    totals = cluster.containers + cluster.running.sum(axis=0)
    values = [
        sum(value for _, value in chosen)
        for chosen in itertools.product(*options)
        if (sum(mix for mix, _ in chosen) == totals).all()
    ]
    return max(values) / max(totals.sum(), 1) if values else None


@settings(max_examples=150)
@given(st.integers(0, 2**32 - 1))
@pytest.mark.slow
def test_every_method_places_validly_or_refuses_only_the_impossible(seed):
    rng = np.random.default_rng(seed)
    listed = mixes.list_mixes(len(APPS), SLOTS)
    rates = rates_from(rng.uniform(0.2, 1.5, listed.shape).round(2) * (listed > 0))
    running = (rng.random((3, 3)) < 0.1).astype(int)
    cluster = cluster_of(
        3,
        rng.integers(3, size=3),
        running=running,
        slots=np.maximum(rng.integers(2, 4, size=3), running.sum(axis=1)),
        allowed=(rng.random((3, 3)) < 0.8) | (running > 0),
        max_replicas=rng.integers(1, 4, size=3),
        min_throughput=rng.choice([0, 0.4, 0.6]),
    )
    optimum = brute_force(cluster, rates)
    for name, method in methods(rates).items():
        if optimum is None:
            with pytest.raises(zoo.UserError, match=r"too few|no placement meets"):
                method(cluster, BUDGET)
            continue
        answer = method(cluster, BUDGET)
        counts = np.array([[node.get(app, 0) for app in APPS] for node in answer["nodes"]])
        assert solution.is_valid(cluster, counts, rates)
        assert answer["throughput"] <= optimum + 1e-9
        if name == "exact":
            assert (answer["optimal"], answer["throughput"]) == (True, pytest.approx(optimum))


@pytest.mark.parametrize(
    ("counts", "fault"),
    [
        ([[1, 1, 2], [0, 0, 0]], "runs 4 containers, 1 more than its 3 slots"),
        ([[0, 2, 0], [0, 0, 0]], "runs 2 of 'server', 1 more than max_replicas"),
        ([[0, 0, 0], [1, 0, 0]], "node 1 runs 1 of 'cache', but is not among"),
        ([[0, 0, 3], [0, 0, 0]], "'batch' on node 0 runs at 0.8, 0.05 below min_throughput"),
    ],
)
def test_the_checker_finds_each_fault(counts, fault):
    allowed = [[True] * 3, [False, True, True]]
    cluster = cluster_of(2, [0, 0, 0], max_replicas=[3, 1, 3], allowed=allowed, min_throughput=0.85)
    assert fault in solution.broken_node(cluster, np.array(counts), worked_rates())


def test_a_stuck_pass_is_answered_by_search_and_says_so():
    # Greedy puts the server beside the cache, and then the batch jobs lack a second node.
    cluster = cluster_of(2, [1, 1, 2], max_replicas=[1, 1, 1], slots=[2, 2])
    answer = methods(worked_rates())["greedy"](cluster, BUDGET)
    assert answer["stuck"] == {"unplaced": 1, "throughput": pytest.approx((0.9 + 1.8 + 1) / 4)}
    assert [node["batch"] for node in answer["nodes"]] == [1, 1]


def test_refusals_say_which_and_by_how_much():
    with pytest.raises(zoo.UserError, match=r"7 containers .* 6 free slots: 1 too few"):
        capacity.fit(cluster_of(2, [3, 3, 1]))
    allowed = [[True] * 3, [False, False, True], [False, False, True]]
    with pytest.raises(
        zoo.UserError,
        match="allowed_nodes, there is room for 3 of the 5 containers of 'cache', 'server': 2 too",
    ):
        capacity.fit(cluster_of(3, [3, 2, 1], allowed=allowed))
    with pytest.raises(zoo.UserError, match=r"0\.85: at most 4 of the 5 containers"):
        methods(worked_rates())["greedy"](cluster_of(2, [0, 0, 5], min_throughput=0.85), BUDGET)


def test_without_a_proof_a_batch_is_not_called_impossible():
    rates = worked_rates()
    rates.can_list = False
    with pytest.raises(zoo.ZooError, match="one may exist") as raised:
        methods(rates)["greedy"](cluster_of(2, [0, 0, 5], min_throughput=0.85), BUDGET)
    assert not isinstance(raised.value, zoo.UserError)


def test_restarts_reach_a_floor_that_one_descent_misses():
    listed, missed = mixes.list_mixes(len(APPS), SLOTS), 0
    for rng in np.random.default_rng(0).spawn(40):
        rates = rates_from(rng.uniform(0.2, 1.5, listed.shape).round(2) * (listed > 0))
        cluster = cluster_of(3, [2, 3, 2], min_throughput=0.6)
        if brute_force(cluster, rates) is not None:
            descended = exchange.improve(cluster, capacity.fit(cluster), rates, range(50), 0)
            missed += not solution.is_valid(cluster, descended, rates)
            rates.can_list = False
            assert methods(rates)["greedy"](cluster, BUDGET)["worst_throughput"] >= 0.6
    assert missed


def test_trades_lift_a_poor_placement_to_the_optimum():
    rates, cluster = worked_rates(), cluster_of(4, [2, 4, 2])
    poor = np.array([[2, 0, 0], [0, 2, 0], [0, 2, 0], [0, 0, 2]])
    improved = exchange.improve(cluster, poor, rates, range(50), seed=0)
    assert solution.mean_throughput(cluster, improved, rates) == pytest.approx(10 / 8)
