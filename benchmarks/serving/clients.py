"""The built-in server in a process of its own, and plain clients of it."""

import contextlib
import dataclasses
import http.client
import json
import re
import subprocess
import sys
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

from zoo.core.types import Arrays
from zoo.exporting.deployment import METRICS_PATH
from zoo.exporting.requests import to_lists

PREDICT = "/tensorflow.serving.PredictionService/Predict"


@dataclasses.dataclass
class Server:
    port: int
    grpc_address: str
    pid: int

    def resident_megabytes(self) -> int:
        """Includes the helper processes."""
        table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,rss="], text=True)
        rows = [list(map(int, line.split())) for line in table.splitlines()]
        return sum(rss for *family, rss in rows if self.pid in family) >> 10

    def cpu_seconds(self) -> float:
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{METRICS_PATH}") as response:
            return float(re.search(rb"\nprocess_cpu_seconds_total (\S+)", response.read())[1])


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[Server]:
    flags = [f"--model={folder}", "--built_in", "--rest_api_port=0", "--port=0"]
    command = [sys.executable, "-m", "zoo", "serve", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            lines = (
                re.search(r"REST at \S+:(\d+), gRPC at (\S+)", line) for line in process.stderr
            )
            port, address = next(filter(None, lines)).groups()
            yield Server(int(port), address, process.pid)
        finally:
            process.terminate()


def connect(port: int) -> Callable[[str, bytes], tuple[int, bytes]]:
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def post(name: str, body: bytes) -> tuple[int, bytes]:
        connection.request("POST", f"/v1/models/{name}:predict", body)
        response = connection.getresponse()
        return response.status, response.read()

    return post


def as_body(request: Arrays, signature: str = "serving_default") -> bytes:
    inputs = {name: to_lists(name, rows) for name, rows in request.items()}
    return json.dumps({"signature_name": signature, "inputs": inputs}).encode()


def as_message(model: str, request: Arrays, signature: str, like: Arrays) -> bytes:
    """Serialises a gRPC request whose tensors have the types of those in `like`."""
    import tensorflow as tf
    from tensorflow_serving.apis import predict_pb2

    inputs = {
        name: tf.make_tensor_proto(rows.astype(like[name].dtype)) for name, rows in request.items()
    }
    spec = {"name": model, "signature_name": signature}
    return predict_pb2.PredictRequest(model_spec=spec, inputs=inputs).SerializeToString()
