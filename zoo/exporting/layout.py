"""The layout of an export directory. This module does not import TensorFlow.

A server takes the highest numbered folder, so that is always the stable version. The canary and
the withdrawn versions are in subfolders, where no server looks unless it is told to.
"""

import os
import re
from pathlib import Path

from zoo.errors import require
from zoo.files import atomic

GRAPH_FILE, EXTRA_FOLDER = "saved_model.pb", "assets.extra"
WARMUP_FILE, REQUEST_FILE = "tf_serving_warmup_requests", "request.json"
DEFAULT_SIGNATURE, RECORD_SIGNATURE = "serving_default", "describe"
CANARY, WITHDRAWN = "canary", "withdrawn"
_PROMOTED_FILE = "promoted"


def versions(base: Path) -> list[Path]:
    """Returns the folders of the published versions, oldest first."""
    numbered = (path for path in base.glob("*") if re.fullmatch("[0-9]{1,18}", path.name))
    return sorted(filter(Path.is_dir, numbered), key=lambda path: int(path.name))


def canary(base: Path) -> Path | None:
    return next(reversed(versions(base / CANARY)), None)


def canary_name(name: str) -> str:
    """Returns the name under which a model's canary is served."""
    return f"{name}-{CANARY}"


def next_number(base: Path) -> int:
    """Returns a number that no version has had, so that it never refers to two models."""
    used = [*versions(base), *versions(base / CANARY), *versions(base / WITHDRAWN)]
    return 1 + max((int(folder.name) for folder in used), default=0)


def move(version: Path, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    return version.rename(folder / version.name)


def promoted(base: Path) -> int | None:
    """Returns the version whose promotion can still be undone, if there is one."""
    file = base / _PROMOTED_FILE
    text = file.read_text().strip() if file.is_file() else ""
    return int(text) if text.isdecimal() else None


def note_promotion(base: Path, number: int | None) -> None:
    if number is None:
        (base / _PROMOTED_FILE).unlink(missing_ok=True)
    else:
        atomic.write_text(base / _PROMOTED_FILE, f"{number}\n")


def name_of(base: Path) -> str:
    """Returns the name of a folder that may be given as `.`. A link keeps its own name."""
    return Path(os.path.abspath(base)).name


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
