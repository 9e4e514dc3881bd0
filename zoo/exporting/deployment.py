"""TF Serving's own configuration files, which the official image and the built-in server share."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from zoo.errors import UserError, require, warn_once
from zoo.exporting import layout
from zoo.files import atomic

MODELS_FILE, MONITORING_FILE, COMPOSE_FILE = "models.config", "monitoring.config", "compose.yaml"
METRICS_PATH = "/monitoring/prometheus/metrics"
MAX_BATCH_ROWS = 1024
"""Clients send at most this many rows in a request, and every endpoint must take that many."""

_MOUNT = PurePosixPath("/models")
_ALLOW_LABELS = "--allow_version_labels_for_unavailable_models"
_COMPOSE = f"""\
services:
  serving:
    image: tensorflow/serving:2.20.0
    restart: unless-stopped
    ports:
      - "127.0.0.1:8500:8500"
      - "127.0.0.1:8501:8501"
    volumes:
      - .:{_MOUNT}:ro
    command:
"""


def server_flags(folder: PurePath) -> list[str]:
    """Returns the flags with which TF Serving follows the configuration files in a folder."""
    return [
        f"--model_config_file={folder / MODELS_FILE}",
        "--model_config_file_poll_wait_seconds=5",
        f"{_ALLOW_LABELS}=true",
        f"--monitoring_config_file={folder / MONITORING_FILE}",
        "--enable_grpc_healthcheck_service=true",
    ]


def write_deployment(folder: Path) -> None:
    """Adds new exports to `models.config` and writes any missing file, keeping the user's edits."""
    path = folder / MODELS_FILE
    models = _read(path) if path.exists() else []
    known = {model.name for model in models} | {_local(path, model).name for model in models}
    names = [name for name in layout.models(folder) if layout.is_name(name) and name not in known]
    if names or not path.exists():
        atomic.write_text(path, to_text([*models, *(_new(x, _MOUNT / x) for x in names)]))
    if not (folder / MONITORING_FILE).exists():
        write_monitoring(folder)
    if not (folder / COMPOSE_FILE).exists():
        command = "".join(f"      - {flag}\n" for flag in server_flags(_MOUNT))
        atomic.write_text(folder / COMPOSE_FILE, _COMPOSE + command)
    warn_of_padded_batching(folder)


def write_monitoring(folder: Path) -> None:
    content = f'prometheus_config {{ enable: true path: "{METRICS_PATH}" }}\n'
    atomic.write_text(folder / MONITORING_FILE, content)


def local_models(path: Path) -> list[Any]:
    """Returns a configuration's `ModelConfig` messages, with their paths on this machine."""
    models = _read(path)
    for model in models:
        if "://" not in model.base_path:  # TF Serving can also read from a bucket.
            model.base_path = str(_local(path, model))
    return models


def config_beside(base: Path) -> Path:
    """Returns where an export directory's configuration is. A link's own folder comes first."""
    places = [each.parent / MODELS_FILE for each in (Path(os.path.abspath(base)), base.resolve())]
    return next(filter(Path.is_file, places), places[0])


def local_model(name: str, base: Path) -> Any:
    """Returns an export directory's entry in the configuration beside it, or else a plain one."""
    path, base = config_beside(base), base.resolve()
    listed = local_models(path) if path.is_file() else []
    model = next((each for each in listed if Path(each.base_path) == base), _new(name, base))
    model.name = name
    return model


def change_model(base: Path, change: Callable[[Any], None]) -> None:
    """Applies `change` to an export directory's entry in the configuration beside it."""
    if not (path := config_beside(base)).exists():
        write_deployment(path.parent)
    models, name = _read(path), Path(os.path.abspath(base)).name
    if not (own := [model for model in models if _local(path, model) == base.resolve()]):
        is_taken = any(model.name == name for model in models)
        require(not is_taken, f"{path} gives '{name}' a base_path other than {base}. Correct it.")
        models += (own := [_new(name, _MOUNT / name)])
    for model in own:
        change(model)
    atomic.write_text(path, to_text(models))
    if (path.parent / COMPOSE_FILE).exists() and not _sets(
        path.parent / COMPOSE_FILE, _ALLOW_LABELS
    ):
        warn_once(
            f"TF Serving does not start with labels unless it has {_ALLOW_LABELS}=true. Add that "
            f"to the command in {path.parent / COMPOSE_FILE}."
        )


def to_text(models: Iterable[Any]) -> str:
    from google.protobuf import text_format

    return str(
        text_format.MessageToString(
            _messages().ModelServerConfig(model_config_list={"config": models})
        )
    )


def warn_of_padded_batching(folder: Path) -> None:
    """Warns if padded batching is on, since it alters requests before the graph can check them."""
    composes = sorted(folder.glob("*compose*.y*ml"))
    enabling = [file for file in composes if _sets(file, r"--enable_batching(?!=[\"']?(false|0))")]
    for file in sorted(folder.glob("*.config")) if enabling or not composes else []:
        if _sets(file, r"pad_variable_length_inputs\s*:\s*[tT1]"):
            flags = (
                f"the two batching flags from {enabling[0]}" if enabling else "--enable_batching"
            )
            warn_once(
                f"{file} turns on padded batching, which is unsafe: one malformed request can "
                "abort TF Serving, and rows that are too short are answered 'ok' on invented "
                f"values. Remove {flags}, and restart the server."
            )


def _sets(file: Path, setting: str) -> bool:
    """Returns True if the pattern `setting` occurs in the file outside a comment."""
    is_readable = file.is_file() and os.access(file, os.R_OK)
    return is_readable and bool(re.search(rf"(?m)^[^#\n]*{setting}".encode(), file.read_bytes()))


def _messages() -> Any:
    from tensorflow_serving.config import model_server_config_pb2  # It would slow down `--help`.

    return model_server_config_pb2


def _new(name: str, base: PurePath) -> Any:
    return _messages().ModelConfig(name=name, base_path=str(base), model_platform="tensorflow")


def _read(path: Path) -> list[Any]:
    from google.protobuf import text_format

    try:
        parsed = text_format.Parse(path.read_text("utf-8-sig"), _messages().ModelServerConfig())
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise UserError(f"{path}: {error}. Correct it.") from None
    # An editor may empty a file before it writes it.
    require(parsed.HasField("model_config_list"), f"{path} has no model_config_list.")
    return list(parsed.model_config_list.config)


def _local(path: Path, model: Any) -> Path:
    """In the official image, the folder of the configuration is mounted at /models."""
    base = PurePosixPath(model.base_path)
    if base.is_relative_to(_MOUNT) and (path.parent / base.relative_to(_MOUNT)).is_dir():
        base = base.relative_to(_MOUNT)
    return (path.parent / base).resolve()
