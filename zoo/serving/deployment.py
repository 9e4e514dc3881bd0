"""The files with which the official TF Serving image serves a folder of exports."""

import json
from collections.abc import Mapping
from pathlib import Path, PurePath, PurePosixPath

from zoo.errors import UserError
from zoo.files import atomic
from zoo.serving import layout

MODELS_FILE = "models.config"
MAX_BATCH_ROWS = 1024
"""The server refuses a larger request, and every endpoint must take one this large."""

_MOUNT = PurePosixPath("/models")
_BATCHING = f"""\
max_batch_size {{ value: {MAX_BATCH_ROWS} }}
batch_timeout_micros {{ value: 0 }}
max_enqueued_batches {{ value: 100 }}
num_batch_threads {{ value: 8 }}
pad_variable_length_inputs: true
"""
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
      - --enable_batching=true
      - --batching_parameters_file={_MOUNT}/batching.config
"""


def models_config(bases: Mapping[str, PurePath]) -> str:
    """A `ModelServerConfig` in text form, which quotes strings as JSON does."""
    lines = ["model_config_list {"]
    for name, base in bases.items():
        path = json.dumps(str(base), ensure_ascii=False)
        lines.append(
            f'  config {{ name: "{name}" base_path: {path} model_platform: "tensorflow" }}'
        )
    return "\n".join([*lines, "}", ""])


def write_deployment(folder: Path) -> None:
    """Adds the folder's new exports to `models.config`, and keeps whatever its owner has edited."""
    names = [name for name in layout.models(folder) if layout.is_name(name)]
    config = folder / MODELS_FILE
    if config.exists():
        _add_models(config, names)
    else:
        atomic.write_text(config, models_config({name: _MOUNT / name for name in names}))
    for name, content in (("batching.config", _BATCHING), ("compose.yaml", _COMPOSE)):
        if not (folder / name).exists():
            atomic.write_text(folder / name, content)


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
