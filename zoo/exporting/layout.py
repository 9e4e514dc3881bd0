"""The layout of an export directory. This module does not import TensorFlow."""

import re
from pathlib import Path

from zoo.errors import require

GRAPH_FILE, EXTRA_FOLDER = "saved_model.pb", "assets.extra"
WARMUP_FILE, REQUEST_FILE = "tf_serving_warmup_requests", "request.json"
DEFAULT_SIGNATURE, RECORD_SIGNATURE = "serving_default", "describe"


def versions(base: Path) -> list[Path]:
    """Returns the folders of the published versions, oldest first."""
    numbered = (path for path in base.glob("*") if re.fullmatch("[0-9]{1,18}", path.name))
    return sorted(filter(Path.is_dir, numbered), key=lambda path: int(path.name))


def models(folder: Path) -> list[str]:
    """Returns the names of the export directories in a folder."""
    return [base.name for base in sorted(folder.glob("*")) if versions(base)]


def is_name(name: str) -> bool:
    """Returns True if the name is valid for a served model, where it becomes part of a URL."""
    return bool(re.fullmatch(r"\w[\w.-]*", name, re.ASCII))


def check_name(name: str, fix: str) -> None:
    require(
        is_name(name),
        f"A model cannot be served as '{name}': use letters, digits, '_', '-' and '.'. {fix}",
    )
