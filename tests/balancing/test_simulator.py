import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo.core import noise, rollout
from zoo.problems.balancing import solution
from zoo.problems.balancing.generator import TraceMix, with_noise
from zoo.problems.balancing.instances import Trace
from zoo.problems.balancing.learning.network import BalancingPolicy
from zoo.problems.balancing.learning.simulator import BacklogSimulator
from zoo.problems.balancing.solvers import kernels, rules

SIZES = np.array([4.0, 6.0, 1.0, 3.0])
WORKED = Trace(np.array([0.0, 1.0, 2.0, 2.5]), SIZES, SIZES, np.array([1.0, 2.0]))


@pytest.mark.parametrize(
    ("rule", "servers", "times"),
    [
        ("round_robin", [0, 1, 0, 1], [4, 3, 3, 3]),
        ("lwl", [0, 1, 0, 1], [4, 3, 3, 3]),
        ("ect", [1, 1, 0, 0], [2, 4, 1, 3.5]),
        ("queued_work", [0, 0, 1, 1], [4, 9, 0.5, 1.5]),
        ("sed", [1, 0, 1, 1], [2, 6, 0.5, 1.5]),
    ],
)
def test_a_worked_trace(rule, servers, times):
    assert rules.PUBLISHED_RULES[rule](WORKED).tolist() == servers
    assert solution.completion_times(WORKED, np.array(servers)).tolist() == times


def test_ties_go_to_the_server_that_suits_the_rule():
    assert rules.RULES["lwl"](WORKED).tolist() == [1, 0, 1, 1]
    assert rules.RULES["jsq"](WORKED)[0] == 1
    assert rules.RULES["sed"](WORKED)[:2].tolist() == [1, 0]


@pytest.mark.parametrize("rule", rules.RULES)
@settings(max_examples=10)
@given(rates=st.permutations([0.5, 1.0, 1.0, 2.0, 4.0]))
def test_no_rule_depends_on_the_order_of_the_servers(rule, rates):
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 9, 200).astype(float)
    arrival = rng.integers(3, size=200).cumsum().astype(float)

    def times(rates):
        trace = Trace(arrival, sizes, sizes, np.array(rates))
        return solution.completion_times(trace, rules.RULES[rule](trace)).tolist()

    assert times(rates) == times(sorted(rates))


def test_rules_see_estimates_and_idle_servers_but_pay_true_sizes():
    misled = dataclasses.replace(
        WORKED, estimate=np.array([0.5, 100.0, 1.0, 3.0]), size=SIZES / [1, 6, 1, 1]
    )
    assert rules.PUBLISHED_RULES["lwl"](misled).tolist() == [0, 1, 1, 1]
    assert solution.completion_times(misled, np.array([0, 1, 1, 1])).tolist() == [4, 0.5, 0.5, 1.5]


def test_a_server_that_overruns_its_estimate_does_not_pass_for_idle():
    trace = Trace(np.array([0.0, 5.0]), np.array([100.0, 1.0]), np.ones(2), np.ones(2))
    assert rules.RULES["lwl"](trace).tolist() == rules.RULES["ect"](trace).tolist() == [0, 1]


@tf.function(autograph=False)
def play(traces, keys):
    return rollout.play_sampled(POLICY, SIMULATOR, traces, keys)


POLICY, SIMULATOR = BalancingPolicy(width=4), BacklogSimulator(tail_weight=0.5)


@settings(max_examples=25)
@given(st.integers(0, 2**32 - 1), st.booleans())
def test_the_recurrence_equals_the_queues(seed, floors):
    rng = np.random.default_rng(seed)
    trace = TraceMix(published_share=0).trace((1, 5), None, int(rng.integers(1, 41)), rng)
    trace = dataclasses.replace(
        trace, size=trace.size * 9, arrival=trace.arrival * 9, floors=floors
    )
    trace = with_noise(trace, 0.5, rng)
    played = play(SIMULATOR.stack([trace], 40, 5), noise.split(np.uint64([seed]), 2))
    valid = played.valid[0, 1]
    servers = played.action[0, 1][valid].numpy()
    times = solution.completion_times(trace, servers) / trace.typical_duration
    np.testing.assert_allclose(
        -played.reward[0, 1][valid], times + times**2 / 2, rtol=1e-5, atol=1e-6
    )
    assert not played.reward[0, 1][~valid].numpy().any()
    scored = played.scored_by(POLICY).log_prob
    np.testing.assert_allclose(scored, played.log_prob, atol=1e-5)


def test_every_row_of_the_reference(public_data):
    from benchmarks.balancing.public import read_rows, times_under, traces_of

    for setting, mean in (("ten_uniform", 1339.0), ("ten_pareto", 872.9)):
        assert times_under("lwl", setting, traces_of(setting)).mean() == pytest.approx(
            mean, abs=0.05
        )
    for row in read_rows("reference.csv"):
        traces = traces_of(row["setting"], row["trace"])
        times = times_under(row["policy"], row["setting"], traces, rules.PUBLISHED_RULES)
        found = times.sum(), pytest.approx(np.percentile(times, 99), abs=0.5)
        assert found == (int(row["total_time"]), int(row["p99_jct"])), row


def test_the_replay(public_data):
    from zoo.problems.balancing.instances import SETTINGS

    table = np.loadtxt(
        public_data / "balancing" / "replay_ten_uniform.csv", delimiter=",", skiprows=1
    )
    arrival, size, servers, finish, reward = table[:, :5].T.copy()
    rates, work = np.array(SETTINGS["ten_uniform"].rates), np.zeros((len(table), 10))
    found = kernels.dispatch(
        kernels.GIVEN, arrival, size, size, rates, True, servers.astype(int), work
    )
    np.testing.assert_array_equal(found, finish)
    np.testing.assert_array_equal(work, table[:, 5:])
    in_system = np.tril(
        (found - arrival[:, None]).clip(0, np.diff(arrival, append=np.inf)[:, None])
    )
    np.testing.assert_array_equal(-in_system.sum(axis=1), reward)
