"""The trainer's seams, on toys: a table, a host environment, two stages, and replicas."""

import dataclasses
import functools
import os
import signal

import keras
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from zoo import UserError, ZooError
from zoo.algorithms.minibatches import MinibatchUpdate
from zoo.algorithms.ppo import PPO
from zoo.algorithms.reptile import Reptile
from zoo.algorithms.schedules import Linear
from zoo.algorithms.sources import TableBatches
from zoo.core.learning import Validation
from zoo.layers.mlp import MLP
from zoo.training.stages import BuiltStage, Stage

import toys
from helpers import ROOT, flat_weights, read_metrics, run_python


def fit(**changes):
    stage = Stage(
        source=functools.partial(TableBatches, batch_size=32),
        objective=toys.Regression,
        steps=60,
        learning_rate=Linear(0.2),
        validate_every=10,
        trains="line",
    )
    return dataclasses.replace(stage, **changes)


def steer(**changes):
    stage = Stage(
        source=toys.Drift,
        objective=functools.partial(PPO, discount=0.5),
        update=functools.partial(MinibatchUpdate, epochs=2, minibatches=2),
        steps=30,
        learning_rate=Linear(0.05),
        validate_every=10,
        trains="control",
        validation=toys.steering_validation,
    )
    return dataclasses.replace(stage, **changes)


def train(folder, *stages, seed=0):
    model = toys.Steering()
    return model, toys.train(model, toys.Table(), stages, folder, seed)


def interrupting(step, interrupt):
    """An update rule that is `MinibatchUpdate`, but for one interruption."""

    def build(learner, optimizer):
        descent = steer().update(learner, optimizer)

        def update(draw):
            if draw.stream[-1] == step:
                interrupt()
            return descent(draw)

        return update

    return build


def crash():
    raise KeyboardInterrupt


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, *train(folder, fit(), steer())


def test_two_stages_learn_from_a_table_and_then_a_host_environment(unbroken):
    _, model, history = unbroken
    np.testing.assert_allclose(model.line.kernel.numpy()[:, 0], [2, -1], atol=0.1)
    assert model.control.kernel.numpy()[0, 0] == pytest.approx(-1, abs=0.2)
    assert [(row["stage"], row["step"]) for row in history if not row["step"]] == [(0, 0), (1, 0)]


def test_a_stage_changes_only_the_part_it_trains(tmp_path):
    model = toys.Steering()
    toys.train(model, toys.Table(), [steer(trains="line", steps=3)], tmp_path)
    assert not flat_weights(model).any()


@pytest.mark.parametrize("interrupt", [crash, lambda: os.kill(os.getpid(), signal.SIGTERM)])
@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one(unbroken, tmp_path, interrupt):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, fit(), steer(update=interrupting(14, interrupt)))
    resumed, _ = train(tmp_path, fit(), steer())
    np.testing.assert_array_equal(flat_weights(resumed), flat_weights(unbroken[1]))
    assert read_metrics(tmp_path) == read_metrics(unbroken[0])
    events = EventAccumulator(str(tmp_path / "tensorboard"), {"tensors": 0}).Reload()
    assert [event.step for event in events.Tensors("train/value_loss")] == [10, 20, 30]


def test_resuming_restores_the_objectives_state(tmp_path):
    def run(folder, step):
        return train(tmp_path / folder, fit(update=interrupting(step, crash)))[0]

    with pytest.raises(KeyboardInterrupt):
        run("broken", 13)
    np.testing.assert_array_equal(flat_weights(run("broken", -1)), flat_weights(run("whole", -1)))
    assert read_metrics(tmp_path / "broken") == read_metrics(tmp_path / "whole")


