"""Planning and splitting Keras models."""

import keras
import numpy as np
import pytest
from keras import layers

import zoo
from zoo.problems.offloading import PROBLEM, split_model
from zoo.problems.offloading.instances import Platform

SPEEDS = {"device_gflops": 2.0, "server_gflops": 500.0}


def graph_of(model, **flags):
    """Returns the graph, and each task's operations (or milliseconds) and output bytes."""
    graph = PROBLEM.parse(model, Platform(**({"device_gflops": 1e-6} | flags))).graph
    columns = zip((1000 * graph.seconds).tolist(), graph.output_bytes.tolist(), strict=True)
    return graph, dict(zip(graph.ids, columns, strict=True))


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
    words, extra = keras.Input((3, 4), name="words"), keras.Input((6,), name="extra")
    _, state = layers.GRU(6, return_state=True, name="gru")(base(words))
    shared = layers.Dense(6, name="shared")
    early = shared(state)
    return keras.Model(
        {"words": words, "extra": extra}, {"early": early, "late": shared(early * extra)}
    )


def assert_parts_equal_the_whole(model, plan, x):
    device, server = split_model(model, plan)
    for got, whole in zip(*map(keras.tree.flatten, (server(device(x)), model(x))), strict=True):
        np.testing.assert_allclose(got, whole, rtol=1e-5)
        assert np.ptp(whole) > 0
    return device, server


def test_bytes_and_arithmetic_come_from_the_shapes():
    graph, tasks = graph_of(small())
    assert tasks == {
        "photo": (0, 8 * 8 * 3 * 4),
        "conv": (pytest.approx(2 * 6 * 6 * 4 * 27), 144 * 4),
        "flat": (0, 144 * 4),
        "scores": (pytest.approx(2 * 144 * 5), 20),
    }
    assert [graph.ids[task] for task in np.flatnonzero(graph.pinned == 0)] == ["photo"]
    assert graph_of(small(), input_bytes=50)[1]["photo"] == (0, 50)


@pytest.mark.parametrize(
    ("layer", "shape", "operations"),
    [
        (lambda: layers.DepthwiseConv2D(3), (5, 5, 4), 2 * 9 * 9 * 4),
        (lambda: layers.SeparableConv1D(6, 3), (5, 4), 2 * 3 * (12 + 24)),
        (lambda: layers.Conv2DTranspose(2, 3, strides=2), (4, 4, 3), 2 * 16 * 9 * 3 * 2),
        (lambda: layers.Dense(7), (3, 4), 2 * 3 * 4 * 7),
        (lambda: layers.RandomFlip(), (4, 4, 3), 0),
        (lambda: lambda x: layers.Dot(2)([x, x]), (3, 4), 2 * 9 * 4),
        (lambda: layers.MaxPooling2D(2), (4, 4, 3), 48),
        (lambda: layers.SimpleRNN(2), (5, 3), 2 * 5 * (6 + 4 + 2)),
        (lambda: lambda x: layers.MultiHeadAttention(2, 4)(x, x), (5, 8), 2 * (20 * 64 + 25 * 16)),
    ],
)
def test_the_arithmetic_of_common_layers(layer, shape, operations):
    x = keras.Input(shape)
    assert graph_of(keras.Model(x, layer()(x)))[0].seconds.sum() == pytest.approx(operations / 1000)


def test_nested_and_shared_layers_are_tasks_and_can_be_split():
    model = tangled()
    graph, tasks = graph_of(model)
    assert {"inner", "shared", "shared:2", "shared:output"} < tasks.keys()
    assert tasks["inner"][1] == 3 * 6 * 4
    assert graph.edge_bytes.max() == 6 * 4  # Only one of the GRU's two outputs is used.
    x = {"words": np.random.rand(2, 3, 4), "extra": np.random.rand(2, 6)}
    later = [name for name in tasks if name.startswith(("multiply", "shared:2"))]
    assert_parts_equal_the_whole(model, {"offloaded": later}, x)
    for offloaded, message in [(["gru"], "returns .* 'shared'"), ([], "nothing"), (["x"], "no x")]:
        with pytest.raises(zoo.UserError, match=message):
            split_model(model, {"offloaded": offloaded})


