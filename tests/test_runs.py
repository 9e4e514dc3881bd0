"""`train` as users meet it: run directories, configuration errors, resuming."""

import json
import shutil

import filelock
import gin
import numpy as np
import pytest

import zoo
from zoo.cli.main import main
from zoo.evaluation.report import notes
from zoo.training import bindings
from zoo.training.config import Config, add_params, packaged_names, read_config
from zoo.training.stages import Stage

from helpers import (
    APP,
    KNAPSACK_GIN,
    flat_weights,
    read_metrics,
    snapshot,
)

TRAIN = ["train", f"--gin_file={KNAPSACK_GIN}"]


def test_a_run_leaves_everything_that_the_docs_list(knapsack_run):
    for name in ("run.json", "model/model.json", "export/1/assets.extra/model.json"):
        assert json.loads((knapsack_run / name).read_text())["format_version"] == 3
    assert (knapsack_run / "learning_curve.png").read_bytes().startswith(b"\x89PNG")
    assert "Rollouts.rollouts = 8" in (knapsack_run / "config.gin").read_text()
    assert [row["step"] for row in read_metrics(knapsack_run)] == [
        str(n) for n in range(0, 201, 20)
    ]
    report = json.loads((knapsack_run / "evaluation.json").read_text())
    assert report["rows"][0]["against_best_rule"]["verdict"] == "better"


@pytest.mark.slow
def test_the_saved_config_repeats_the_run(knapsack_run, tmp_path):
    again = zoo.train(knapsack_run / "config.gin", run_dir=tmp_path)
    expected = flat_weights(zoo.load(knapsack_run).network)
    np.testing.assert_array_equal(flat_weights(again.network), expected)


def test_repeating_a_finished_run_reports_it_and_publishes_nothing_new(
    knapsack_run, tmp_path, capsys
):
    run = shutil.copytree(knapsack_run, tmp_path / "moved")
    (run / "model" / "model.weights.h5").write_bytes(b"damaged")
    with pytest.raises(zoo.UserError, match="missing or damaged"):
        _ = zoo.load(run).network
    assert main([*TRAIN, f"--run_dir={run}"]) == 0
    assert "first_fit" in capsys.readouterr().out
    assert [path.name for path in (run / "export").iterdir()] == ["1"]
    assert zoo.load(run).weights_digest() == zoo.load(knapsack_run).weights_digest()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("--gin_param=Stage.steps=5", "Stage.steps was 200 and is now 5"),
        ("--seed=1", "--seed was 0 and is now 1"),
        ("--capacity=3", "--capacity was not set and is now 3.0"),
        ("--input={items}", "the --input data differ"),
        ("--init={run}", "the --init weights differ"),
    ],
)
def test_a_changed_run_is_refused_and_left_alone(knapsack_run, tmp_path, refuses, change, named):
    items = tmp_path / "items.json"
    items.write_text('{"weight": [1], "value": [1]}')
    before = snapshot(knapsack_run)
    message = refuses(
        *TRAIN, f"--run_dir={knapsack_run}", change.format(items=items, run=knapsack_run)
    )
    assert named in message
    assert f"--init={knapsack_run}" in message
    assert snapshot(knapsack_run) == before


def test_a_run_in_use_is_refused(knapsack_run, refuses):
    with filelock.FileLock(knapsack_run / ".lock"):
        assert "in use by another run" in refuses(*TRAIN, f"--run_dir={knapsack_run}")


def test_a_folder_of_other_files_is_refused(tmp_path, refuses):
    (tmp_path / "metrics.csv").write_text("mine")
    assert "not a run directory" in refuses(*TRAIN, f"--run_dir={tmp_path}")
    assert [path.name for path in tmp_path.iterdir()] == ["metrics.csv"]


@pytest.mark.parametrize(
    ("param", "named"),
    [
        ("Stage.stepz=5", "Did you mean 'steps'?"),
        ("Stag.steps=5", "Did you mean 'Stage'?"),
        ("Stage.objective=@Reinforse", "Did you mean 'Reinforce'?"),
        ("Adam.beta1=0.5", "Did you mean 'beta_1'?"),
        ("frist/Stage.steps=5", "nothing uses the scope 'frist'"),
        ("steps=5", "nothing uses a macro 'steps'"),
        ("Stage.steps=%STEPS", "%STEPS is used but never set"),
        ("Stage.steps=five", "not valid gin"),
        ("Stage.steps=[1,", "not valid gin"),
        ("Stage.steps=0", "Stage.steps must be a whole number"),
        ("Stage.learning_rate='fast'", "does not fit"),
        ("Stage.trains='nothing'", "must name a layer"),
        ("Stage.source=@Demonstrations", "no expert"),
        ("Rollouts.rollouts=1", "at least 2"),
        ("MinibatchUpdate.minibatches=0", "MinibatchUpdate.minibatches"),
        ("Run.problem='ofloading'", "Did you mean 'offloading'?"),
        ("import no_such_module", "no_such_module"),
        ("include 'nowhere.gin'", "no gin file 'nowhere.gin'"),
    ],
)
def test_a_faulty_config_is_named_and_leaves_no_run(tmp_path, refuses, param, named):
    assert named in refuses(*TRAIN, f"--gin_param={param}", f"--run_dir={tmp_path / 'run'}")
    assert not (tmp_path / "run").exists()


