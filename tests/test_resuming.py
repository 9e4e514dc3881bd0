"""A run resumes with the settings that it started with, whatever has changed since."""

import dataclasses
import json
import shutil

import gin
import numpy as np
import pytest

import zoo
from zoo.cli.main import main
from zoo.core import registry
from zoo.training import bindings, config
from zoo.training.identity import Identity
from zoo.training.stages import BuiltStage

from helpers import KNAPSACK_GIN, ROOT, flat_weights, run_python

pytestmark = pytest.mark.usefixtures("no_export")
SHORT = ["Stage.steps=6", "Stage.validate_every=2", "Run.report_instances=2"]


@pytest.fixture
def packaged(tmp_path, monkeypatch):
    """A copy of the packaged gin files, with two for the knapsack, that a test may change."""
    folder = shutil.copytree(ROOT / "gin", tmp_path / "packaged")
    (folder / "knapsack").mkdir()
    for name, more in (("quick", ""), ("wide", "Packer.width = 64\n")):
        (folder / "knapsack" / f"{name}.gin").write_text(KNAPSACK_GIN.read_text() + more)
    monkeypatch.setattr(config, "_PACKAGED", folder)
    return folder


def interrupted(monkeypatch, *arguments, **flags):
    """Starts a run, and stops it after its first checkpoints."""
    step = BuiltStage.step

    def step_or_stop(stage, stream, number):
        if number == 3:
            raise KeyboardInterrupt
        return step(stage, stream, number)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(BuiltStage, "step", step_or_stop)
        zoo.train(*arguments, **flags)


@pytest.mark.slow
def test_a_changed_packaged_file_does_not_change_a_run(packaged, tmp_path, monkeypatch, caplog):
    flags = {"gin_param": SHORT, "capacity": 1.5, "seed": 3}
    unbroken = zoo.train("knapsack/quick", run_dir=tmp_path / "unbroken", **flags)
    interrupted(monkeypatch, "knapsack/quick", run_dir=(run := tmp_path / "run"), **flags)
    alone = shutil.copytree(run, tmp_path / "alone")
    with (packaged / "knapsack" / "quick.gin").open("a") as file:
        file.write("Stage.learning_rate = 0.5\nPacker.width = 3\n")

    with pytest.raises(zoo.UserError, match="another configuration"):
        zoo.train("knapsack/wide", run_dir=run, **flags)
    with pytest.raises(zoo.UserError, match=r"Stage\.steps was 6 and is now 200"):
        zoo.train("knapsack/quick", run_dir=run, **flags | {"gin_param": SHORT[1:]})
    resumed = zoo.train("knapsack/quick", run_dir=run, **flags)
    assert "Stage.learning_rate was 0.01 and is now 0.5" in caplog.text
    assert "resumes with its own settings" in caplog.text
    assert main(["train", f"--run_dir={alone}"]) == 0
    for model in (resumed, zoo.load(alone)):
        np.testing.assert_array_equal(flat_weights(model.network), flat_weights(unbroken.network))
        assert model.record == unbroken.record


def test_a_run_dir_alone_refuses_what_would_change_the_run(knapsack_run, tmp_path, refuses):
    run = f"--run_dir={knapsack_run}"
    assert "--capacity was not set" in refuses("train", run, "--capacity=3")
    assert "Stage.steps was 200" in refuses("train", run, "--gin_param=Stage.steps=5")
    assert "holds no run to resume" in refuses("train", f"--run_dir={tmp_path}")
    assert "--gin_file is required" in refuses("train")