@pytest.mark.parametrize("is_sequential", [True, False])
def test_a_cut_never_loses_a_mask(is_sequential):
    words = keras.Input((4,), dtype="int32")
    stack = [layers.Embedding(9, 3, mask_zero=True, name="embed"), layers.GRU(2, name="gru")]
    stack += [layers.Dense(2, name="head")]
    if is_sequential:
        model = keras.Sequential([words, *stack])
    else:
        model = keras.Model(words, stack[2](stack[1](stack[0](words))))
    for offloaded in (["head"], [name for name in graph_of(model)[1] if name != words.name]):
        assert_parts_equal_the_whole(model, {"offloaded": offloaded}, np.array([[1, 2, 0, 0]]))
    with pytest.raises(zoo.UserError, match="'embed' has a mask"):
        split_model(model, {"offloaded": ["gru", "head"]})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "gflop"), [("MobileNetV2", 0.6), ("ResNet50", 7.7), ("InceptionV3", 11.4)]
)
def test_an_application_is_planned_and_split(shipped, tmp_path, name, gflop):
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    model.save(tmp_path / "model.keras")
    instance = shipped.read(tmp_path / "model.keras", Platform(uplink_mbps=100, **SPEEDS))
    assert sorted(instance.graph.ids) == sorted(layer.name for layer in model.layers)
    assert instance.graph.seconds.sum() * 2 == pytest.approx(gflop, rel=0.06)
    plan = shipped.solve(model, iterations=2, uplink_mbps=100, **SPEEDS)
    frame = 4 * np.prod(model.input_shape[1:]) * 8 / (100 * 2**20)
    assert plan["latency"] < frame + gflop / 500 * 1.06 + 0.005
    x = np.random.rand(1, *model.input_shape[1:]).astype("float32")
    assert_parts_equal_the_whole(model, plan, x)
    halves = assert_parts_equal_the_whole(model, {"offloaded": instance_tail(instance)}, x)
    assert sum(half.count_params() for half in halves) == model.count_params()


def instance_tail(instance):
    return [instance.graph.ids[task] for task in instance.rank_order[len(instance.graph) // 2 :]]


def test_measured_times_replace_estimates(tmp_path, caplog):
    table = tmp_path / "times.csv"
    table.write_text("\ufeffLayer;Seconds;Server seconds\r\nconv;0,25;0,5\r\nscores;2;\r\n")
    graph, tasks = graph_of(small(), layer_times=table)
    assert (tasks["conv"][0], tasks["scores"][0]) == (250, 2000)
    assert graph.server_seconds[graph.ids.index("conv")] == 0.5
    assert "estimated: flat" in caplog.text
    for rows, message in [
        ("cnov,1", "'cnov' is no layer.*'conv'"),
        ("conv,-1", "layer 'conv'"),
        ("conv,1\nconv,2", "listed twice"),
        ("conv,", "seconds"),
    ]:
        table.write_text(f"layer,seconds\n{rows}\n")
        with pytest.raises(zoo.UserError, match=message):
            graph_of(small(), layer_times=table)


class Mystery(layers.Dense):
    pass


@pytest.mark.parametrize(
    ("shape", "layer", "loaded", "saved"),
    [
        ((4,), lambda: Mystery(2, name="odd"), "cost of layer 'odd'", "layer 'odd' .* safe mode"),
        ((4,), lambda: layers.Lambda(lambda x: x, name="odd"), "layer 'odd'", "'odd' .* safe mode"),
        ((None, 4), lambda: layers.Dense(2), "shape of layer 'in'", "shape of layer 'in'"),
    ],
)
def test_a_layer_that_cannot_be_planned_is_named(shipped, tmp_path, shape, layer, loaded, saved):
    model = keras.Sequential([keras.Input(shape, name="in"), layer()])
    model.save(tmp_path / "model.keras")
    for source, message in [(model, loaded), (tmp_path / "model.keras", saved)]:
        with pytest.raises(zoo.UserError, match=message):
            shipped.solve(source, method="min_cut")


def test_what_is_no_graph_of_layers_is_refused(shipped, tmp_path):
    (tmp_path / "text.keras").write_text("not a model")
    for source, message in [
        (tmp_path / "text.keras", "text.keras: this is not a Keras 3 file"),
        (keras.Sequential([layers.Dense(2)]), "has no input shape"),
    ]:
        with pytest.raises(zoo.UserError, match=message):
            shipped.solve(source, method="min_cut")
