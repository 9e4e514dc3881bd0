"""The default recipe: soft actor-critic, its replay buffer, and the budget of steps."""

import importlib
import json
import multiprocessing

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from zoo.algorithms import returns
from zoo.algorithms.replay import ReplayBuffer, Steps
from zoo.algorithms.scales import ObservationScale
from zoo.core import noise
from zoo.core.hybrid import SquashedNormal
from zoo.exporting.servable import Servable
from zoo.layers import MLP
from zoo.training.stages import BuiltStage

from helpers import read_metrics

SMALL = ["SoftActor.width=32", "SAC.width=32", "Replay.steps=32", "Replay.batch_size=1024"]
SMALL += ["LoopedUpdate.minibatch_size=32"]
LEVELS = {"observation": [[0.2], [0.8]], "action_mask": [[1, 1, 0, 1, 1, 1, 1]] * 2}


def test_lambda_returns_by_hand():
    reward, value = tf.constant([[[1.0, 2, 3]]]), tf.constant([[[10.0, 20, 30]]])
    found = returns.lambda_returns(
        reward, value, tf.constant([[[0.5, 0.5, 0]]]), tf.constant([[[0.5, 1, 0]]])
    )
    np.testing.assert_allclose(found[0, 0], [1 + 0.5 * (5 + 0.5 * 3.5), 2 + 0.5 * 3, 3])


def test_a_squashed_sample_has_the_right_density_even_at_its_limit():
    mean, limits = np.float32([[0.3, 30.0]] * 50), np.float32([2, 1])
    distribution = SquashedNormal(tf.constant(mean), tf.ones((50, 2)) / 2, limits)
    keys = tf.constant(np.arange(50), tf.uint64)
    sample = noise.sample(distribution, keys)
    normal = noise.sample(noise.distributions().Normal(mean * 0, 1), keys).numpy().astype(float)
    squashed = (mean + normal / 2) / limits
    density = -(normal**2) / 2 - np.log(np.sqrt(2 * np.pi) / 2) + 2 * np.log(np.cosh(squashed))
    np.testing.assert_allclose(sample, limits * np.tanh(squashed), atol=1e-5)
    np.testing.assert_allclose(distribution.log_prob(sample), density.sum(axis=1), atol=1e-3)


def test_rescaling_a_normalised_network_changes_no_output():
    network, inputs = MLP(3, 8, 8, 2, normalizes=True), np.random.default_rng(0).normal(size=(5, 3))
    before = network(inputs)
    network.rescale()
    np.testing.assert_allclose(network(inputs), before, atol=1e-3)
    assert sum(np.sum(np.square(x)) for x in network.dense[0].get_weights()) == pytest.approx(8)


def test_a_rare_spike_sets_the_scale_of_its_entry():
    observations = np.column_stack([np.arange(1000) == 0, np.arange(1000) % 2, np.ones(1000)])
    mean, spread = ObservationScale(3).update(50 * observations)
    np.testing.assert_allclose([mean, spread], [[0.05, 25, 50], [50, 25, 0]], rtol=0.01)


def numbered(first, count):
    number = np.arange(first, first + count, dtype=np.float32)
    never = np.zeros(count, bool)
    return Steps(
        number[:, None], number[:, None], number, number[:, None] + 1, never, number % 7 == 6
    )


@settings(max_examples=40)
@given(st.integers(10, 40), st.lists(st.integers(1, 10), min_size=1, max_size=12))
def test_a_buffer_gives_unbroken_runs_of_its_latest_steps_also_when_restored(capacity, counts):
    buffer, restored = ReplayBuffer(18 * capacity), ReplayBuffer(18 * capacity)
    for first, count in zip(np.cumsum([0, *counts]), counts, strict=False):
        buffer.add(numbered(first, count))
    restored.set_state(buffer.get_state())
    total = sum(counts)
    for each in (buffer, restored):
        each.add(numbered(total, 3))
    drawn, again = (x.sample(np.random.default_rng(0), 500, 4, 1.0) for x in (buffer, restored))
    tf.nest.map_structure(np.testing.assert_array_equal, drawn, again)
    assert set(drawn.reward.flat) <= set(range(total + 3 - capacity, total + 3))
    assert drawn.reward.max() == total + 2
    assert (np.diff(drawn.reward)[~drawn.is_last[:, :-1]] == 1).all()
    assert drawn.is_last[:, -1].all()
    assert drawn.is_last[drawn.reward % 7 == 6].all()


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """A finished run, and how often it called the environment's step."""
    kind, folder = (
        importlib.import_module("own_environments").Plant,
        tmp_path_factory.mktemp("plant"),
    )
    flags = {"env": "own_environments:Plant-v0", "baseline": "own_environments:half_open"}
    before = kind.steps
    zoo.train("control/default", gin_param=SMALL, run_dir=folder, total_steps=6_000, **flags)
    return folder, kind.steps - before