@pytest.mark.slow
def test_a_damaged_checkpoint_falls_back_to_the_one_before(unbroken, tmp_path, caplog):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, fit(), steer(update=interrupting(25, crash)))
    newest = max((tmp_path / "checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:-200])
    resumed, _ = train(tmp_path, fit(), steer())
    assert f"{newest} is damaged" in caplog.text
    np.testing.assert_array_equal(flat_weights(resumed), flat_weights(unbroken[1]))

    for checkpoint in (tmp_path / "checkpoints").iterdir():
        checkpoint.write_bytes(b"")
    with pytest.raises(UserError, match="Every checkpoint"):
        train(tmp_path, fit(), steer())


def test_the_seed_decides_the_batches(tmp_path):
    first, second = (train(tmp_path / str(s), fit(steps=3), seed=s)[0] for s in (1, 2))
    assert (flat_weights(first) != flat_weights(second)).any()


def test_the_best_weights_are_kept_and_patience_stops_early(tmp_path):
    scores, seen = iter([1, 5, 9, 7, 8, 99]), []

    def scripted(model, data):
        def measure():
            seen.append(flat_weights(model))
            return np.array([next(scores)])

        return Validation("score", measure, higher_is_better=True)

    model, history = train(tmp_path, fit(validation=scripted, patience=2))
    assert [row["step"] for row in history] == [0, 10, 20, 30, 40]
    np.testing.assert_array_equal(flat_weights(model), seen[2])


def test_the_time_budget_ends_a_stage_with_a_validation(tmp_path):
    _, history = train(tmp_path, fit(steps=10**9, max_seconds=1e-9))
    assert [row["step"] for row in history] == [0, 1]


def test_a_loss_that_is_not_finite_stops_before_the_weights_change(tmp_path):
    data, model = toys.Table(), toys.Steering()
    data.y[:400] = np.nan
    with pytest.raises(ZooError, match="no longer finite"):
        toys.train(model, data, [fit()], tmp_path)
    assert not flat_weights(model).any()


def test_xla_gives_the_same_update(tmp_path):
    plain, xla = (train(tmp_path / str(j), fit(steps=5, jit_compile=j))[0] for j in (False, True))
    np.testing.assert_allclose(flat_weights(xla), flat_weights(plain), atol=1e-4)


class Levels(toys.Table):
    """Task k wants y = k + 1 whatever x is."""

    def sample(self, draw):
        size = len(draw.rows)
        return np.zeros((size, 2), np.float32), np.full(size, draw.task[-1] + 1, np.float32)


class Squared(toys.Regression):
    def loss(self, prepared, progress):
        return super().loss(prepared, progress)[0] * self.variables[0] / 2, {}


@pytest.mark.parametrize(
    ("inner_optimizer", "bias"),
    [
        # From 0, two steps of 0.1 toward y reach 0.19 y. The outer gradient is -0.19 y / 0.2,
        # and the mean y is 2.
        (keras.optimizers.SGD, 1.9),
        # With momentum they reach 0.28 y, unless it leaks from one task into the next.
        (functools.partial(keras.optimizers.SGD, momentum=0.9), 2.8),
    ],
)
def test_the_meta_update_is_one_step_on_the_mean_of_fresh_adaptations(inner_optimizer, bias):
    update = functools.partial(
        Reptile,
        tasks=3,
        inner_steps=2,
        inner_optimizer=inner_optimizer,
        inner_learning_rate=0.1,
    )
    spec = fit(
        objective=Squared,
        update=update,
        optimizer=keras.optimizers.SGD,
        learning_rate=1.0,
        max_gradient_norm=None,
    )
    model = toys.Steering()
    BuiltStage(spec, model, Levels()).step((0, 0), 0)
    assert model.line.bias.numpy()[0] == pytest.approx(bias, rel=1e-5)


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_mixed_precision_follows_float32(precision):
    class Deep(toys.Steering):
        def __init__(self):
            super().__init__()
            keras.utils.set_random_seed(0)
            self.line = MLP(2, 8, 1)

    class Faint(toys.Regression):
        """Its gradients are too small for float16, unless they are scaled."""

        def loss(self, prepared, progress):
            return 1e-7 * super().loss(prepared, progress)[0], {}

    def change(precision, objective, rate):
        model = Deep()
        spec = fit(objective=objective, optimizer=keras.optimizers.SGD, learning_rate=rate)
        stage = BuiltStage(dataclasses.replace(spec, precision=precision), model, toys.Table())
        start = flat_weights(model)
        stage.learner.loss_scale.value *= 2.0**10 if objective is not Faint else 1
        stage.step((0, 0), 0)
        return flat_weights(model) - start, stage.get_state()["loss_scale"]

    for objective, rate in ((Faint, 1e7), (toys.Regression, 1.0)):
        (exact, _), (mixed, state) = (change(p, objective, rate) for p in ("float32", precision))
        assert 0 < np.abs(mixed - exact).max() < 0.03 * np.abs(exact).max()
    # The second scale overflowed float16, and came down until the same batch went through.
    assert state["scale"][0] < 2.0**25 if precision == "float16" else not state


@pytest.mark.slow
def test_two_replicas_make_the_same_updates_as_one():
    out, _ = run_python(ROOT / "tests" / "two_replicas.py")
    moved, apart = map(float, out.split())
    assert moved > 0.01
    assert apart < 1e-5
