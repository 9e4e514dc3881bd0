"""A zoo of learned decision policies. docs/python.md describes what is public."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from zoo.errors import UserError, ZooError

if TYPE_CHECKING:
    from zoo.evaluation.comparison import evaluate
    from zoo.models import Model, ServedModel, export, load
    from zoo.training.command import train

__all__ = ["Model", "ServedModel", "UserError", "ZooError", "evaluate", "export", "load", "train"]

# These take effect only if TensorFlow has not been imported yet. oneDNN's set-up for each op
# halves the speed of networks as small as ours, and a keras.json may name another backend.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("KERAS_BACKEND", "tensorflow")

# Imported on first use, so that `zoo --help` pays for none of them.
_HOMES = {
    "Model": "zoo.models",
    "ServedModel": "zoo.models",
    "load": "zoo.models",
    "evaluate": "zoo.evaluation.comparison",
    "export": "zoo.models",
    "train": "zoo.training.command",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'zoo' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
