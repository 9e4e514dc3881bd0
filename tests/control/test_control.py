import json

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageSequence

import zoo
from zoo.core.learning import Draw, Setup
from zoo.core.methods import Budget
from zoo.problems.control import environments
from zoo.problems.control.environments import checking
from zoo.problems.control.instances import Episodes, Options
from zoo.problems.control.learning.data import ControlData
from zoo.problems.control.learning.network import ControlPolicy
from zoo.problems.control.learning.simulator import TASKS
from zoo.problems.control.learning.sources import play

from helpers import ROOT

OBSERVATIONS = ROOT / "testdata" / "control" / "observations.csv"


def train(folder, gin_file, *bindings, **flags):
    bindings = [*bindings, "ControlData.validation_episodes=8", "Run.report_instances=8"]
    model = zoo.train(f"control/{gin_file}", gin_param=bindings, run_dir=folder, **flags)
    return model, json.loads((folder / "evaluation.json").read_text())["rows"][0]["score"]["mean"]


def source_of(env, **flags):
    data = ControlData(Setup(options={"env": env, **flags}), steps=12)
    return play(ControlPolicy(**data.model_arguments), data, batch_size=2)


@pytest.mark.parametrize("name", ["CartPole-v1", "MountainCar-v0", "Acrobot-v1"])
def test_each_task_moves_as_in_gymnasium(name):
    env, task, rng, steps = (
        gymnasium.make(name).unwrapped,
        TASKS[name],
        np.random.default_rng(0),
        [],
    )
    for episode in range(60):
        env.reset(seed=episode)
        assert all(low <= x <= high for x, (low, high) in zip(env.state, task.start, strict=True))
        env.state = rng.uniform(*np.transpose(task.anywhere))
        for _ in range(60):
            state, action = np.array(env.state), int(rng.integers(env.action_space.n))
            steps.append((state, action, *env.step(action)[:3]))
            if steps[-1][-1]:
                break
    states, actions, observations, rewards, ends = map(np.array, zip(*steps, strict=True))
    moved, reward, ended = task.move(
        tf.constant(states, tf.float32), tf.constant(actions, tf.float32)
    )
    np.testing.assert_allclose(task.observe(moved), observations, atol=2e-4, rtol=1e-4)
    np.testing.assert_array_equal(reward, rewards)
    np.testing.assert_array_equal(ended, ends)
    assert ends.any()


def test_a_cut_episode_keeps_its_true_last_observation_and_an_ended_one_does_not_bootstrap():
    source = source_of("own_environments:Corridor-v0", max_steps=5)
    fetched = [source.fetch(Draw((0, 0, step), rows=range(2))) for step in range(8)]
    played = tf.nest.map_structure(lambda *parts: np.concatenate(parts, axis=2), *fetched)
    seen, following = played.observation, played.next_observation
    terminated, truncated = played.terminated, played.truncated
    np.testing.assert_array_equal(following, np.maximum(1, seen + played.executed))
    np.testing.assert_array_equal(terminated, following[..., 0] == 5)
    goes_on = ~(terminated | truncated)[:, :, :-1]
    np.testing.assert_array_equal(seen[:, :, 1:][goes_on], following[:, :, :-1][goes_on])
    assert seen[:, :, 1:][~goes_on].max() == 2
    assert terminated.any()
    assert truncated.any()
    batch = source.collect(tf.nest.map_structure(tf.constant, fetched[0]))
    assert (batch.truncated | batch.terminated)[:, :, -1].numpy().all()


def test_a_resumed_source_goes_on_with_the_same_episodes():
    source, resumed = source_of("Pendulum-v1"), source_of("Pendulum-v1")
    source.fetch(Draw((0, 0, 0), rows=range(2)))
    resumed.set_state(source.get_state())
    batches = (each.fetch(Draw((0, 0, 1), rows=range(2))) for each in (source, resumed))
    tf.nest.map_structure(np.testing.assert_array_equal, *batches)


@pytest.mark.parametrize(
    ("gin_file", "steps"), [("quick", 15), ("reinforce", 50), ("actor_critic", 50)]
)
@pytest.mark.slow
def test_each_algorithm_learns_cartpole(tmp_path, no_export, gin_file, steps):
    assert train(tmp_path, gin_file, f"Stage.steps={steps}")[1] > 150


@pytest.mark.slow
def test_an_own_environment_with_discrete_spaces(tmp_path):
    bindings = "Stage.steps=8", "ControlData.steps=20", "Stage.jit_compile=False"
    model, score = train(tmp_path, "quick", *bindings, env="own_environments:Corridor-v0")
    assert score >= 0.7 - 1e-9
    assert model.solve([1, 2, 4])["actions"] == [1, 1, 1]
    with pytest.raises(zoo.UserError, match=r"Row 2: .* whole number from 1 to 5"):
        model.solve([1, 6])


