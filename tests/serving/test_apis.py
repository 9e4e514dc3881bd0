"""Real clients over real sockets, against the built-in server and, if installed, TF Serving."""

import json
import re
import shlex
import shutil
import subprocess

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

import zoo
from zoo.cli.main import main

from helpers import APP, ROOT, run_python

pytestmark = pytest.mark.slow

DATA = ROOT / "testdata"
(GRAPH,) = json.loads((DATA / "offloading" / "request.json").read_text())["instances"]
(CUSTOMER,) = json.loads((DATA / "uplift" / "request.json").read_text())["instances"]


def curl(*arguments):
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    done = subprocess.run(["curl", "-sS", *arguments], capture_output=True, check=True, cwd=ROOT)
    return json.loads(done.stdout)


@pytest.fixture
def predict(server):
    """Calls gRPC's Predict through the official stub."""

    def call(model, inputs, **fields):
        request = predict_pb2.PredictRequest(model_spec={"name": model}, inputs=inputs)
        request.MergeFrom(predict_pb2.PredictRequest(**fields))
        return prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, 60)

    with grpc.insecure_channel(server.grpc_address) as channel:
        yield call


def customers(rows):
    return {
        key: tf.make_tensor_proto([value] * rows)
        for key, value in (CUSTOMER | {"age": 31.0}).items()
    }


def test_the_documented_requests(server, name):
    pages = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    pages = pages.replace("/placement:", f"/{name}:") if name == "placement_metis" else pages
    commands = re.findall(rf"^\$ curl (.*/{name}:predict)$", pages, re.MULTILINE)
    assert commands
    for command in commands:
        reply = curl(*shlex.split(command.replace("localhost:8501", server.url)))
        assert reply["predictions"][0]["status"] == "ok"


def test_rows_columns_and_grpc_agree(server, exports, name, predict):
    file = exports / name / "1" / "assets.extra" / "request.json"
    (by_row,) = curl("-d", f"@{file}", f"{server.url}/v1/models/{name}:predict")["predictions"]
    assert by_row["status"] == "ok"
    (row,) = json.loads(file.read_text())["instances"]
    columns = {"inputs": {key: [value] for key, value in row.items()}}
    by_column = server.call(f"{name}/versions/1:predict", columns)
    assert by_column == (200, {"outputs": {key: [value] for key, value in by_row.items()}})

    metadata = server.call(f"{name}/metadata")[1]
    assert metadata["model_spec"] == {"name": name, "signature_name": "", "version": "1"}
    declared = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"]
    assert all(x["tensor_shape"]["dim"][0] == {"size": "-1", "name": ""} for x in declared.values())
    number = tf.compat.v1.TensorInfo.DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_name
    inputs = {
        k: tf.make_tensor_proto([v], number[declared[k]["dtype"]].number) for k, v in row.items()
    }
    response = predict(name, inputs)
    assert (response.model_spec.version.value, set(response.outputs)) == (1, set(by_row))
    for key, value in by_row.items():
        found = tf.make_ndarray(response.outputs[key])
        np.testing.assert_array_equal(
            found.astype(str) if found.dtype.kind == "O" else found,
            np.array([value], None if found.dtype.kind == "O" else found.dtype),
        )


def test_a_tensor_that_the_signature_lacks_is_not_dropped(server):
    model = zoo.load("control_cartpole", server=server.url)
    request = {"observation": np.zeros((1, 4)), "action_mask": np.array([[True, False]])}
    with pytest.raises(zoo.UserError, match="has no input action_mask"):
        model.predict(request)


def test_status(server):
    ok = {"error_code": "OK", "error_message": ""}
    expected = {"model_version_status": [{"version": "1", "state": "AVAILABLE", "status": ok}]}
    assert server.call("uplift") == server.call("uplift/versions/1") == (200, expected)


def test_gaps_base64_and_a_lone_input_and_output(server):
    rows = [CUSTOMER, CUSTOMER | {"region": {"b64": "Tm9ydGg="}}, CUSTOMER | {"age": np.nan}]
    first, second, third = server.call("uplift:predict", {"instances": rows})[1]["predictions"]
    assert (first, third["status"]) == (second, "ok")
    reply = server.call("uplift:predict", {"signature_name": "describe", "instances": [True]})[1]
    assert json.loads(reply["predictions"][0])["problem"] == "uplift"


