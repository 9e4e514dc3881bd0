"""Planning, measuring and splitting Keras and ONNX models."""

import json
import sys
from pathlib import Path

import keras
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from keras import layers, ops

import zoo
from zoo.cli.main import main
from zoo.errors import ZooError
from zoo.exporting import portable
from zoo.exporting.servable import Servable
from zoo.problems.offloading import PROBLEM, split_model
from zoo.problems.offloading.instances import Platform

from helpers import run_python

GRAPH = {"tasks": [{"id": "only", "seconds": 1}], "edges": []}


def graph_of(model, **flags):
    """Returns the graph, and each task's operations (or milliseconds) and output bytes."""
    graph = PROBLEM.parse(model, Platform(**(flags or {"device_gflops": 1e-6}))).graph
    columns = zip((1000 * graph.seconds).tolist(), graph.output_bytes.tolist(), strict=True)
    return graph, dict(zip(graph.ids, columns, strict=True))


def solve(model, **flags):
    return zoo.load("offloading").solve(model, **({"method": "min_cut"} | flags))


def write_halves(model, offloaded, folder):
    instance = PROBLEM.parse(model, Platform(device_gflops=1, split=folder))
    return PROBLEM.complete(instance, {"offloaded": offloaded})["split"]


def pipe(halves, values):
    """Runs the written files as a user would."""
    for half in filter(None, halves.values()):
        path, request = Path(half["path"]), {name: values[name] for name in half["inputs"]}
        if path.suffix == ".onnx":
            results = onnxruntime.InferenceSession(path).run(half["outputs"], request)
            values = dict(zip(half["outputs"], results, strict=True)) | {"earlier": values}
        elif path.suffix == ".tflite":
            values = portable.load_litert(path.read_bytes())(request)
        else:
            values = Servable(path / "1").predict("serving_default", request) | {"earlier": values}
    return values.pop("earlier", {}) | values


def small():
    return keras.Sequential(
        [
            keras.Input((8, 8, 3), name="photo"),
            layers.Conv2D(4, 3, name="conv"),
            layers.Flatten(name="flat"),
            layers.Dense(5, name="scores"),
        ]
    )


def tangled():
    """Has a nested model, a layer used twice, an operation, two inputs and an early output."""
    base = keras.Sequential([keras.Input((None, 4)), layers.Dense(6, name="inner")])
    words, extra = keras.Input((3, 4), name="Words"), keras.Input((6,), name="extra")
    _, state = layers.GRU(6, return_state=True, name="gru")(base(words))
    shared = layers.Dense(6, name="shared")
    early = shared(state)
    return keras.Model(
        {"Words": words, "extra": extra}, {"early": early, "late": shared(early * extra)}
    )


def masked():
    return keras.Sequential(
        [
            keras.Input((4,), dtype="int32", name="words"),
            layers.Embedding(9, 3, mask_zero=True, name="embed"),
            layers.LSTM(2, name="lstm"),
            layers.Dense(2, name="head"),
        ]
    )


