"""Every network and layer is an ordinary Keras object, and its weights are matched by name."""

import inspect
import json

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

import zoo
import zoo.networks
from zoo import layers
from zoo.core.network import Network, get_values, named_variables, own_arguments, set_values
from zoo.problems.uplift.learning.rlift import RLiftNetwork

from helpers import APP, ROOT, run_python

DATA = ROOT / "testdata"
RNG = np.random.default_rng(0)
# For each class: a model that has it, an input, and the flags for that input.
NETWORKS = {
    "BalancingPolicy": ("balancing", DATA / "balancing/trace.csv", {"rates": "1,2,4,8"}),
    "ControlPolicy": ("control/cartpole", DATA / "control/observations.csv", {}),
    "EffectNetwork": (DATA / "runs/format_2/uplift_stacked", DATA / "uplift/customers.csv", {}),
    "InferencePolicy": ("inference", DATA / "inference/trace.jsonl", {"replicas": 3}),
    "MoveRankingPolicy": (DATA / "runs/unfinished_2/lifelong", DATA / "pathfinding/shift.json", {}),
    "OffloadingPolicy": ("offloading", APP, {}),
    "PackingPolicy": ("packing", DATA / "packing/cluster.json", {}),
    "PathfindingPolicy": ("pathfinding", DATA / "pathfinding/passing.json", {}),
    "PlacementPolicy": ("placement", DATA / "placement/batch.json", {}),
    "RankOrderPolicy": (DATA / "runs/offloading", APP, {}),
    "RLiftNetwork": (DATA / "runs/uplift", DATA / "uplift/customers.csv", {}),
    "RoutingPolicy": ("routing", DATA / "routing/fleet.json", {}),
    "SoftActor": ("control/hopper", np.zeros((2, 11)), {}),
    "TradingPolicy": (DATA / "runs/trading", DATA / "trading/prices.csv", {}),
    "UnconstrainedPolicy": (DATA / "runs/routing", DATA / "routing/fleet.json", {}),
    "UnstackedNetwork": (DATA / "runs/uplift", DATA / "uplift/customers.csv", {}),
}


def numbers(*shape):
    return RNG.normal(size=(2, *shape)).astype(np.float32)


RELATIONS = RNG.integers(1, 3, (2, 5, 5)).astype(np.int32)
# For each class: the arguments of its constructor, and of its call.
LAYERS = {
    "MLP": ((3, 8, 2), [numbers(3)]),
    "Level": ((3, 2, 4), [numbers(5, 3), numbers(2)]),
    "PolicyStack": ((2, 3, 2, 2, 4), [numbers(7, 2), np.ones((2, 7, 2), "f4"), numbers(2)]),
    "RelationalAttention": ((4, 2, 3, 3), [numbers(5, 4), numbers(5, 4), RELATIONS]),
    "RelationalBlock": ((4, 2, 3), [numbers(5, 4), RELATIONS]),
    "RotationDense": (([1, 2, 3, 0], 3), [numbers(4)]),
}


def randomised(model):
    model.set_weights([RNG.normal(0, 0.3, weight.shape) for weight in model.weights])
    return model


def model_and_inputs(name, /, **standard):
    if name in LAYERS:
        arguments, inputs = LAYERS[name]
        symbols = [keras.Input(x.shape[1:], dtype=x.dtype.name) for x in inputs]
        layer = getattr(layers, name)(*arguments, **standard)
        return randomised(keras.Model(symbols, keras.layers.Dense(2)(layer(*symbols)))), inputs
    source, given, flags = NETWORKS[name]
    model = zoo.load(source)
    arguments = model.record.arguments
    if name == "RLiftNetwork":
        network = randomised(RLiftNetwork(**{k: v for k, v in arguments.items() if k != "steps"}))
    else:
        network = model.network
    copy = type(network)(**own_arguments(network), **standard)
    copy.set_weights(network.get_weights())
    return copy, model.network_inputs(given, **flags)


def assert_close(first, second, tolerance=1e-5):
    pairs = zip(*map(tf.nest.flatten, (first, second)), strict=True)
    for one, other in pairs:
        np.testing.assert_allclose(np.float64(one), np.float64(other), tolerance, tolerance)