@pytest.mark.slow
def test_choices_and_real_numbers_are_learned_under_a_mask_within_the_budget(plant):
    folder, steps = plant
    assert 5_900 <= steps <= 6_000
    low, high = zoo.load(folder).solve(LEVELS)["actions"]
    assert low == {"flow": [pytest.approx(2, abs=0.5)], "gear": [1, [1, 1]]}
    assert high == {"flow": [pytest.approx(8, abs=0.5)], "gear": [1, [1, 1]]}


@pytest.mark.slow
def test_the_report_compares_with_the_users_controller(plant):
    stored = json.loads((plant[0] / "evaluation.json").read_text())
    for report in (stored, zoo.evaluate(plant[0], instances=5)):
        rows = {row["method"]: row for row in report["rows"]}
        assert report["best_rule"] == "baseline"
        assert rows["baseline"]["score"]["mean"] == pytest.approx(5 * 2)
        assert rows["policy"]["against_best_rule"]["verdict"] == "better"


@pytest.mark.slow
def test_the_export_holds_only_the_actor_and_has_an_output_for_each_part(plant):
    version = plant[0] / "export" / "1"
    reply = Servable(version).predict(
        "serving_default", {k: np.float32(x) for k, x in LEVELS.items()}
    )
    assert set(reply) == {"action_flow", "action_gear_0", "action_gear_1", "status"}
    stored = tf.train.list_variables(str(version / "variables" / "variables"))
    matrices = {tuple(shape) for _, shape in stored if len(shape) == 2}
    assert matrices == {(1, 32), (32, 32), (32, 7 + 2)}


@pytest.mark.slow
def test_fine_tuning_keeps_what_was_learned(plant, tmp_path, no_export):
    small = SMALL[1:]
    model = zoo.train(
        "control/default", gin_param=small, run_dir=tmp_path, init=plant[0], total_steps=1_500
    )
    assert (
        float(next(row["validation"] for row in read_metrics(tmp_path) if row["validation"])) > 10
    )
    assert model.solve(LEVELS)["actions"][1]["flow"] == [pytest.approx(8, abs=1)]
    with pytest.raises(zoo.UserError, match="has no critic"):
        zoo.train("control/ppo", run_dir=tmp_path / "ppo", init=plant[0])


@pytest.mark.slow
def test_a_run_in_processes_that_a_fault_ends_resumes_exactly(tmp_path, monkeypatch, no_export):
    def train(name, **flags):
        flags |= {"env": "own_environments:Slow-v0", "total_steps": 1_000, "copies": 3}
        params = [*SMALL, "Stage.validate_every=500"]
        return zoo.train("control/default", gin_param=params, run_dir=tmp_path / name, **flags)

    with monkeypatch.context() as patch:
        patch.setenv("FAULT", "nan")
        patch.setenv("AFTER", "150")
        with pytest.raises(zoo.UserError, match="is NaN"):
            train("broken")
    assert not multiprocessing.active_children()
    assert 0 < int(read_metrics(tmp_path / "broken")[-1]["environment_steps"]) <= 450
    assert train("broken", step_timeout=99).weights_digest() == train("whole").weights_digest()
    broken, whole = (
        [x | {"seconds": 0} for x in read_metrics(tmp_path / n)] for n in ("broken", "whole")
    )
    assert broken == whole


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"total_steps": 5000, "gin_param": "Stage.steps=3"}, "because --total_steps sets it"),
        ({"total_steps": 5}, "total_steps must be a whole number from 1000"),
        ({"total_steps": 1000, "gin_param": "play.batch_size=64"}, "1000 is too few"),
        ({"total_steps": 5000, "copies": 5}, "--copies must divide 32"),
    ],
)
def test_a_budget_that_cannot_be_kept_is_refused(tmp_path, monkeypatch, flags, cause):
    monkeypatch.setattr(BuiltStage, "rehearse", lambda _: None)
    with pytest.raises(zoo.UserError, match=cause):
        zoo.train("control/ppo", run_dir=tmp_path, **flags)
