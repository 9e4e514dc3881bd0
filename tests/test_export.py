"""Exports are verified as the server would run them, and published whole or not at all."""

import dataclasses
import re
import shutil

import pytest
import tensorflow as tf
import yaml
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

import zoo
from zoo.cli.main import main
from zoo.exporting import deployment, verify

import knapsack
from helpers import flat_weights, snapshot


def with_reply(monkeypatch, change):
    """Makes the example's export pass its reply through `change`."""

    def endpoints(self, network):
        plain = knapsack.make_endpoint(network)
        function = tf.function(lambda r: change(plain.function(r)), input_signature=[plain.inputs])
        return {"serving_default": dataclasses.replace(plain, function=function)}

    monkeypatch.setattr(knapsack.KnapsackTask, "endpoints", endpoints)


@pytest.mark.slow
def test_versions_count_up_and_are_never_rewritten(knapsack_run, tmp_path):
    first = zoo.export(knapsack_run, tmp_path).rename(tmp_path / "0007")
    before = snapshot(first)
    assert zoo.export(knapsack_run, tmp_path) == tmp_path / "8"
    assert snapshot(first) == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0007", "8"]
    extra = {path.name for path in (first / "assets.extra").iterdir()}
    assert extra == {
        "model.json",
        "model.weights.h5",
        "config.gin",
        "evaluation.json",
        "request.json",
        "tf_serving_warmup_requests",
    }


@pytest.mark.slow
def test_several_models_get_a_folder_each(knapsack_run, tmp_path, capsys, refuses):
    models = [f"--model={knapsack_run}", f"--model={knapsack_run / 'model'}"]
    assert main(["export", *models, f"--export_dir={tmp_path}"]) == 0
    assert capsys.readouterr().out.split() == [f"{tmp_path}/packing/1", f"{tmp_path}/model/1"]
    assert "same folder name" in refuses("export", *models[:1] * 2, f"--export_dir={tmp_path}")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda r: {"total": tf.py_function(lambda x: x, [r["total"]], tf.float32)}, "Python"),
        (lambda r: {"total": tf.function(lambda x: 2 * x, jit_compile=True)(r["total"])}, "XLA"),
        (lambda r: {"total": r["total"] + tf.cast(tf.timestamp() % 100, tf.float32)}, "differs"),
        (lambda r: {"total": tf.reduce_sum(r["total"])}, "batch axis"),
        (lambda r: {"total": tf.cumsum(r["total"])}, "depends on the other rows"),
        (lambda r: {"total": tf.cast(r["total"], tf.float16)}, "REST cannot carry"),
    ],
)
def test_an_unfit_export_is_not_published(knapsack_run, tmp_path, monkeypatch, change, named):
    with_reply(monkeypatch, change)
    with pytest.raises(zoo.ZooError, match=named):
        zoo.export(knapsack_run, tmp_path)
    assert not list(tmp_path.iterdir())


def test_verification_catches_an_export_that_loads_only_in_python(tmp_path):
    network = knapsack.Packer()
    endpoint = knapsack.make_endpoint(network)
    tf.saved_model.save(network, str(tmp_path), signatures=endpoint.function)
    with pytest.raises(zoo.ZooError, match="fails in graph mode"):
        verify.verify(tmp_path, {"serving_default": endpoint})


@pytest.mark.slow
def test_a_changed_signature_needs_force_but_a_new_output_does_not(
    knapsack_run, tmp_path, monkeypatch
):
    with_reply(monkeypatch, lambda reply: {"total": reply["total"]})
    zoo.export(knapsack_run, tmp_path)
    monkeypatch.undo()
    zoo.export(knapsack_run, tmp_path)
    with_reply(monkeypatch, lambda reply: {"total": reply["total"]})
    with pytest.raises(zoo.UserError, match="serving_default/output/packed"):
        zoo.export(knapsack_run, tmp_path)
    assert zoo.export(knapsack_run, tmp_path, force=True).name == "3"


def test_the_files_for_the_official_image_keep_their_owners_edits(knapsack_run, tmp_path):
    def read(name, message):
        return text_format.Parse((tmp_path / name).read_text(), message)

    def listed():
        configs = read("models.config", ModelServerConfig()).model_config_list.config
        return {each.name: (each.base_path, each.model_platform) for each in configs}

    models = [f"--model={knapsack_run}", f"--model={knapsack_run / 'model'}"]
    assert main(["export", *models, f"--export_dir={tmp_path}"]) == 0
    assert listed() == {name: (f"/models/{name}", "tensorflow") for name in ("model", "packing")}
    assert "batching" not in (tmp_path / "compose.yaml").read_text()
    assert not (tmp_path / "batching.config").exists()
    assert yaml.safe_load((tmp_path / "compose.yaml").read_text())["services"]["serving"]["restart"]
    for file in re.findall(r"=/models/(\S+)", (tmp_path / "compose.yaml").read_text()):
        assert (tmp_path / file).is_file()

    config = tmp_path / "models.config"
    config.write_text(config.read_text().replace("/models/model", "/elsewhere"))
    (tmp_path / "compose.yaml").write_text("mine")
    config.write_text("# Ours.\n" + config.read_text())
    shutil.copytree(tmp_path / "packing", tmp_path / "retired")
    zoo.export(knapsack_run, tmp_path / "third")
    assert (config.read_text().startswith("# Ours.\n"), "retired" in listed()) == (True, False)
    assert (listed()["model"][0], listed()["third"][0]) == ("/elsewhere", "/models/third")
    assert (tmp_path / "compose.yaml").read_text() == "mine"


def test_an_export_is_a_model_too(knapsack_run, tmp_path):
    version = zoo.export(knapsack_run, tmp_path / "live")
    for place in (version, version.parent):
        model = zoo.load(place)
        assert (model.served_name, model.record) == ("live", zoo.load(knapsack_run).record)
        assert (flat_weights(model.network) == flat_weights(zoo.load(knapsack_run).network)).all()


def test_padded_batching_is_refused_unless_it_is_known_to_be_off(knapsack_run, tmp_path, refuses):
    export = "export", f"--model={knapsack_run}", f"--export_dir={tmp_path / 'packing'}"
    (tmp_path / "batching.config").write_text("pad_variable_length_inputs: true\n")
    assert "Remove its pad_variable_length_inputs" in refuses(*export)
    (tmp_path / "compose.yaml").write_text("command:\n  - --enable_batching=true\n")
    assert "batching.config turns on padded batching" in refuses(*export)
    (tmp_path / "compose.yaml").write_text("command:\n  # - --enable_batching=true\n")
    deployment.check_batching(tmp_path)
