"""The copy of the network that runs in Numba gives the answers of the one in TensorFlow."""

import dataclasses
import shutil

import h5py
import numpy as np
import pytest

import zoo
from zoo.problems.balancing import dispatcher
from zoo.problems.balancing.instances import Trace
from zoo.problems.balancing.solvers import clients
from zoo.problems.balancing.solvers.policy import HostPolicy

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("balancing_host")]


@pytest.fixture(scope="module")
def model():
    return zoo.load("balancing")


def trace_of(seed, noise, unit):
    rng = np.random.default_rng(seed)
    rates, size = rng.choice([1.0, 2, 5], rng.integers(2, 12)), unit * (1 + rng.pareto(1.5, 200))
    arrival = rng.exponential(size.mean() / rates.sum() / 0.9, len(size)).cumsum()
    estimate = size * np.exp(noise * rng.normal(size=len(size)))
    return Trace(arrival, size, estimate * (rng.random(len(size)) > 0.05 * noise), rates)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("noise", "unit"), [(0, 1), (0.3, 1e-9), (1, 1e12), (3, 1)])
def test_each_decision_and_its_state_are_those_of_the_export(model, seed, noise, unit, monkeypatch):
    policy, exported = HostPolicy.of(model), dispatcher.through_export(model.predict)

    def both(rates, jobs, estimate, finished, state):
        on_host = state.copy()
        server = policy.choose(rates, jobs, estimate, finished, on_host)
        other = exported(rates, jobs, estimate, finished, state)
        # TensorFlow's rounding decides between servers that are alike.
        assert (rates[server], *jobs[server]) == (rates[other], *jobs[other])
        np.testing.assert_allclose(on_host, state, rtol=1e-6, atol=1e-9)
        return server

    monkeypatch.setattr(clients, "through_export", lambda _: both)
    trace = trace_of(seed, noise, unit)
    np.testing.assert_array_equal(clients.by_jobs_in_flight(None, trace), policy.replay(trace))


def test_a_replay_rounds_durations_down_as_the_simulator_does(model):
    from zoo.problems.balancing.learning.decoding import Replayer

    trace = dataclasses.replace(
        trace_of(0, 0.5, 3), rates=np.array([1.0, 2, 3, 5, 8, 9]), floors=True
    )
    (expected,) = Replayer(model.network)([trace])
    np.testing.assert_array_equal(HostPolicy.of(model).replay(trace), expected)


def test_weights_of_the_wrong_shape_never_reach_the_kernels(model, tmp_path):
    shutil.copytree(model.folder, tmp_path / "model")
    with h5py.File(tmp_path / "model" / "model.weights.h5", "r+") as file:
        del file["actor/mix/dense/dense/vars/0"]
        file["actor/mix/dense/dense/vars/0"] = np.zeros((31, 32), np.float32)
    with pytest.raises(zoo.UserError, match="damaged"):
        dispatcher.Dispatcher(zoo.load(tmp_path), [1, 2])