@pytest.mark.parametrize(
    ("path", "content", "status", "message"),
    [
        ("offloading:predict", b"{", 400, "JSON Parse error"),
        ("offloading:predict", b"", 400, "JSON Parse error"),
        ("offloading:predict", {}, 400, "Missing 'inputs' or 'instances' key"),
        ("offloading:predict", {"instances": []}, 400, "No values in 'instances' array"),
        ("offloading:predict", {"instances": [1]}, 400, "plain list"),
        ("offloading:predict", {"instances": [{"size": [1]}]}, 400, "keys must be equal to"),
        ("offloading:predict", {"inputs": {"size": [[1]]}}, 400, "Missing named input"),
        ("offloading:predict", {"instances": [GRAPH | {"task_count": 2.0}]}, 400, "expected type"),
        (
            "offloading:predict",
            {"instances": [GRAPH | {"task_count": 2**40}]},
            400,
            "expected type",
        ),
        ("offloading:predict", {"instances": [GRAPH | {"rules": None}]}, 400, "expected type"),
        ("offloading:predict", {"instances": [GRAPH | {"size": [True]}]}, 400, "expected type"),
        ("offloading:predict", {"instances": [GRAPH | {"size": [[1], [1, 2]]}]}, 400, "size"),
        ("offloading:predict", {"instances": [GRAPH | {"size": [[1]]}]}, 400, "shape"),
        ("offloading:predict", {"instances": [GRAPH] * 1025}, 400, "from 1 to 1024"),
        ("offloading:predict", {"signature_name": "x", "inputs": 1}, 400, "not found in signature"),
        ("offloading:predict", None, 400, "Malformed request"),
        (
            "offloading/labels/new:predict",
            {"inputs": 1},
            400,
            "Unrecognized servable version label",
        ),
        ("offloading/versions/7:predict", {"inputs": 1}, 404, "Servable not found for request"),
        ("nothing:predict", {"inputs": 1}, 404, "Servable not found for request: Latest(nothing)"),
        ("nothing", None, 404, "Could not find"),
    ],
)
def test_rest_errors(server, path, content, status, message):
    found, reply = server.call(path, content)
    assert (found, list(reply)) == (status, ["error"])
    assert message in reply["error"]


def test_a_small_request_for_a_huge_padded_reply_is_refused(server):
    row = {"height": 200, "width": 200, "grid": [[0] * 200] * 200, "robot_count": 1}
    content = {"signature_name": "distances", "instances": [row | {"goals": [[0, 0]] * 500}]}
    status, reply = server.call("pathfinding:predict", content)
    assert (status, "mostly padding" in reply["error"]) == (400, True)


def test_large_json_is_answered_like_small(server):
    few, many = (server.call("uplift:predict", {"instances": [CUSTOMER] * n}) for n in (1, 9000))
    expected = {
        key: value if isinstance(value, str) else pytest.approx(value, rel=1e-4)
        for key, value in few[1]["predictions"][0].items()
    }
    assert many[1]["predictions"][-1] == expected
    status, reply = server.call("uplift:predict", {"instances": [CUSTOMER] * 9000 + [{}]})
    assert (status, "element: 9000" in reply["error"]) == (400, True)


def test_grpc_fills_typed_fields_and_filters_outputs(predict):
    response = predict("uplift", customers(3), output_filter=["gain_call"])
    assert (list(response.outputs), len(response.outputs["gain_call"].float_val)) == (
        ["gain_call"],
        3,
    )


@pytest.mark.parametrize(
    ("model", "change", "fields", "code"),
    [
        ("nothing", {}, {}, "NOT_FOUND"),
        ("uplift", {}, {"model_spec": {"signature_name": "x"}}, "FAILED_PRECONDITION"),
        ("uplift", {}, {"output_filter": ["x"]}, "INVALID_ARGUMENT"),
        ("uplift", {"extra": [1]}, {}, "INVALID_ARGUMENT"),
        ("uplift", {"age": ["old"]}, {}, "INVALID_ARGUMENT"),
        ("uplift", {"age": [1.0, 2.0]}, {}, "INVALID_ARGUMENT"),
    ],
)
def test_grpc_errors(predict, model, change, fields, code):
    inputs = customers(1) | {key: tf.make_tensor_proto(value) for key, value in change.items()}
    with pytest.raises(grpc.RpcError) as raised:
        predict(model, inputs, **fields)
    assert raised.value.code().name == code


