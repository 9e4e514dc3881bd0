"""What every model's export promises. A new problem is covered as soon as its folder exists."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions

import zoo
from zoo.exporting.cancellation import Cancellation
from zoo.exporting.deployment import MAX_BATCH_ROWS
from zoo.exporting.servable import Servable, warmup_requests
from zoo.exporting.statuses import ServingError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def servable(exports, name):
    return Servable(exports / name / "1")


@pytest.fixture(scope="module")
def endpoints(exports, name):
    model = zoo.load(exports / name)
    return model.problem.load_task().endpoints(model.network)


def assert_row(reply, row, alone):
    """Outputs come back padded to the batch's longest row."""
    for key, expected in alone.items():
        found = reply[key][(row, *map(slice, expected.shape[1:]))]
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected[0], rtol=1e-4, atol=1e-6, err_msg=key)
        else:
            np.testing.assert_array_equal(found, expected[0], err_msg=key)


def test_names_are_plain_and_each_signature_is_warmed_up(servable, endpoints):
    assert next(iter(endpoints)) == "serving_default"
    assert servable.warm_up() == len(endpoints) + 1
    for signature, endpoint in endpoints.items():
        declared = servable.signatures[signature]
        assert set(declared.inputs) == set(endpoint.inputs)
        assert "status" in declared.outputs
        assert endpoint.max_rows >= MAX_BATCH_ROWS
        for key, tensor in (*declared.inputs.items(), *declared.outputs.items()):
            assert re.fullmatch(r"[A-Za-z]\w*", key, re.ASCII)
            assert tensor.tensor_shape.dim[0].size == -1
    extra = {path.name for path in (servable.folder / "assets.extra").iterdir()}
    assert {"config.gin", "model.json", "request.json"} <= extra


def test_rows_ignore_their_neighbours_and_the_servers_padding(servable, endpoints):
    for signature, endpoint in endpoints.items():
        order = [1, 0, 0, 1, 0]
        batch = {}
        for key, rows in endpoint.example.items():
            # TF Serving pads the axes of unknown size at the end, with the tensor's first element.
            widths = [(0, 0), *((0, 3 * (n is None)) for n in endpoint.inputs[key].shape[1:])]
            batch[key] = np.pad(rows[order], widths, constant_values=rows.flat[0])
        reply = servable.predict(signature, batch)
        assert set(reply["status"]) == {b"ok"}
        for row, source in enumerate(order):
            alone = {key: rows[source : source + 1] for key, rows in endpoint.example.items()}
            assert_row(reply, row, servable.predict(signature, alone))


def test_a_faulty_row_gets_a_status_and_spares_the_others(servable, endpoints):
    faults = {"f": [np.nan, np.inf, -1e30], "i": [-1, 2**31 - 1], "b": [False], "O": [b"\xff?"]}
    for signature, endpoint in endpoints.items():
        good = {key: rows[:1] for key, rows in endpoint.example.items()}
        spoiled = [
            good | {key: np.full(rows.shape, fault).astype(rows.dtype)}
            for key, rows in good.items()
            for fault in faults[rows.dtype.kind]
        ]
        batch = {key: np.concatenate([row[key] for row in (*spoiled, good)]) for key in good}
        reply = servable.predict(signature, batch)
        assert len(set(reply["status"])) > 1
        assert_row(reply, -1, servable.predict(signature, good))
        assert all(np.isfinite(x).all() for x in reply.values() if x.dtype.kind == "f")


def test_the_graph_itself_refuses_wrong_shapes_and_too_many_rows(servable, endpoints):
    """TF Serving, unlike Python's `Session.run`, does not compare a request with the signature."""
    endpoint, declared = endpoints["serving_default"], servable.signatures["serving_default"]
    feeds = [declared.inputs[key].name for key in endpoint.example]
    unchecked = servable._runners["serving_default"]._session._make_callable_from_options(
        CallableOptions(feed=feeds, fetch=[declared.outputs["status"].name])
    )
    first, *others = endpoint.example.values()
    assert set(unchecked(first, *others)[0]) == {b"ok"}
    for request in (
        [first[..., None], *others],
        [first[:1] if others else first[0], *others],
        [rows[:0] for rows in (first, *others)],
        [rows[[0] * (endpoint.max_rows + 1)] for rows in (first, *others)],
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match="the same number of rows"):
            unchecked(*request)