def onnx_model():
    """Has shared weights, a constant, a computed shape, a branch that sees outer tensors, a dead
    node and an early output."""
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        tangled (float[N, 4] x, float[N, 4] extra) => (float[N, 4] early, float[N, 4] late) {
            [turn] turned = Transpose(w)
            [first] early = MatMul(x, turned)
            [dead] unused = Neg(early)
            [shape] size = Shape(x)
            [second] again = Gemm(early, turned)
            yes = Constant<value = bool {1}>()
            [choose] chosen = If(yes) <
                then_branch = a () => (float[N, 4] p) { p = MatMul(again, w) },
                else_branch = b () => (float[N, 4] q) { q = Neg(early) }>
            [fold] folded = Reshape(chosen, size)
            late = Add(folded, extra)
        }""")
    weights = np.random.default_rng(0).random((4, 4), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


def assert_parts_equal_the_whole(model, offloaded, x):
    device, server = split_model(model, {"offloaded": offloaded})
    for got, whole in zip(*map(keras.tree.flatten, (server(device(x)), model(x))), strict=True):
        np.testing.assert_allclose(got, whole, rtol=1e-5)
    return device, server


def test_bytes_and_arithmetic_come_from_a_run():
    graph, tasks = graph_of(small())
    assert tasks == {
        "photo": (0, 8 * 8 * 3 * 4),
        "conv": (pytest.approx(2 * 6 * 6 * 4 * 27), 144 * 4),
        "flat": (0, 144 * 4),
        "scores": (pytest.approx(2 * 144 * 5), 20),
    }
    assert [graph.ids[task] for task in np.flatnonzero(graph.pinned == 0)] == ["photo"]
    assert graph.single_cut
    assert graph_of(small(), device_gflops=1, input_bytes=50)[1]["photo"] == (0, 50)


@pytest.mark.parametrize(
    ("build", "shape", "operations"),
    [
        (lambda x: layers.DepthwiseConv2D(3)(x), (5, 5, 4), 2 * 9 * 9 * 4),
        (lambda x: layers.SeparableConv1D(6, 3)(x), (5, 4), 2 * 3 * (12 + 24)),
        (lambda x: layers.Conv2DTranspose(2, 3, strides=2)(x), (4, 4, 3), 2 * 16 * 9 * 3 * 2),
        (lambda x: layers.Conv2D(4, 3, groups=2)(x), (5, 5, 4), 2 * 9 * 4 * 18),
        (lambda x: layers.RandomFlip()(x), (4, 4, 3), 0),
        (lambda x: layers.MaxPooling2D(2)(x), (4, 4, 3), 48),
        # Keras runs one step more than there are, to learn the shape of a step's output.
        (lambda x: layers.RNN(layers.LSTMCell(8))(x), (10, 4), 2 * 11 * 12 * 32),
        (lambda x: layers.ConvLSTM2D(4, 3, padding="same")(x), (2, 3, 3, 4), 2 * 27 * 72 * 16),
        (lambda x: layers.TimeDistributed(layers.Dense(7))(x), (3, 4), 2 * 3 * 4 * 7),
        (lambda x: layers.Attention()([x, x]), (5, 8), 2 * 2 * 25 * 8),
        (lambda x: ops.einsum("bij,bkj->bik", x, x), (5, 8), 2 * 25 * 8),
        (lambda x: layers.EinsumDense("abc,bcd->abd", (6, 2))(x), (6, 3), 2 * 6 * 3 * 2),
        (lambda x: layers.Dense(2)(ops.reshape(x, (-1, 4))), (16, 4), 2 * 16 * 4 * 2),
        (
            lambda x: layers.MultiHeadAttention(1, 8, attention_axes=(2,))(x, x),
            (4, 4, 8),
            2 * (16 * 4 * 64 + 16 * 4 * 16),
        ),
    ],
)
def test_the_arithmetic_of_layers(build, shape, operations):
    x = keras.Input(shape)
    assert 1000 * graph_of(keras.Model(x, build(x)))[0].seconds.sum() == pytest.approx(operations)


def test_nested_and_shared_layers_are_tasks_and_can_be_split(tmp_path):
    model = tangled()
    tasks = graph_of(model)[1]
    assert {"inner", "shared", "shared:2", "shared:output"} < tasks.keys()
    assert tasks["inner"][1] == 3 * 6 * 4
    assert tasks["gru"][1] == 6 * 4  # Only one of its two outputs is used.
    x = {"Words": np.random.rand(1, 3, 4), "extra": np.random.rand(1, 6)}
    x = {name: values.astype("float32") for name, values in x.items()}
    later = [name for name in tasks if name.startswith(("multiply", "shared:2"))]
    assert_parts_equal_the_whole(model, later, x)
    halves = write_halves(model, later, tmp_path)
    assert (halves["device"]["outputs"], halves["server"]["outputs"]) == (
        ["early", "extra"],
        ["late"],
    )
    piped = pipe(halves, x)
    for name, whole in model(x).items():
        np.testing.assert_allclose(piped[name], whole, atol=1e-5)
    for offloaded, message in [(["gru"], "returns .* 'shared'"), ([], "nothing"), (["x"], "no x")]:
        with pytest.raises(zoo.UserError, match=message):
            split_model(model, {"offloaded": offloaded})


def test_a_nested_model_gets_its_inputs_by_name():
    right, left = keras.Input((4,), name="right"), keras.Input((4,), name="left")
    inner = keras.Model([right, left], layers.Subtract(name="minus")([right, left]))
    x = keras.Input((4,))
    model = keras.Model(x, inner({"right": 10 * x, "left": 1 * x}))
    assert_parts_equal_the_whole(model, ["minus"], np.ones((1, 4)))


def test_a_mask_crosses_the_cut(tmp_path):
    model, words = masked(), np.array([[1, 2, 0, 0]], np.int32)
    assert graph_of(model)[1]["embed"][1] == 4 * 3 * 4 + 4
    device, server = assert_parts_equal_the_whole(model, ["lstm", "head"], words)
    sent = [np.array(x) for x in device(words)]  # These carry no mask of their own.
    np.testing.assert_allclose(server(sent), model(words), rtol=1e-5)
    assert not np.allclose(server([sent[0], np.ones_like(sent[1])]), model(words))
    halves = write_halves(model, ["lstm", "head"], tmp_path / "halves")
    assert halves["server"]["inputs"] == ["embed", "embed_mask"]
    np.testing.assert_allclose(pipe(halves, {"words": words})["head"], model(words), atol=1e-6)


def test_no_data_returns_to_the_device_before_the_end():
    stack = [layers.Conv2D(64, 7, name="heavy"), layers.GlobalAveragePooling2D()]
    model = keras.Sequential([keras.Input((32, 32, 3)), *stack, layers.Dense(1000, name="head")])
    plan = solve(model, uplink_mbps=40, downlink_mbps=40, device_gflops=1, server_gflops=400)
    assert {"heavy", "head"} < set(plan["offloaded"])


def test_onnx_nodes_are_tasks_unless_they_are_constant():
    tasks = graph_of(onnx_model())[1]
    assert tasks.keys() == {
        *("x", "extra", "first", "shape", "second", "choose", "fold", "Add", "first:output")
    }
    assert [tasks[name] for name in ("first", "second", "choose")] == 3 * [(pytest.approx(32), 16)]


@pytest.mark.parametrize("local", range(7))
def test_every_cut_of_an_onnx_model_runs(tmp_path, local):
    model, names = onnx_model(), ["first", "shape", "second", "choose", "fold", "Add"]
    halves = write_halves(model, names[local:], tmp_path)
    assert [half is None for half in halves.values()] == [local == 0, local == 6]
    for path in tmp_path.iterdir():
        onnx.checker.check_model(path, full_check=True)
    x = {name: np.random.rand(3, 4).astype("float32") for name in ("x", "extra")}
    early, late = onnxruntime.InferenceSession(model.SerializeToString()).run(None, x)
    piped = pipe(halves, x)
    np.testing.assert_allclose([piped["early"], piped["late"]], [early, late], rtol=1e-5)


def test_onnx_with_external_data_needs_no_tensorflow(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(onnx_model(), path, save_as_external_data=True, location="data", size_threshold=0)
    script = (
        "import sys, zoo; zoo.load('offloading').solve(sys.argv[1], method='all_remote', "
        "profile=sys.argv[1] + '.csv', split=sys.argv[1] + '.d'); "
        "print('tensorflow' in sys.modules)"
    )
    assert run_python("-c", script, str(path))[0] == "False\n"
    (tmp_path / "data").unlink()
    assert onnxruntime.InferenceSession(f"{path}.d/server.onnx").get_outputs()[1].name == "late"
    with pytest.raises(zoo.UserError, match=r"ONNX cannot load it.*data"):
        solve(path, device_gflops=1)


def test_halves_that_differ_from_the_model_are_not_kept(tmp_path):
    model = onnx_model()
    instance = PROBLEM.parse(model, Platform(device_gflops=1, split=tmp_path / "halves"))
    instance.graph.model.network.values["late"] *= 1.01
    with pytest.raises(ZooError, match="'late' from the server's half differs"):
        PROBLEM.complete(instance, {"offloaded": ["Add"]})
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_written_is_refused_before_anything_is(tmp_path, capsys):
    onnx.save(onnx_model(), path := tmp_path / "model.onnx")
    new, table = tmp_path / "new", tmp_path / "times.csv"
    for source, flags, message in [
        (path, {"split": tmp_path}, "already exists"),
        (path, {"split": new / "deeper"}, "does not exist"),
        (path, {"split": new, "uplink_mbps": [1, 2]}, "one uplink rate"),
        (path, {"profile": path}, "must name a table"),
        (path, {"profile": table, "layer_times": table}, "would overwrite"),
        (path, {"profile_side": "server"}, "needs --profile"),
        (GRAPH, {"split": new}, "--split needs a Keras or an ONNX model"),
    ]:
        with pytest.raises(zoo.UserError, match=message):
            solve(source, device_gflops=1, **flags)
    flags = ["--model=offloading", "--method=min_cut", "--device_gflops=1", f"--split={new}"]
    assert main(["solve", f"--input={path}", f"--input={path}", *flags]) == 2
    assert "one model at a time" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [path]
    assert main(["solve", f"--input={path}", *flags]) == 0
    written = {"path": str(new / "device.onnx"), "inputs": ["x", "extra"]}
    assert json.loads(capsys.readouterr().out)["split"]["device"].items() > written.items()


def test_the_profiles_of_two_machines_combine(tmp_path):
    model, device, both = onnx_model(), tmp_path / "device.csv", tmp_path / "both.csv"
    plan = solve(model, profile=device)
    assert plan.pop("profile") == str(device)
    assert solve(model, layer_times=device) == plan
    solve(model, layer_times=device, profile=both, profile_side="server")
    alone, combined = (graph_of(model, layer_times=path)[0] for path in (device, both))
    np.testing.assert_array_equal(combined.seconds, alone.seconds)
    assert ((combined.server_seconds > 0) == (alone.seconds > 0)).all()


def test_a_profile_finds_the_heavy_layer_of_a_keras_model(tmp_path):
    stack = [layers.Conv2D(64, 7, name="heavy"), layers.GlobalMaxPooling2D(name="sum")]
    model = keras.Sequential([keras.Input((32, 32, 16)), *stack])
    solve(model, profile=tmp_path / "times.csv")
    tasks = graph_of(model, layer_times=tmp_path / "times.csv")[1]
    assert tasks["heavy"][0] > tasks["sum"][0] > 0


def test_a_table_of_times_is_honoured_or_refused(tmp_path):
    model, table = small(), tmp_path / "times.csv"
    table.write_text("\ufeffLayer;Seconds;Server seconds;Note\r\nconv;0,25;0,5;a\r\nscores;2;;\r\n")
    graph, tasks = graph_of(model, layer_times=table, server_gflops=1e-6)
    assert [tasks[name][0] for name in ("conv", "flat", "scores")] == [250, 0, 2000]
    on_server = dict(zip(graph.ids, graph.server_seconds, strict=True))
    assert (on_server["conv"], on_server["scores"]) == (0.5, pytest.approx(1.44))
    for rows, message in [
        ("\ncnov,1", "'cnov' is no layer.*'conv'"),
        ("\nconv,-1", "layer 'conv'"),
        ("\nconv,1\nconv,2", "listed twice"),
        ("\nconv,", "seconds"),
        (",server_secs\nconv,1,1", "column 'server_secs'.*--ignore=server_secs"),
        ("\nconv,1", "no time for 1 of the layers: scores.*--ignore=untimed_layers"),
    ]:
        table.write_text(f"layer,seconds{rows}\n")
        with pytest.raises(zoo.UserError, match=message):
            graph_of(model, layer_times=table)
    assert solve(model, layer_times=table, ignore="untimed_layers")["ignored"] == ["untimed_layers"]
    assert graph_of(model, layer_times=table, device_gflops=1e-6)[1]["scores"][0] == 1440


def test_a_speed_is_never_guessed_or_dropped(tmp_path):
    with pytest.raises(zoo.UserError, match="the device's speed is unknown"):
        solve(onnx_model())
    for source, flags in [(GRAPH, {}), (onnx_model(), {"profile": tmp_path / "times.csv"})]:
        with pytest.raises(zoo.UserError, match="--device_gflops would have no effect"):
            solve(source, device_gflops=1, **flags)
    assert solve(GRAPH, device_gflops=1, ignore="device_gflops")["ignored"] == ["device_gflops"]


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_file_gives_the_same_graph_and_runs_no_code(tmp_path, suffix):
    path = tmp_path / f"model{suffix}"
    (model := keras.Sequential([keras.Input((4,)), layers.Dense(2)])).save(path)
    assert solve(path, device_gflops=1) | {"input": None} == solve(model, device_gflops=1)
    telltale = layers.Lambda(lambda x: __import__("sys").__dict__.update(ran=1) or x, name="odd")
    keras.Sequential([keras.Input((4,)), telltale]).save(path)
    del sys.ran
    with pytest.raises(zoo.UserError, match=r"layer 'odd' .* safe mode"):
        solve(path, device_gflops=1)
    assert not hasattr(sys, "ran")


def test_what_cannot_be_planned_is_refused(tmp_path):
    for name in ("text.keras", "text.onnx"):
        (tmp_path / name).write_text("not a model")
    for source, message in [
        (tmp_path / "text.keras", "text.keras: this is not a Keras file"),
        (tmp_path / "text.onnx", "text.onnx: ONNX cannot load it"),
        (tmp_path / "absent.h5", "no such file"),
        (keras.Sequential([layers.Dense(2)]), "has no input shape"),
        (keras.Sequential([keras.Input((None, 4), name="in"), layers.Dense(2)]), "input 'in'"),
    ]:
        with pytest.raises(zoo.UserError, match=message):
            solve(source, device_gflops=1)
