"""The built-in server under overload, and what it reports, with a model that can be very slow."""

import json
import shutil
import socket
import threading

import grpc
import numpy as np
import pytest
import tensorflow as tf
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from zoo.exporting.cancellation import Cancellation
from zoo.exporting.servable import Servable
from zoo.exporting.statuses import ServingError
from zoo.serving.settings import Settings

from servers import ITEM, serving, wait_for

pytestmark = pytest.mark.slow

ENDLESS, QUEUE = 10**8, 3  # So many steps take minutes.
HELD = Settings().workers + QUEUE


@pytest.fixture(scope="module")
def folder(tmp_path_factory, knapsack_run):
    """Holds the knapsack, and `slow`, which counts up to `steps` and replies with `zeros` zeros."""

    @tf.function(input_signature=[tf.TensorSpec([1], tf.int64)] * 2, autograph=False)
    def count(steps, zeros):
        (done,) = tf.while_loop(lambda n: n < steps[0], lambda n: [n + 1], [np.int64(0)])
        status = tf.where(steps < 0, "steps must be 0 or more", "ok")
        return {"status": status, "done": done[None], "zeros": tf.zeros([1, zeros[0]])}

    folder = tmp_path_factory.mktemp("overload")
    tf.saved_model.save(tf.Module(), folder / "slow" / "1", signatures=count)
    shutil.copytree(knapsack_run / "export", folder / "quick")
    return folder


@pytest.fixture(scope="module")
def patient(folder):
    flags = f"--max_queue={QUEUE}", "--request_timeout=600", f"--access_log={folder / 'log'}"
    with serving(f"--model={folder}", "--built_in", "--max_reply_mib=1", *flags) as server:
        yield server


@pytest.fixture(scope="module")
def hasty(folder):
    flags = "--request_timeout=2", "--max_request_mib=1"
    with serving(f"--model={folder}", "--built_in", *flags) as server:
        yield server


def counting(steps, zeros=0):
    return {"inputs": {"steps": [steps], "zeros": [zeros]}}


def connect(server):
    host, port = server.url.removeprefix("http://").split(":")
    return socket.create_connection((host, int(port)), timeout=60)


def post(server, body, announced=None):
    """Sends a request to `slow`, and returns the socket without waiting for the reply."""
    head = "POST /v1/models/slow:predict HTTP/1.1\r\nHost: x\r\nContent-Length:"
    connection = connect(server)
    connection.sendall(f"{head} {announced or len(body)}\r\n\r\n".encode() + body)
    return connection


def over_grpc(channel, steps, zeros=0):
    values = {"steps": steps, "zeros": zeros}
    inputs = {key: tf.make_tensor_proto([x], tf.int64) for key, x in values.items()}
    request = predict_pb2.PredictRequest(model_spec={"name": "slow"}, inputs=inputs)
    return prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict.future(request)


@pytest.mark.parametrize("entrypoint", ["REST", "gRPC"])
def test_a_full_queue_refuses_spares_other_models_and_empties_when_clients_leave(
    patient, entrypoint
):
    with grpc.insecure_channel(patient.grpc_address) as channel:
        if entrypoint == "REST":
            body = json.dumps(counting(ENDLESS)).encode()
            leave = [post(patient, body).close for _ in range(HELD)]
        else:
            leave = [over_grpc(channel, ENDLESS).cancel for _ in range(HELD)]
        wait_for(lambda: patient.metric("zoo_waiting_requests", model_name="slow") == QUEUE)
        assert patient.call("slow:predict", counting(1))[0] == 503
        assert over_grpc(channel, 1).code() == grpc.StatusCode.UNAVAILABLE
        assert patient.call("quick:predict", {"instances": [ITEM]})[0] == 200
        for each in leave:
            each()
        cancelled = {"status": "CANCELLED", "entrypoint": entrypoint}
        wait_for(lambda: patient.metric("zoo_requests_total", **cancelled) == HELD)
        # These can finish only if the endless runs have stopped.
        replies = [over_grpc(channel, 5) for _ in range(QUEUE)]
        assert {x.result(60).outputs["done"].int64_val[0] for x in replies} == {5}