LARGE = {
    **dict.fromkeys(("task_count", "pod_count", "containers"), 2_000),
    **dict.fromkeys(("node_count", "robot_count"), 10_000),
    "typical_count": 100,
}


def test_the_graph_itself_refuses_many_large_rows(servable, endpoints):
    for signature, endpoint in endpoints.items():
        if sizes := LARGE.keys() & endpoint.inputs.keys():
            request = {key: rows[[0] * MAX_BATCH_ROWS] for key, rows in endpoint.example.items()}
            request |= {key: np.full_like(request[key], LARGE[key]) for key in sizes}
            with pytest.raises(ServingError, match="send them in several requests"):
                servable.predict(signature, request)
        else:
            assert endpoint.limits is None


def test_one_row_that_would_outlast_the_server_is_refused_at_once(exports):
    servable = Servable(exports / "pathfinding" / "1")
    request = next(warmup_requests(servable.folder))
    row = {key: tf.make_ndarray(tensor)[:1] for key, tensor in request.inputs.items()}
    row |= {"robot_count": np.int32([10_000]), "max_steps": np.int32([20_000])}
    with pytest.raises(ServingError, match="may take over 60 s"):
        servable.predict("serving_default", row)


def test_a_run_can_be_cancelled_until_its_loops_end(servable, endpoints):
    """The op that ends the watch must still wait for them after the graph is optimised."""
    endpoint, runner = endpoints["serving_default"], servable._runners["serving_default"]
    assert bool(runner._watchdog) == bool(endpoint.limits)  # The others have no loops.
    if not endpoint.limits:
        return
    declared, record = servable.signatures["serving_default"], tf.compat.v1.RunMetadata()
    feed = {declared.inputs[key].name: x for key, x in endpoint.example.items()}
    options = tf.compat.v1.RunOptions(output_partition_graphs=True, inter_op_thread_pool=-1)
    fetches = [*runner._options.fetch, *runner._options.target]
    with runner._watchdog.feed(Cancellation()) as slot:
        runner._session.run(fetches, feed | {runner._watchdog.slot: slot}, options, record)
    nodes = {node.name: node for node in record.partition_graphs[0].node}
    waiting, before = [x for x in nodes if nodes[x].op == "QueueEnqueueV2"], set()
    while waiting:
        inputs = {name.lstrip("^").partition(":")[0] for name in nodes[waiting.pop()].input}
        waiting += inputs - before
        before |= inputs
    assert any(nodes[name].op == "Exit" for name in before)
    assert not servable.is_quick("serving_default", 1)


@pytest.fixture(scope="package")
def replayer(bare_python):
    """One process serves all models, since importing TensorFlow takes longer than replaying."""
    command = [bare_python, "-I", Path(__file__).with_name("replay_export.py")]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield process
        process.kill()


def test_it_runs_under_the_tensorflow_of_tf_serving_without_zoo(
    replayer, servable, endpoints, tmp_path
):
    arrays = {
        f"{signature}/{side}/{key}": tf.constant(rows).numpy().astype(bytes)
        if rows.dtype.kind == "O"
        else rows
        for signature, endpoint in endpoints.items()
        for side, named in (
            ("in", endpoint.example),
            ("out", servable.predict(signature, endpoint.example)),
        )
        for key, rows in named.items()
    }
    np.savez(tmp_path / "expected.npz", **arrays)
    paths = [str(servable.folder), str(tmp_path / "expected.npz")]
    print(json.dumps(paths), file=replayer.stdin, flush=True)
    assert replayer.stdout.readline().startswith("2.20.")
