"""Exports are verified as the server would run them, and published whole or not at all."""

import dataclasses

import pytest
import tensorflow as tf

import zoo
from zoo.cli.main import main
from zoo.serving import verify

import knapsack
from helpers import snapshot


def with_reply(monkeypatch, change):
    """Makes the example's export pass its reply through `change`."""

    def endpoints(self, network):
        plain = knapsack.make_endpoint(network)
        function = tf.function(lambda r: change(plain.function(r)), input_signature=[plain.inputs])
        return {"serving_default": dataclasses.replace(plain, function=function)}

    monkeypatch.setattr(knapsack.Knapsack, "endpoints", endpoints)


def test_versions_count_up_and_are_never_rewritten(knapsack_run, tmp_path):
    first = zoo.export(knapsack_run, tmp_path).rename(tmp_path / "0007")
    before = snapshot(first)
    assert zoo.export(knapsack_run, tmp_path) == tmp_path / "8"
    assert snapshot(first) == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0007", "8"]
    extra = {path.name for path in (first / "assets.extra").iterdir()}
    assert extra == {"model.json", "config.gin", "evaluation.json"}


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