def test_the_tables_above_miss_no_class():
    registered = keras.saving.get_custom_objects()
    assert {name[4:] for name in registered if name.startswith("zoo>")} == {*NETWORKS, *LAYERS}
    modules = [module for _, module in inspect.getmembers(layers, inspect.ismodule)]
    classes = {kind for m in modules for _, kind in inspect.getmembers(m, inspect.isclass)}
    assert {kind.__name__ for kind in classes if issubclass(kind, keras.Layer)} == set(LAYERS)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Each model with its inputs and file, and the sum of its weights in a fresh process."""
    folder = tmp_path_factory.mktemp("keras")
    made = {name: model_and_inputs(name, name="mine") for name in (*NETWORKS, *LAYERS)}
    for name, (model, _) in made.items():
        model.save(folder / f"{name}.keras")
    script = (
        "import json, pathlib, sys, keras, zoo.networks\n"
        "for path in pathlib.Path(sys.argv[1]).iterdir():\n"
        "    weights = keras.saving.load_model(path).get_weights()\n"
        "    print(json.dumps([path.stem, [float(weight.sum()) for weight in weights]]))"
    )
    sums = dict(map(json.loads, run_python("-c", script, folder)[0].splitlines()))
    return {name: (*made[name], folder / f"{name}.keras", sums[name]) for name in made}


@pytest.mark.parametrize("name", [*NETWORKS, *LAYERS])
def test_it_predicts_summarises_and_comes_back_from_a_keras_file(saved, name):
    model, inputs, path, sums_elsewhere = saved[name]
    outputs, loaded = model(inputs), keras.saving.load_model(path)
    assert any(np.ptp(output) > 0 for output in tf.nest.flatten(outputs))
    assert_close(loaded.predict(inputs, verbose=0), outputs, 1e-4)
    assert sums_elsewhere == [float(weight.sum()) for weight in model.get_weights()]

    loaded.summary(line_length=120, print_fn=(lines := []).append)
    if name in LAYERS:
        assert f"mine ({name})" in lines[0]
    else:
        assert 'Model: "mine"' in lines[0]
        assert "unbuilt" not in lines[0]
        attributes = {name.partition("/")[0] for name in named_variables(model) if "/" in name}
        named = {layer.name for layer in model.layers if layer.weights}
        assert named == {x.replace("s.", "_") for x in attributes}


@pytest.mark.parametrize("name", ["ControlPolicy", "PathfindingPolicy", *LAYERS])
def test_it_takes_a_dtype_policy_and_can_be_frozen(name):
    exact, inputs = model_and_inputs(name)
    mixed, _ = model_and_inputs(name, dtype="mixed_float16", trainable=False)
    mixed.set_weights(exact.get_weights())
    assert len(mixed.trainable_weights) == 2 * (name in LAYERS)
    first, second = (np.float64(tf.nest.flatten(each(inputs))[-1]) for each in (exact, mixed))
    assert 0 < np.abs(first - second).max() < 0.02 * np.abs(first).max()


@pytest.mark.parametrize("dtype", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize(
    ("name", "given"),
    [("control/pendulum", [[0.6, 0.8, 0.3]]), ("placement", DATA / "placement/batch.json")],
)
def test_weights_outside_the_mixed_layers_are_read_as_float32(name, given, dtype):
    model = zoo.load(name)
    mixed, inputs = model.untrained_network(dtype=dtype), model.network_inputs(given)
    mixed.set_weights(model.network.get_weights())

    def run(network):
        if name != "placement":
            return network(inputs)
        # Rounding decides which of several equal nodes is the likeliest, so one node is scored.
        encoding = network.encode(inputs["instance"])
        memory = network.first_memory(encoding, tf.zeros([1, 1], tf.uint64))
        decision, _ = network.step(encoding, inputs["observation"], memory)
        return decision.distribution.log_prob(tf.constant([[0]]))

    assert_close(run(mixed), run(model.network), 0.5 if "bfloat" in dtype else 0.05)
    assert type(mixed).from_config(mixed.get_config()).dtype_policy.name == dtype


def test_rows_of_another_size_are_refused_instead_of_mixed_up():
    pole = zoo.load("control/cartpole").network
    for shape in ((8, 3), (8, 1), (2, 8), (2, 5, 4)):
        with pytest.raises(ValueError, match=r"'observations' must .* 4 values in each row"):
            pole.predict(np.zeros(shape), verbose=0)
    network, inputs = model_and_inputs("EffectNetwork")
    for name, wrong in (("numbers", np.ones((12, 1))), ("codes", np.zeros((12, 2), int))):
        with pytest.raises(ValueError, match=f"'{name}' must have"):
            network(inputs | {name: wrong})


def test_a_dtype_that_a_network_cannot_keep_is_refused():
    with pytest.raises(zoo.UserError, match="cannot use the dtype 'float16'"):
        zoo.load("balancing").untrained_network(dtype="float16")


def test_control_predicts_from_raw_observations():
    for name, observations in (("cartpole", numbers(4) / 5), ("pendulum", numbers(3))):
        model = zoo.load(f"control/{name}")
        predicted = model.network.predict(np.float64(observations), verbose=0)
        actions = predicted.argmax(axis=1) if name == "cartpole" else predicted
        assert_close(actions, np.array(model.solve(observations)["actions"]))


def test_a_policy_stack_gives_the_probabilities_of_its_own_distribution():
    arguments, (best, total, query) = LAYERS["PolicyStack"]
    stack = randomised(layers.PolicyStack(*arguments))
    tree = stack.build_tree(layers.hierarchy.Summary(tf.constant(best), tf.constant(total)))
    walk = stack.distribution(tree, query, tf.identity)
    by_path = np.transpose([walk.log_prob(tf.constant([item] * 2)) for item in range(7)])
    assert_close(stack(best, total, query), by_path)
    assert_close(np.exp(by_path).sum(axis=1), np.ones(2))


class Shuffled(Network):
    """Its parts all have the same shapes, and are created in the given order."""

    def __init__(self, order):
        super().__init__()
        for name in order:
            setattr(self, f"weight_{name}", self.add_weight((2,), "random_normal"))
            setattr(self, f"mlp_{name}", layers.MLP(2, 2))
        self.finish_building()


def test_reordering_a_constructor_swaps_no_weights(tmp_path):
    first, from_file, from_checkpoint = Shuffled("ab"), Shuffled("ba"), Shuffled("ba")
    first.save_weights(tmp_path / "a.weights.h5")
    from_file.load_weights(tmp_path / "a.weights.h5")
    set_values(named_variables(from_checkpoint), values := get_values(named_variables(first)))
    for other in (from_file, from_checkpoint):
        assert_close([other.weight_a, other.mlp_a.weights], [first.weight_a, first.mlp_a.weights])
    with pytest.raises(ValueError, match="weight_c"):
        Shuffled("ac").load_weights(tmp_path / "a.weights.h5")
    with pytest.raises(zoo.UserError, match=r"does not fit .* mlp_b/"):
        set_values(named_variables(Shuffled("ac")), values)


@pytest.mark.parametrize("name", zoo.core.registry.shipped_models())
def test_shipped_weights_are_stored_by_name(name):
    with h5py.File(zoo.load(name).folder / "model.weights.h5") as file:
        assert "layers" not in file
        assert not any(key.isdigit() for key in file["vars"])