def test_a_reply_that_is_too_large_is_refused(patient):
    assert patient.call("slow:predict", counting(1, zeros=200_000))[0] == 200
    status, reply = patient.call("slow:predict", counting(1, zeros=300_000))
    assert (status, "over the limit of 1 MiB" in reply["error"]) == (429, True)
    with grpc.insecure_channel(patient.grpc_address) as channel:
        assert over_grpc(channel, 1, zeros=300_000).code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_metrics_and_the_access_log_count_requests_and_faulty_rows(patient, folder):
    names = (
        "zoo_requests_total",
        "zoo_request_seconds_count",
        "zoo_rows_total",
        "zoo_faulty_rows_total",
    )

    def counts():
        return np.array([patient.metric(x, model_name="slow", version="1") for x in names])

    before = counts()
    for content in (counting(1), counting(-1), {"instances": []}):
        patient.call("slow:predict", content)
    patient.call("no_such_model:predict", counting(1))
    assert (counts() - before).tolist() == [3, 2, 2, 1]
    lines = [json.loads(line) for line in (folder / "log").read_text().splitlines()[-3:]]
    assert [(x["model_name"], x["status"], x["faulty_rows"]) for x in lines] == [
        ("slow", "OK", 1),
        ("slow", "INVALID_ARGUMENT", 0),
        ("", "NOT_FOUND", 0),
    ]


def test_health_checks(patient):
    with grpc.insecure_channel(patient.grpc_address) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        for name in ("", "quick"):
            reply = check(health_pb2.HealthCheckRequest(service=name), 60)
            assert reply.status == reply.SERVING
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            check(health_pb2.HealthCheckRequest(service="nothing"), 60)


def test_the_deadline_covers_the_queue_the_run_and_the_upload(hasty):
    endless = [post(hasty, json.dumps(counting(ENDLESS)).encode()) for _ in range(HELD)]
    stalled, silent, never = post(hasty, b"{", announced=99), connect(hasty), threading.Event()
    with grpc.insecure_channel(hasty.grpc_address) as channel:
        upload = channel.stream_unary("/tensorflow.serving.PredictionService/Predict")
        calls = [over_grpc(channel, ENDLESS), upload.future(iter(never.wait, True))]
        assert {call.code() for call in calls} == {grpc.StatusCode.DEADLINE_EXCEEDED}
        never.set()
    for connection in (*endless, stalled):
        with connection, connection.makefile("rb") as reply:
            assert b" 504 " in reply.read()  # This returns only once the server has hung up.
    with silent:
        assert silent.recv(1) == b""
    assert hasty.call("slow:predict", counting(5))[1]["outputs"]["done"] == [5]


def test_uploads_share_a_limit_on_memory(hasty):
    large = [post(hasty, b" " * 1_000_000, announced=1_000_001) for _ in range(10)]
    statuses = [int(connection.recv(12)[9:]) for connection in large]
    assert set(statuses) == {503, 504}
    for connection in large:
        connection.close()


def test_a_cancelled_run_leaves_nothing_behind_for_the_next(folder):
    servable = Servable(folder / "slow" / "1", workers=1)

    def run(steps, delay):
        request, cancellation = {"steps": np.array([steps]), "zeros": np.array([0])}, Cancellation()
        (timer := threading.Timer(delay, cancellation.cancel)).start()
        try:
            return servable.predict("serving_default", request, cancellation)["done"][0]
        except ServingError as error:
            return error.code
        finally:
            timer.cancel()

    assert run(ENDLESS, 0.1) == "CANCELLED"
    for delay in np.linspace(0, 0.003, 100):  # Some of these come just as the run ends.
        assert run(200, delay) in (200, "CANCELLED")
        assert run(3, 60) == 3
