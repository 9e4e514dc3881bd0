"""Reading text and JSON files, with errors that tell the user what to fix.

Example:
    with text.naming(path):
        content = text.parse_json(text.read_text(path, max_bytes=1 << 20))
"""

import contextlib
import functools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from zoo.errors import UserError, either, require
from zoo.files import datasets, outputs, plain
from zoo.files.decoding import Decoder, refuse_binary_format

# Advice for common JSON mistakes, keyed by a pattern for the text at which parsing stopped.
_JSON_FIXES = {
    "//|/\\*|#": "Remove the comment.",
    "```": "Remove the ``` lines.",
    "['\u2018\u2019\u201c\u201d\u201e]": 'Use straight double quotes (").',
    "True|False|None": "Write true, false or null.",
}


@contextlib.contextmanager
def naming(source: object) -> Iterator[None]:
    """Prefixes any `UserError` raised in the block with `source`, unless that is None."""
    try:
        yield
    except UserError as error:
        if source is None or str(error).startswith(f"{source}: "):
            raise
        raise UserError(f"{source}: {error}") from None


def read_text(path: Path, max_bytes: int, encoding: str | None = None) -> str:
    """Returns a file's text, with line endings converted to `\\n`.

    Args:
        path: The file to read.
        max_bytes: The largest file size to accept.
        encoding: The file's encoding, if it is not Unicode.

    Raises:
        UserError: The file is unreadable, too large, empty or not text.
    """
    outputs.protect(path)
    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise UserError(f"cannot be read: {error.strerror}.") from None
    if len(raw) > max_bytes:
        refuse_binary_format(path.name)
        raise UserError(f"the file is over the limit of {max_bytes >> 20} MiB.")
    text = Decoder(path.name, encoding).decode(raw, final=True)
    require(bool(text.strip()), "the file is empty.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def numbered_lines(content: str, first: int = 1) -> Iterator[tuple[int, str]]:
    """Yields the number and the stripped text of each non-blank line, counting from `first`.

    Lines are found lazily, so a caller that enforces a limit can stop early.
    """
    number, position = first, 0
    for found in re.finditer(r"\S.*", content):
        number += content.count("\n", position, found.start())
        position = found.end()
        yield number, found[0].rstrip()


def is_json(path: Path, content: str) -> bool:
    """Returns True if the file's name ends in .json, or its text starts with `{` or `[`."""
    return path.suffix.lower() == ".json" or bool(re.match(r"\s*[{\[]", content))


def parse_json(text: str) -> Any:
    """Parses JSON. Raises `UserError` for a syntax error, and also for a duplicate key."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        content: dict[str, Any] = {}
        for key, value in pairs:
            require(key not in content, f"the key '{key}' stands twice in one object. Keep one.")
            content[key] = value
        return content

    try:
        content = json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise UserError(f"{place}: not valid JSON. {_json_fix(error)}") from None
    except UserError:
        raise
    except (RecursionError, ValueError):
        raise UserError("the JSON is nested too deeply, or holds too long a number.") from None
    if re.search(r"(?i)\\ud[89a-f]", text):
        _require_whole_characters(content)
    return content


def _require_whole_characters(content: Any) -> None:
    """JSON can hold half of a surrogate pair, which no table, plot or UTF-8 file can."""
    written = json.dumps(content, ensure_ascii=False)
    if half := re.search("[\ud800-\udfff]", written):
        start, end = written.rfind('"', 0, half.start()), written.index('"', half.end())
        raise UserError(
            f"the text {written[start + 1 : end][-60:]!a} holds half of a character, as when an "
            "emoji is cut in two. Remove that half."
        )


def _json_fix(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 200]
    if re.match(r",\s*[]}]", rest) or (before.endswith(",") and rest.startswith(("]", "}"))):
        return "Remove the comma after the last item."
    if not rest or error.msg.startswith("Unterminated"):
        return "A bracket or a quote is never closed. Is the file cut short?"
    found = (fix for start, fix in _JSON_FIXES.items() if re.match(start, rest))
    default = "Keep one object a file" if error.msg == "Extra data" else error.msg
    return next(found, f"{default.removesuffix(' at')}, at {rest.splitlines()[0][:20]!r}.")


fields = plain.fields


def to_json(content: Any) -> str:
    """Serialises to JSON, with support for NumPy arrays, NumPy scalars and dataclasses."""
    return json.dumps(content, default=lambda x: x.tolist() if hasattr(x, "tolist") else vars(x))


natural_key = datasets.natural_key


def list_inputs(path: Path, suffixes: Sequence[str]) -> list[Path]:
    """Lists the inputs at `path`: the file itself, or a folder's matching files at any depth.

    If `suffixes` includes ".parquet", the caller reads tables, so a folder that holds one table in
    several parts is listed as a single input.
    """
    require(path.exists(), f"{path}: no such file or folder.")
    if not path.is_dir():
        return [path]
    files = datasets.files_in(path, suffixes)
    require(bool(files), f"{path}: the folder holds no {either(suffixes)} file.")
    if ".parquet" not in suffixes:
        return files
    is_dataset = functools.cache(datasets.is_dataset)

    def source(file: Path) -> Path:
        folders = (path / parent for parent in reversed(file.relative_to(path).parents))
        return next(filter(is_dataset, folders), file)

    return list(dict.fromkeys(map(source, files)))
