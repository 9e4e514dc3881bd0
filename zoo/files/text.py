"""Reading text and JSON as people really save them."""

import codecs
import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo.errors import UserError, require, suggest

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@contextlib.contextmanager
def naming(source: object) -> Iterator[None]:
    """Puts a file's name, unless that is None, before any user error raised inside."""
    try:
        yield
    except UserError as error:
        if source is None or str(error).startswith(f"{source}: "):
            raise
        raise UserError(f"{source}: {error}") from None


def marked_encoding(start: bytes) -> str | None:
    """UTF-16 or UTF-32, if a file's first bytes are their mark."""
    return next((name for mark, name in _MARKS if start.startswith(mark)), None)


def read_text(path: Path, max_bytes: int) -> str:
    """The file's text with `\\n` line ends: UTF-8, UTF-16 or -32 with a mark, or Windows-1252."""
    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise UserError(f"cannot be read: {error.strerror}.") from None
    require(len(raw) <= max_bytes, f"the file is over the limit of {max_bytes >> 20} MiB.")
    try:
        text = raw.decode(marked_encoding(raw) or "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    require("\0" not in text, "this is not a text file. Save it as UTF-8 text.")
    require(bool(text.strip()), "the file is empty.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str) -> Any:
    """As `json.loads`, but a repeated key is an error rather than a silent loss."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        content: dict[str, Any] = {}
        for key, value in pairs:
            require(key not in content, f"the key '{key}' stands twice in one object. Keep one.")
            content[key] = value
        return content

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise UserError(f"{place}: not valid JSON ({error.msg}).") from None
    except UserError:
        raise
    except (RecursionError, ValueError):
        raise UserError("the JSON is nested too deeply, or holds too long a number.") from None


def is_list(content: Any) -> bool:
    """Whether a plain object stands for a JSON list."""
    return isinstance(content, list | tuple | range | np.ndarray)


def fields(
    content: Any, name: str, required: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, Any]:
    """A JSON object's values by lower-case key. A key that is missing or unknown is an error."""
    keys = " and ".join(required)
    require(isinstance(content, Mapping), f"{name} must be an object with {keys}.")
    found = {str(key).strip().lower(): value for key, value in content.items()}
    require(len(found) == len(content), f"{name} has a key twice, in different letter case.")
    known = [*required, *optional]
    for key in found:
        require(key in known, f"{name} has the unknown key '{key[:40]}'. {suggest(key, known)}")
    for key in required:
        require(key in found, f"{name} has no '{key}'.")
    return found


def to_json(content: Any) -> str:
    """As `json.dumps`, but arrays, NumPy's numbers and dataclasses are written too."""
    return json.dumps(content, default=lambda x: x.tolist() if hasattr(x, "tolist") else vars(x))


def natural_key(name: object) -> tuple[list[Any], str]:
    """Sorts `t2` before `t10`."""
    parts: list[Any] = re.split(r"([0-9]{1,18})", str(name))
    parts[1::2] = map(int, parts[1::2])
    return parts, str(name)


def list_inputs(path: Path, suffixes: Sequence[str]) -> list[Path]:
    """The file itself, or the files with one of the endings anywhere in the folder."""
    require(path.exists(), f"{path}: no such file or folder.")
    if not path.is_dir():
        return [path]
    found = [
        file
        for file in path.rglob("*")
        if file.suffix.lower() in suffixes
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    require(bool(found), f"{path}: the folder holds no {' or '.join(suffixes)} file.")
    return sorted(found, key=natural_key)
