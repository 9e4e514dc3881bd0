"""Dispatching without knowing sizes: the calibration, the queues and the live dispatcher."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from zoo.core import loops
from zoo.core.methods import Budget
from zoo.problems.balancing import PROBLEM, Dispatcher, solution
from zoo.problems.balancing.generator import TraceMix, with_noise, without_estimates
from zoo.problems.balancing.instances import Trace
from zoo.problems.balancing.learning import calibration, decoding
from zoo.problems.balancing.learning.network import BalancingPolicy
from zoo.problems.balancing.learning.simulator import InFlightSimulator
from zoo.problems.balancing.solvers import rules

from helpers import ROOT, read_metrics

RATES, FILE = np.array([1.0, 1.0, 2.5, 4.0]), ROOT / "testdata" / "balancing" / "trace.csv"
OLD = ROOT / "testdata" / "runs" / "balancing"  # It has no corrector.
RNG = np.random.default_rng(0)
EXACT = TraceMix(load=(0.9, 0.9), noisy_share=0).trace((4, 4), RATES, 500, RNG)
MOSTLY_ZERO = dataclasses.replace(EXACT, estimate=EXACT.size * (RNG.random(500) < 0.1))


@pytest.fixture(scope="module")
def shipped():
    return zoo.load("balancing")


def fitted(estimate, size):
    sums = calibration.sums(tf.constant(estimate), tf.constant(size), size > 0)
    return calibration.Calibration(tf.concat([sums[:1], sums[1:] / sums[0]], 0))


@pytest.mark.parametrize("noise", [0.5, 2.0])
def test_calibration_finds_the_mean_size_and_the_mean_rest_of_a_running_job(noise):
    rng = np.random.default_rng(0)
    size = rng.lognormal(3, 0.7, 400_000)
    estimate = size * rng.lognormal(-5, noise, len(size))
    fit, probe = fitted(estimate, size), np.quantile(estimate, 0.8)
    alike = size[np.abs(np.log(estimate / probe)) < 0.05]
    assert fit.mean_size(probe).numpy() == pytest.approx([alike.mean()], rel=0.02)
    rest = fit.mean_rest(probe, np.float64(30)).numpy()
    assert rest == pytest.approx([alike[alike > 30].mean() - 30], rel=0.05)


def test_exact_estimates_are_kept_and_equal_ones_are_ignored():
    size = np.array([1.0, 4.0, 16.0])
    exact, useless = fitted(size * 1.01, size), fitted(np.ones(3), size)
    assert exact.mean_rest(np.float64(10), np.array([4.0, 12.0])).numpy().tolist() == [6, 0]
    expected = useless.mean_size(np.array([0.0, 1.0, 50.0])).numpy()
    assert expected == pytest.approx([4 * np.exp(np.log(size).var() / 2)] * 3)


@tf.function(autograph=False)
def queues_under(traces, servers):
    simulator = InFlightSimulator()

    def advance(state, job):
        seen = state.known.jobs, state.known.finished[..., 0]
        return simulator.step(traces, state, servers[None, None, job], None)[0], seen

    return loops.scan(advance, simulator.reset(traces, tf.zeros([1, 1], tf.uint64)), 40)[1]


@settings(max_examples=25)
@given(st.integers(0, 2**32 - 1))
def test_the_simulator_shows_the_jobs_that_the_independent_queues_hold(seed):
    rng = np.random.default_rng(seed)
    trace = with_noise(
        TraceMix(published_share=0, surge_share=1).trace((3, 3), None, 40, rng), 1, rng
    )
    servers = rng.integers(3, size=40, dtype=np.int32)
    jobs, finished = tf.nest.map_structure(
        lambda x: x.numpy()[0, 0], queues_under(InFlightSimulator().stack([trace], 40, 3), servers)
    )
    finish = trace.arrival + solution.completion_times(trace, servers)
    start = finish - trace.durations(trace.size, servers)
    for job, now in enumerate(trace.arrival):
        assert finished[: job + 1].sum() == (finish[:job] <= now).sum()
        for server in range(3):
            held = np.flatnonzero((servers[:job] == server) & (finish[:job] > now))
            estimates, age = trace.estimate[held], (now - start[held[:1]]).sum()
            expected = len(held), estimates[:1].sum(), age, estimates[1:].sum()
            assert [x[job, server] for x in jobs] == pytest.approx(expected, abs=1e-9)


def test_the_rules_of_a_proxy_on_a_worked_trace():
    sizes = np.array([1.0, 9.0, 9.0, 1.0])
    trace = Trace(np.array([0.0, 0.1, 0.2, 0.3]), sizes, sizes, np.array([1.0, 3.0]))
    assert rules.RULES["lor"](trace).tolist() == [1, 0, 1, 1]
    assert rules.RULES["p2c"](trace).tolist() == [1, 0, 1, 1]
    assert rules.blend(trace, 0.0).tolist() == rules.PUBLISHED_RULES["lwl"](trace).tolist()
    assert rules.blend(trace, 1.0).tolist() == rules.PUBLISHED_RULES["ect"](trace).tolist()


def test_two_choices_are_different_servers_drawn_by_rate():
    idle = Trace(np.arange(20_000.0), np.zeros(20_000), np.zeros(20_000), np.array([2.0, 1, 1]))
    shares = np.bincount(rules.RULES["p2c"](idle), minlength=3) / len(idle)
    assert shares == pytest.approx([5 / 6, 1 / 6, 0], abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    "trace",
    [EXACT, with_noise(EXACT, 0.5, RNG), without_estimates(EXACT), MOSTLY_ZERO],
    ids=["exact", "noisy", "none", "zeros"],
)
def test_the_live_dispatcher_decides_as_the_simulated_policy_does(shipped, trace):
    answer = PROBLEM.served(shipped.record.arguments, shipped.predict)(trace, Budget())
    assert answer["servers"] == decoding.Replayer(shipped.network)([trace])[0].tolist()


@pytest.mark.slow
def test_the_unit_of_the_estimates_hardly_matters(shipped):
    noisy = with_noise(EXACT, 0.3, RNG)
    traces = [dataclasses.replace(noisy, estimate=noisy.estimate * k) for k in (1, 1e-6, 1e6)]
    choices = decoding.Replayer(shipped.network)(traces)
    means = [solution.completion_times(noisy, each).mean() for each in choices]
    assert means == pytest.approx([means[0]] * 3, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "most"), [({"noise": 0.5}, 0.98), ({"estimate": "none"}, 1.005)])
def test_the_shipped_weights_keep_their_score_without_exact_sizes(shipped, flags, most):
    report = zoo.evaluate(shipped, instances=20, **flags)
    scores = {row["method"]: row["score"]["mean"] for row in report["rows"]}
    assert scores["policy"] < most * scores[report["best_rule"]]


@pytest.mark.slow
def test_the_dispatcher_survives_mistakes_and_jobs_that_overtake(shipped):
    dispatcher = Dispatcher(shipped, [2])
    assert [dispatcher.arrive(job, now=0) for job in "abc"] == [0, 0, 0]
    for call, complaint in [
        (lambda: dispatcher.arrive("a", now=1), "already in flight"),
        (lambda: dispatcher.arrive("d", float("nan"), now=1), "estimate must be a number"),
        (lambda: dispatcher.arrive("d"), "in every call, or in none"),
        (lambda: dispatcher.complete("d", now=1), "'d' is not in flight"),
        (lambda: dispatcher.complete("a", now=-1), "before the last event"),
    ]:
        with pytest.raises(zoo.UserError, match=complaint):
            call()
    assert dispatcher.in_flight == [3]
    dispatcher.complete("b", now=1)
    dispatcher.cancel("a", now=2)
    assert (dispatcher.arrive("a", 7, now=2), dispatcher.in_flight) == (0, [2])


@pytest.mark.slow
def test_estimates_of_zero_count_as_unknown(shipped):
    choices = decoding.Replayer(shipped.network)([MOSTLY_ZERO, without_estimates(EXACT)])
    zeros, none = (solution.completion_times(EXACT, each).mean() for each in choices)
    assert zeros < 1.1 * none


@pytest.mark.parametrize("rule", ["lwl", "ect", "blend"])
def test_the_rules_convert_estimates_that_are_in_another_unit(rule):
    tokens = dataclasses.replace(EXACT, estimate=EXACT.size / 1024)
    np.testing.assert_array_equal(rules.RULES[rule](tokens), rules.RULES[rule](EXACT))


@pytest.mark.slow
@pytest.mark.usefixtures("no_export")
@pytest.mark.parametrize(("init", "stages"), [(None, ["actor", "corrector"]), (OLD, ["actor"])])
def test_the_default_recipe_trains_a_corrector_if_there_is_one(tmp_path, init, stages):
    bindings = ["Stage.steps=1", "Stage.jit_compile=False", "BalancingData.jobs=30"]
    bindings += ["Run.report_instances=2"]
    flags = {"input": FILE, "rates": RATES, "init": init}
    zoo.train("balancing/default", gin_param=bindings, run_dir=tmp_path, **flags)
    rows = read_metrics(tmp_path)
    assert [row["stage"] for row in rows[::2]] == stages
    assert all(float(row["gradient_norm"]) > 0 for row in rows[1::2])


def test_a_model_that_needs_estimates_says_so(refuses):
    flags = f"--model={OLD}", "--rates=1,1,2.5,4", "--estimate=none"
    assert "cannot work without estimates" in refuses("solve", *flags, f"--input={FILE}")
    assert "cannot work without estimates" in refuses("evaluate", *flags)
    assert "does not go with" in refuses("evaluate", *flags, "--noise=1")
    with pytest.raises(zoo.UserError, match="cannot follow jobs in flight"):
        Dispatcher(zoo.load(OLD), [1, 2])


@pytest.mark.slow
def test_a_stored_model_without_a_corrector_takes_estimates_as_its_release_did():
    model = zoo.load(OLD)
    jobs = {"arrival": range(20), "size": [1, 9, 4, 6] * 5, "estimate": [3, 2, 8, 0, 5] * 4}
    released = [2, 2, 2, 1, 2, 1, 2, 2, 1, 1, 2, 2, 2, 1, 2, 1, 2, 2, 1, 1]
    assert model.solve(jobs, rates="1,2,3")["servers"] == released
    trace = model.read(jobs, model.options({"rates": "1,2,3"}))
    served = PROBLEM.served(model.record.arguments, model.predict)
    assert served(trace, Budget())["servers"] == released


@pytest.mark.parametrize(
    ("stored", "has_corrector"),
    [({}, False), ({"in_flight": False}, False), ({"in_flight": True}, True)],
)
def test_an_old_keras_file_gets_the_network_that_it_had(stored, has_corrector):
    network = BalancingPolicy.from_config({"width": 4, **stored})
    assert (network.corrector is not None) == has_corrector
