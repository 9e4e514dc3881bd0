"""The recurrent recipe, and the files for LiteRT and ONNX."""

import importlib
import json

import numpy as np
import pytest
import tensorflow as tf

import zoo
from zoo.core.learning import Draw, Setup
from zoo.exporting import portable
from zoo.exporting.servable import Servable
from zoo.problems.control.learning.data import ControlData
from zoo.problems.control.learning.export import make_endpoint
from zoo.problems.control.learning.network import ControlPolicy
from zoo.problems.control.learning.sources import play

RECALL = "own_environments:Recall-v0"


@pytest.fixture(scope="module")
def recall(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recall")
    params = ["ControlPolicy.memory=8", "Cosine.start=1e-2"]
    params += ["MinibatchUpdate.minibatches=1"]
    return zoo.train(
        "control/recurrent", gin_param=params, run_dir=folder, env=RECALL, total_steps=12_000
    )


def episode(cue):
    masks = [[1, 1, 1]] * 3 + [[0, 1, 1]]
    return {"observation": np.float32([[cue], [0], [0], [0]]), "action_mask": np.float32(masks)}


def last_action(predict, cue, memory_size):
    memory = np.zeros((1, memory_size), np.float32)
    for row in range(4):
        reply = predict(
            {name: x[row : row + 1] for name, x in episode(cue).items()} | {"memory": memory}
        )
        memory = reply["next_memory"]
    return reply["action"][0]


@pytest.mark.slow
def test_a_memory_is_learned_under_a_mask_and_the_export_carries_it(recall):
    report = json.loads((recall.folder.parent / "evaluation.json").read_text())
    assert report["rows"][0]["score"]["mean"] == 1
    servable = Servable(recall.folder.parent / "export" / "1")
    for cue in (1, 2):
        assert recall.solve(episode(cue))["actions"][-1] == cue
        assert last_action(lambda x: servable.predict("serving_default", x), cue, 8 + 3) == cue


def test_replaying_a_batch_meets_the_memories_that_playing_had_also_after_resuming():
    data = ControlData(Setup(options={"env": RECALL}), steps=6, action_masks=True)
    policy, rng = ControlPolicy(**data.model_arguments, memory=4), np.random.default_rng(0)
    for weight in policy.trainable_variables:
        weight.assign(rng.normal(0, 0.3, weight.shape))
    source, resumed = play(policy, data, batch_size=2), play(policy, data, batch_size=2)
    source.fetch(Draw((0, 0, 0), rows=range(2)))
    resumed.set_state(source.get_state())
    played, again = (each.fetch(Draw((0, 0, 1), rows=range(2))) for each in (source, resumed))
    tf.nest.map_structure(np.testing.assert_array_equal, played, again)
    assert played.memory[:, :, 0].any()
    decision, _ = policy.step((), tf.constant(played.observation), tf.constant(played.memory))
    batch = source.collect(tf.nest.map_structure(tf.constant, played))
    np.testing.assert_allclose(batch.scored_by(policy).value, decision.value, atol=1e-5)


@pytest.mark.slow
def test_litert_and_onnx_runtime_carry_the_memory_too(recall, tmp_path):
    litert = importlib.import_module("ai_edge_litert.interpreter")
    onnx = importlib.import_module("onnxruntime")
    lite_file, onnx_file = (str(zoo.export(recall, tmp_path / x)) for x in ("a.tflite", "a.onnx"))
    runner, session = (
        litert.Interpreter(lite_file).get_signature_runner(),
        onnx.InferenceSession(onnx_file),
    )
    names = [output.name for output in session.get_outputs()]
    assert sorted(names) == ["action", "next_memory", "ok"]
    for predict in (
        lambda x: runner(**x),
        lambda x: dict(zip(names, session.run(names, x), strict=True)),
    ):
        assert [last_action(predict, cue, 8 + 3) for cue in (1, 2)] == [1, 2]
        request = episode(np.nan) | {"memory": np.zeros((4, 8 + 3), np.float32)}
        assert predict(request)["ok"].tolist() == [False, True, True, True]
        assert np.isfinite(predict(request)["next_memory"]).all()


@pytest.mark.slow
def test_a_file_that_answers_otherwise_than_the_model_is_not_written(tmp_path, monkeypatch):
    endpoint = make_endpoint(zoo.load("control/pendulum").network, is_portable=True)

    def slightly_off(request):
        reply = endpoint.predict(request)
        return reply | {"action": reply["action"] + 0.01}

    monkeypatch.setattr(portable, "_to_litert", lambda _: (b"", slightly_off))
    with pytest.raises(zoo.ZooError, match="'action' differs"):
        portable.write(endpoint, tmp_path / "a.tflite")
    assert not list(tmp_path.iterdir())


def test_mistakes_in_asking_for_a_file(refuses, tmp_path):
    asking = "export", "--model=control/cartpole"
    assert "ends in .tflite or .onnx" in refuses(*asking, f"--output={tmp_path / 'a.pb'}")
    assert "cannot be a canary" in refuses(*asking, f"--output={tmp_path / 'a.onnx'}", "--canary")
    assert "Only a control" in refuses(
        "export", "--model=balancing", f"--output={tmp_path / 'a.onnx'}"
    )