@pytest.mark.slow
def test_a_run_finds_its_input_and_keeps_the_shipped_model_it_began_with(tmp_path, monkeypatch):
    shipped = shutil.copytree(zoo.load("balancing").folder, tmp_path / "shipped")
    monkeypatch.setattr(registry, "shipped_models", lambda: {"balancing": shipped})
    (project := tmp_path / "project").mkdir()
    trace = shutil.copy(ROOT / "testdata" / "balancing" / "trace.csv", project)
    params = [*SHORT, "Stage.jit_compile=False", "BalancingData.jobs=20"]
    flags = {"gin_param": params, "init": "balancing", "rates": "1,1,2.5,4"}
    interrupted(monkeypatch, "balancing/quick", input=trace, run_dir=project / "run", **flags)
    began = flat_weights(zoo.load("balancing").network)
    zoo.load("balancing").untrained_network(0).save_weights(shipped / "model.weights.h5")

    moved = project.rename(tmp_path / "moved")
    model = zoo.train(run_dir=moved / "run")
    assert np.abs(flat_weights(model.network) - began).max() < 0.1
    zoo.train("balancing/quick", input=moved / "trace.csv", run_dir=moved / "run", **flags)
    (moved / "trace.csv").unlink()
    with pytest.raises(zoo.UserError, match="Give --input again"):
        zoo.train(run_dir=moved / "run")


def test_a_run_of_format_1_is_told_from_another_recipe(packaged, tmp_path, caplog):
    from zoo.training.identity import Origin
    from zoo.training.resuming import StoredRun

    stored = StoredRun.find(ROOT / "testdata" / "runs" / "control")
    own = (ROOT / "testdata" / "runs" / "control.gin").read_text()

    def check(text):
        (tmp_path / "mine.gin").write_text(text)
        given = config.read_config([tmp_path / "mine.gin"])
        keys = [key for key, binding in given.bindings.items() if binding.is_own]
        identity = type(stored.identity)(**vars(stored.identity) | {"bindings": given.values()})
        stored.require_same(identity, Origin(given.packaged_files, keys, [], None))

    check(own)
    # That is the only setting that the recipe has gained since.
    assert "(ControlData.action_masks was not set and is now True)" in caplog.text
    with (packaged / "control" / "quick.gin").open("a") as file:
        file.write("PPO.clip = 0.9\n")
    check(own)
    assert "PPO.clip was" in caplog.text
    for other in (own.replace("quick", "reinforce"), own.replace("width = 8", "width = 9")):
        with pytest.raises(zoo.UserError, match="another configuration"):
            check(other)
    assert stored.config().bindings["zoo.MinibatchUpdate.shuffle"].value == "False"
    assert json.loads((stored.path / "run.json").read_text())["format_version"] == 1


def test_a_run_may_be_told_how_to_read_what_its_release_guessed_at():
    old = Identity({}, [], {}, None, None, 0)
    assert not dataclasses.replace(old, options={"encoding": "cp1252"}).other_changes(old)
    assert dataclasses.replace(old, options={"decimal": ","}).other_changes(old)


def test_an_old_gin_name_overrides_the_new_one_in_a_packaged_file():
    params = ["Descent.epochs=7", "Ppo.trace_decay=0.5", "Reinforce.baseline=@scaled_rollouts"]
    zoo.load("control/cartpole").problem.load_task()
    with bindings.bound(config.read_config(["control/ppo"], params)):
        assert gin.query_parameter("MinibatchUpdate.epochs") == 7
        assert gin.query_parameter("PPO.gae_lambda") == 0.5
        assert "scaled_leave_one_out" in repr(gin.query_parameter("Reinforce.baseline"))


@pytest.mark.slow
def test_a_users_class_keeps_a_name_that_the_zoo_has_since_taken(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import gin\n@gin.register\nclass PPO:\n  def __init__(self, own=0): ...\n"
    )
    script = """
import gin, zoo
from zoo.training import bindings, config, stages
zoo.load("control/cartpole").problem.load_task()
with bindings.bound(config.read_config(["control/ppo"], ["import mine", "PPO.own=3"])):
    print(gin.query_parameter("mine.PPO.own"), gin.query_parameter("Stage.objective"))
"""
    assert run_python("-c", script, cwd=tmp_path)[0].split() == ["3", "@zoo.PPO"]
