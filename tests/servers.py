"""A real `zoo serve` process on free loopback ports, and plain clients of it."""

import contextlib
import dataclasses
import json
import re
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from helpers import start_python

ITEM = {"weight": [0.1], "value": [1.0], "capacity": 2.0}
"""A row for the knapsack example."""


@dataclasses.dataclass
class Server:
    url: str
    grpc_address: str
    log: Path
    process: subprocess.Popen

    def call(self, path, content=None, method=None):
        """The status and the JSON reply. `content` is JSON, or bytes to send as they are."""
        if content is not None and not isinstance(content, bytes):
            content = json.dumps(content).encode()
        request = urllib.request.Request(f"{self.url}/v1/models/{path}", content, method=method)
        try:
            with urllib.request.urlopen(request, timeout=60) as response:
                return response.status, json.load(response)
        except urllib.error.HTTPError as error:
            return error.code, json.load(error)

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        with urllib.request.urlopen(f"{self.url}/monitoring/prometheus/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        samples = (x for family in families for x in family.samples if x.name == name)
        return sum(x.value for x in samples if labels.items() <= x.labels.items())

    def live_versions(self, name):
        with contextlib.suppress(OSError, KeyError):
            states = self.call(name)[1]["model_version_status"]
            return [int(each["version"]) for each in states if each["state"] == "AVAILABLE"]
        return []


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


@contextlib.contextmanager
def serving(*flags, ready=(), **popen):
    """Yields once the server has announced itself and the `ready` models are available."""
    with tempfile.NamedTemporaryFile("w") as file:
        log, ports = Path(file.name), ["--rest_api_port=0", "--port=0"]
        process = start_python(
            "-m", "zoo", "serve", *ports, *flags, stdout=file, stderr=file, **popen
        )

        def announcement():
            assert process.poll() is None, log.read_text()
            return re.search(r"REST at (\S+), gRPC at (\S+)\n", log.read_text())

        try:
            server = Server(*wait_for(announcement).groups(), log, process)
            wait_for(lambda: all(map(server.live_versions, ready)))
            yield server
        finally:
            process.terminate()
            status = process.wait(60)
        assert status == 0
        assert "Traceback" not in log.read_text()