def test_the_built_in_server_refuses_what_is_too_large_and_stays_up(
    server, server_flags, predict, tmp_path
):
    if "--built_in" not in server_flags:
        pytest.skip("TF Serving has no such limits")
    assert "zoo's built-in server: REST at http://127.0.0.1:" in server.log.read_text()
    (tmp_path / "large").write_bytes(b" " * (17 << 20))
    url = f"{server.url}/v1/models/uplift:predict"
    for chunked in ([], ["-H", "Transfer-Encoding: chunked"]):
        assert "limit of 16 MiB" in curl("-d", f"@{tmp_path / 'large'}", *chunked, url)["error"]
    assert server.call("uplift:predict", b"[" * 200_000)[0] == 400
    inputs = customers(1)
    inputs["age"] = tf.make_tensor_proto(1.0, shape=[1])
    inputs["age"].tensor_shape.dim[0].size = 10**12
    with pytest.raises(grpc.RpcError) as raised:
        predict("uplift", inputs)
    assert raised.value.code().name == "RESOURCE_EXHAUSTED"
    assert server.call("uplift:predict", {"instances": [CUSTOMER]})[0] == 200


@pytest.mark.parametrize(
    ("model", "file", "flags"),
    [
        ("offloading", APP, {"uplink_mbps": 3}),
        (
            "offloading",
            APP.with_name("translator.gv"),
            {"uplink_mbps": [3, 30], "rtt_ms": 20, "iterations": 1},
        ),
        ("placement", DATA / "placement" / "cluster.json", {}),
        ("pathfinding", DATA / "pathfinding" / "shift.json", {"max_steps": 20}),
    ],
)
def test_solve_by_server_answers_as_the_export_does(server, exports, model, file, flags):
    remote = zoo.load(model, server=server.url).solve(file, **flags)
    local = zoo.load(exports / model).solve(file, method="export", **flags)
    assert list(remote) == list(local)
    for key, value in local.items():
        assert remote[key] == (pytest.approx(value, abs=1e-5) if "throughput" in key else value)


def test_solve_by_server_needs_no_tensorflow(server, exports, capsys):
    table = f"--input={DATA / 'uplift' / 'customers.csv'}"
    assert main(["solve", f"--model={exports / 'uplift'}", "--method=export", table]) == 0
    command = ["solve", "--model=uplift", table, f"--server={server.url.removeprefix('http://')}"]
    code = (
        f"import sys, zoo.cli.main as m; m.main({command}); assert 'tensorflow' not in sys.modules"
    )
    assert run_python("-c", code)[0].splitlines() == capsys.readouterr().out.splitlines()


def test_a_controller_on_a_server_needs_no_tensorflow(server):
    code = f"""
import sys, zoo
from zoo.problems.pathfinding import Controller
controller = Controller(zoo.load("pathfinding", server="{server.url}"), ["...."], robots=1)
moves = [controller.step([(x, 0)], [(2, 0)]).moves[0] for x in (0, 1, 3)]
print(moves, "tensorflow" in sys.modules)
"""
    assert run_python("-c", code)[0] == "['right', 'right', 'left'] False\n"


def test_mistakes_with_a_server(server, refuses):
    solve = "solve", f"--input={APP}", f"--server={server.url}"
    assert "404, Could not find any versions of model nothing" in refuses(*solve, "--model=nothing")
    assert "only the method 'export'" in refuses(*solve, "--model=offloading", "--method=eft")
    wrong_port = refuses(*solve[:2], "--model=offloading", f"--server={server.grpc_address}")
    assert "port" in wrong_port
    assert "must be the REST address" in refuses(*solve[:2], "--model=a", "--server=file:///a")
    taken = server.url.rpartition(":")[2]
    assert "--rest_api_port" in refuses("serve", "--model=offloading", f"--rest_api_port={taken}")
    assert "Two models are named" in refuses("serve", "--model=a=offloading", "--model=a=placement")
    assert "cannot be served as 'a:b'" in refuses("serve", "--model=a:b=offloading")