@pytest.mark.slow
def test_an_own_environment_with_continuous_spaces(tmp_path):
    bindings = "Stage.steps=20", "ControlData.steps=20", "Stage.jit_compile=False"
    model, _ = train(tmp_path, "quick", *bindings, env="own_environments:Dial-v0")
    actions = model.solve([[[999.5, 7]], [[1000.5, 7]], [[9999, 7]]])["actions"]
    assert np.ravel(actions)[:2] == pytest.approx([9.5, 10.5], abs=0.3)
    assert 8 <= actions[2][0] <= 12


@pytest.mark.parametrize(
    ("task", "least"),
    [("cartpole", 475), ("mountaincar", -115), ("acrobot", -110), ("pendulum", -260)],
)
def test_the_shipped_weights_keep_their_score(task, least):
    assert zoo.evaluate(f"control/{task}", instances=12)["rows"][0]["score"]["mean"] >= least


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "least"),
    [
        ("lunarlander", 200),
        ("bipedalwalker", 200),
        ("hopper", 2_000),
        ("walker2d", 3_000),
        ("halfcheetah", 6_000),
        ("ant", 2_500),
    ],
)
def test_the_shipped_weights_for_box2d_and_mujoco_keep_their_score(task, least):
    model = zoo.load(f"control/{task}")
    answer = model.answer(Episodes(model.options({}), range(3)), "policy", Budget())
    assert np.median(answer["returns"]) >= least


def test_mistakes(refuses, tmp_path):
    training = "train", "--gin_file=control/quick", f"--run_dir={tmp_path / 'run'}"
    assert "Did you mean: `CartPole`?" in refuses(*training, "--env=CartPol-v1")
    assert "No module named 'absent'" in refuses(*training, "--env=absent:Thing-v0")
    assert "own_environments.py, line" in refuses(*training, "--env=own_environments:Broken-v0")
    assert "no path or .py" in refuses(*training, "--env=./mine.py:Thing-v0")
    given = f"--input={OBSERVATIONS}"
    assert "each row has 4 values" in refuses("solve", "--model=control/pendulum", given)
    assert "judged by playing" in refuses("evaluate", "--model=control/cartpole", given)


def test_a_table_without_a_header_loses_no_row(tmp_path):
    (tmp_path / "bare.csv").write_text("0.1,0.2,0.3,0.4\n0,0,-0.2,0\n0.1,0.2,0.3,0.4\n")
    (tmp_path / "trailing.csv").write_text("a,b,c,d,\n0.1,0.2,0.3,0.4,\n")
    model = zoo.load("control/cartpole")
    assert model.solve(tmp_path / "bare.csv")["actions"] == [1, 0, 1]
    assert model.solve(tmp_path / "trailing.csv", columns="a,b,c,d")["actions"] == [1]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("OldReset", "return (observation, info)"),
        ("Unseeded", "reset must take seed and options"),
        ("OldStep", "step must return (observation, reward, terminated, truncated, info)"),
        ("Misshapen", "the shape (1, 2), and its space (3,)"),
        ("Spaceless", "has no observation_space"),
        ("Talker", "acts in a Text space"),
        ("Stuck", "the action mask allows no action"),
        ("TwoMasks", "two action masks that disagree"),
        ("Astray", "the observation (1,) does not fit its space"),
        ("ShortMask", "must hold 3 values of 0 or 1"),
        ("Quitter", "SystemExit"),
    ],
)
def test_a_faulty_environment_is_not_blamed_on_gin(refuses, tmp_path, name, cause):
    flags = f"--env=own_environments:{name}-v0", f"--run_dir={tmp_path}"
    message = refuses("train", "--gin_file=control/quick", *flags)
    assert cause in message
    assert "gin" not in message


def test_gymnasiums_checker_warns_of_an_environment_that_can_still_be_played(monkeypatch):
    monkeypatch.setattr(checking, "warn_once", (warnings := []).append)
    checking.check(Options("own_environments:Shop-v0"))
    checking.check(Options("Taxi-v4"))
    assert not warnings
    checking.check(Options("own_environments:Unbounded-v0"))
    assert "not within the observation space. The space is Box(0.0, 1.0, (1, 2)" in warnings[-1]


def test_an_environment_that_has_changed_since_training_is_refused(monkeypatch):
    monkeypatch.setattr(
        environments, "make", lambda _, make=environments.make: make(Options("Acrobot-v1"))
    )
    with pytest.raises(zoo.UserError, match="another observation and action space"):
        zoo.evaluate("control/cartpole", instances=2)


def test_evaluate_films_the_first_episode(refuses, tmp_path):
    film = tmp_path / "pole.gif"
    zoo.evaluate("control/cartpole", instances=2, max_steps=30, film=film)
    with Image.open(film) as frames:
        # A frame that repeats the one before is stored as a longer duration.
        assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(frames)) == 31 * 20
        assert frames.n_frames > 5
    assert "must end in .gif" in refuses("evaluate", "--model=control/cartpole", "--film=a.mp4")
    assert "Only a control model" in refuses("evaluate", "--model=balancing", f"--film={film}")
