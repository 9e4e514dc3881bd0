"""Keeping the files with which TF Serving serves a folder of export directories.

TF Serving does not start unless every model in its configuration loads. So the canaries are listed
in a file of their own, for a second server, where a broken one cannot stop production.

Without `server_flags`, TF Serving gives up on a REST request after 30 s, and a version that does
not load holds up all others for five minutes.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePath

from zoo.errors import require
from zoo.exporting import layout, model_config
from zoo.exporting.model_config import MODELS_FILE, MOUNT
from zoo.files import atomic

CANARIES_FILE, MONITORING_FILE = "canaries.config", "monitoring.config"
COMPOSE_FILE, METRICS_PATH = "compose.yaml", "/monitoring/prometheus/metrics"
CONFIG_POLL_SECONDS = 5
MAX_BATCH_ROWS = 1024
"""Clients send at most this many rows in a request, and every endpoint must take that many."""
MAX_WORK_SECONDS = 60
"""The most work that an export admits in one request, estimated in seconds of one core."""
TIMEOUT_SECONDS = 2 * MAX_WORK_SECONDS
"""When a server gives up on a request. It leaves time for a queue, or for a slower core."""

_SERVICE = """\
  {name}:
    image: tensorflow/serving:2.20.0
    restart: unless-stopped
    ports:
      - "127.0.0.1:{grpc_port}:8500"
      - "127.0.0.1:{rest_port}:8501"
    volumes:
      - .:{mount}:ro
    command:
"""


def server_flags(config: PurePath) -> list[str]:
    """Returns the flags with which TF Serving follows a configuration file."""
    return [
        f"--model_config_file={config}",
        f"--model_config_file_poll_wait_seconds={CONFIG_POLL_SECONDS}",
        "--allow_version_labels_for_unavailable_models=true",
        # Nothing else loads between the retries, and a published version never changes anyway.
        "--max_num_load_retries=0",
        f"--rest_api_timeout_in_ms={1000 * TIMEOUT_SECONDS}",
        f"--monitoring_config_file={config.with_name(MONITORING_FILE)}",
        "--enable_grpc_healthcheck_service=true",
    ]


def write_deployment(folder: Path) -> None:
    """Lists the current canaries, and writes any other file that is missing."""
    path = folder / MODELS_FILE
    if not path.exists():
        names = filter(layout.is_name, layout.models(folder))
        model_config.write(path, [model_config.entry(name, MOUNT / name) for name in names])
    canaries = [
        model_config.canary_entry(model)
        for model in model_config.read(path)
        if layout.canary(model_config.local_path(path, model))
    ]
    atomic.write_text(folder / CANARIES_FILE, model_config.to_text(canaries))
    if not (folder / MONITORING_FILE).exists():
        write_monitoring(folder)
    if not (folder / COMPOSE_FILE).exists():
        services = _service("serving", MODELS_FILE, 8500), _service("canaries", CANARIES_FILE, 8502)
        atomic.write_text(folder / COMPOSE_FILE, "services:\n" + "".join(services))


def write_monitoring(folder: Path) -> None:
    content = f'prometheus_config {{ enable: true path: "{METRICS_PATH}" }}\n'
    atomic.write_text(folder / MONITORING_FILE, content)


def check_batching(folder: Path) -> None:
    """Refuses a deployment that pads batches, unless its Compose files leave batching off."""
    composes = list(folder.glob("*compose*.y*ml"))
    if not composes or any(sets(x, r"--enable_batching(?!=[\"']?(false|0))") for x in composes):
        refuse_padding(sorted(folder.glob("*.config")))


def refuse_padding(files: Iterable[Path]) -> None:
    """Padding alters requests before the graph can check them."""
    for file in files:
        require(
            not sets(file, r"pad_variable_length_inputs\s*:\s*[tT1]"),
            f"{file} turns on padded batching, with which TF Serving answers rows that are too "
            "short on invented values. Remove its pad_variable_length_inputs, and restart any "
            "server that uses it.",
        )


def sets(file: Path, setting: str) -> bool:
    """Returns True if the pattern `setting` occurs in the file outside a comment."""
    is_readable = file.is_file() and os.access(file, os.R_OK)
    return is_readable and bool(re.search(rf"(?m)^[^#\n]*{setting}".encode(), file.read_bytes()))


def _service(name: str, config: str, port: int) -> str:
    head = _SERVICE.format(name=name, grpc_port=port, rest_port=port + 1, mount=MOUNT)
    return head + "".join(f"      - {flag}\n" for flag in server_flags(MOUNT / config))
