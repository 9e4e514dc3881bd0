"""Keeping the time limit, on a clock that moves only when the test says so."""

import subprocess
import time

import numpy as np
import pytest
from scipy import optimize

from zoo.core.methods import Budget
from zoo.problems.placement.instances import empty_cluster
from zoo.problems.placement.solvers import exact, exchange, highs, mixes, rules, search
from zoo.problems.placement.solvers.rates import Rates

CLUSTER = empty_cluster("abc", 3, 5, np.array([4, 4, 3]))
KNAPSACK = {
    "c": [-5, -4],
    "integrality": [1, 1],
    "constraints": optimize.LinearConstraint([[6, 4]], 0, 14),
}


@pytest.fixture
def rates():
    table = np.random.default_rng(0).uniform(0.2, 1.5, (mixes.count_mixes(3, 3), 3))
    return Rates(lambda counts: table[mixes.rank(counts.astype(int), 3)] * (counts > 0), 3, 3)


@pytest.fixture
def now(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def taking(seconds, now, function):
    def slowly(*args, **kwargs):
        now[0] += seconds
        return function(*args, **kwargs)

    return slowly


def test_the_first_answer_and_the_trades_share_one_limit(monkeypatch, now, rates):
    monkeypatch.setattr(rules, "greedy", taking(0.5, now, rules.greedy))
    monkeypatch.setattr(exchange, "_trade", taking(0.2, now, lambda *_: True))

    def program(cluster, rates, limit):
        now[0] = limit.deadline

    monkeypatch.setattr(exact, "most_throughput", program)
    search.with_search(None, rates)(CLUSTER, Budget(1))
    assert 0.8 < now[0] <= 1


@pytest.mark.parametrize(("limit", "passes"), [(1, 0), (5, 1)])
def test_the_network_gets_its_pass_only_if_there_is_time(now, rates, limit, passes):
    calls = []

    def place(cluster):
        calls.append(cluster)
        return rules.greedy(cluster, rates)

    search.with_search(place, rates, use_program=False, start_up=3)(CLUSTER, Budget(limit))
    assert len(calls) == passes


def test_a_large_program_is_never_solved_in_this_process(monkeypatch, now):
    monkeypatch.setattr(optimize, "milp", None)
    assert highs.run("milp", KNAPSACK, 0.5, is_small=False) is None
    assert highs.run("milp", KNAPSACK, np.inf, is_small=False).x.round().tolist() == [1, 2]


def test_a_run_that_outlasts_its_slice_goes_on_in_a_child(monkeypatch, now, rates):
    expected = exact.most_throughput(CLUSTER, rates, exact.Limit(branchings=100))
    real, calls = optimize.milp, []

    def out_of_time(**arguments):
        calls.append(arguments["options"]["time_limit"])
        return real(**arguments | {"options": {"time_limit": 0, "presolve": False}})

    monkeypatch.setattr(optimize, "milp", out_of_time)
    found = exact.most_throughput(CLUSTER, rates, exact.Limit(branchings=100))
    assert (found.counts.tolist(), found.proved) == (expected.counts.tolist(), True)
    assert max(calls) < 1


def test_a_child_is_ended_at_the_deadline(monkeypatch, now):
    def overrun(command, timeout, **_):
        now[0] += timeout
        raise subprocess.TimeoutExpired(command, timeout)

    monkeypatch.setattr(subprocess, "run", overrun)
    assert highs.run("milp", KNAPSACK, 3, is_small=False) is None
    assert now[0] == 3