def test_a_mistake_in_a_gin_file_gives_its_line(tmp_path, refuses):
    mine = tmp_path / "mine.gin"
    mine.write_bytes(
        b"\xef\xbb\xbfinclude 'offloading/quick'\r\n\r\nOffloadingPolicy.widht = 8\r\n"
    )
    message = refuses("train", f"--gin_file={mine}", f"--run_dir={tmp_path / 'run'}")
    assert f"{mine}, line 3: OffloadingPolicy has no parameter 'widht'" in message


def test_an_override_must_reach_some_scope():
    def check(override, *scopes):
        config = Config()
        add_params(config, ["long/Stage.steps = 200", override])
        with bindings.bound(config):
            for scope in scopes:
                with gin.config_scope(scope):
                    gin.get_configurable(Stage)(source=None, objective=None)
            bindings.require_overrides_used(config)

    check("Stage.steps=20", "long", "other")
    check("Stage.steps=200", "long")
    with pytest.raises(zoo.UserError, match=r"Set long/Stage\.steps instead"):
        check("Stage.steps=20", "long")


@pytest.mark.slow
def test_fine_tuning_starts_from_the_model_and_stores_its_flags(knapsack_run, tmp_path):
    overrides = ["Stage.steps=1", "Stage.learning_rate=0"]
    flags = {"init": knapsack_run, "run_dir": tmp_path, "capacity": 0.5}
    with pytest.raises(zoo.UserError, match=r"Packer\.width=3 has no effect"):
        zoo.train(KNAPSACK_GIN, gin_param=[*overrides, "Packer.width=3"], **flags)
    tuned = zoo.train(KNAPSACK_GIN, gin_param=overrides, **flags)
    report = json.loads((tmp_path / "evaluation.json").read_text())
    scores = {row["method"]: row["score"] for row in report["rows"]}
    assert scores["starting policy"] == scores["policy"] != scores["untrained policy"]
    assert any(line.startswith("Nothing was gained") for line in notes(report))
    start = zoo.load(knapsack_run)
    np.testing.assert_array_equal(flat_weights(tuned.network), flat_weights(start.network))
    heavy = {"weight": [0.6] * 3, "value": [1] * 3}
    assert tuned.solve(heavy, method="first_fit")["total"] == 0
    assert tuned.solve(heavy, method="first_fit", capacity=2)["total"] == 3


def test_init_must_be_of_the_same_problem(tmp_path, refuses):
    assert "not for knapsack" in refuses(*TRAIN, "--init=offloading", f"--run_dir={tmp_path}")


def test_a_later_format_is_refused(knapsack_run, tmp_path, refuses):
    record = shutil.copytree(knapsack_run / "model", tmp_path / "model") / "model.json"
    record.write_text(record.read_text().replace('"format_version": 3', '"format_version": 99'))
    assert "Upgrade zoo" in refuses("solve", f"--model={tmp_path}", f"--input={APP}")


@pytest.mark.parametrize("name", packaged_names())
def test_packaged_configs_are_found_by_name_and_by_path(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert read_config([name]).values() == read_config([f"gin/{name}.gin"]).values()
    assert read_config([name]).problem == name.split("/")[0]


@pytest.mark.parametrize("spellings", [("zoo.Stage", "Stage"), ("Stage", "zoo.Stage")])
def test_an_override_wins_however_the_class_is_spelt(tmp_path, spellings):
    from zoo.training import bindings, config, stages

    in_file, in_flag = spellings
    (tmp_path / "a.gin").write_text(f"{in_flag}.steps = 1\n{in_file}.steps = 2\n")
    with bindings.bound(given := config.read_config([tmp_path / "a.gin"], [f"{in_flag}.steps=3"])):
        assert gin.get_configurable(stages.Stage)(source=None, objective=None).steps == 3
        bindings.require_overrides_used(given)


def test_an_override_that_every_scope_hides_is_refused(tmp_path, refuses):
    (recipe := tmp_path / "scoped.gin").write_text(
        f"include '{KNAPSACK_GIN}'\nRun.stages = [@only/Stage()]\nonly/Stage.steps = 9\n"
    )
    flags = f"--gin_file={recipe}", "--gin_param=Stage.steps=1", f"--run_dir={tmp_path / 'run'}"
    assert "Set only/Stage.steps instead" in refuses("train", *flags)


def test_gins_private_registry_still_lists_what_can_be_suggested():
    from zoo.training import bindings

    assert {"Stage", "PPO", "Adam"} <= bindings._known_names()
