"""Writing the files that let the official TF Serving image serve a folder of exports."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePath, PurePosixPath

from zoo.errors import UserError, warn_once
from zoo.exporting import layout
from zoo.files import atomic

MODELS_FILE = "models.config"
MAX_BATCH_ROWS = 1024
"""Clients send at most this many rows in a request, and every endpoint must take that many."""

_MOUNT = PurePosixPath("/models")
_COMPOSE = f"""\
services:
  serving:
    image: tensorflow/serving:2.20.0
    ports:
      - "127.0.0.1:8500:8500"
      - "127.0.0.1:8501:8501"
    volumes:
      - .:{_MOUNT}:ro
    command:
      - --model_config_file={_MOUNT}/{MODELS_FILE}
      - --model_config_file_poll_wait_seconds=60
"""


def models_config(bases: Mapping[str, PurePath]) -> str:
    """Returns a `ModelServerConfig` in protobuf text format, which quotes strings as JSON does."""
    lines = ["model_config_list {"]
    for name, base in bases.items():
        path = json.dumps(str(base), ensure_ascii=False)
        lines.append(
            f'  config {{ name: "{name}" base_path: {path} model_platform: "tensorflow" }}'
        )
    return "\n".join([*lines, "}", ""])


def write_deployment(folder: Path) -> None:
    """Adds new exports to `models.config` and writes a missing compose.yaml, keeping user edits."""
    names = [name for name in layout.models(folder) if layout.is_name(name)]
    config = folder / MODELS_FILE
    if config.exists():
        _add_models(config, names)
    else:
        atomic.write_text(config, models_config({name: _MOUNT / name for name in names}))
    if not (folder / "compose.yaml").exists():
        atomic.write_text(folder / "compose.yaml", _COMPOSE)
    warn_of_padded_batching(folder)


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


def _add_models(config: Path, names: list[str]) -> None:
    from google.protobuf import text_format
    from tensorflow_serving.config import model_server_config_pb2

    content = config.read_text(encoding="utf-8-sig")
    try:
        parsed = text_format.Parse(content, model_server_config_pb2.ModelServerConfig())
    except text_format.ParseError as error:
        raise UserError(f"{config}: {error}. Correct it, or remove it to get a new one.") from None
    known = {model.name for model in parsed.model_config_list.config}
    if new := {name: _MOUNT / name for name in names if name not in known}:
        text_format.Merge(models_config(new), parsed)
        atomic.write_text(config, text_format.MessageToString(parsed))
