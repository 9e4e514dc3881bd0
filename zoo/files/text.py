"""Reading text and JSON as people really save them."""

import codecs
import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from zoo.errors import UserError, either, require
from zoo.files import plain

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# By the text at which parsing stopped.
_JSON_FIXES = {
    "//|/\\*|#": "Remove the comment.",
    "```": "Remove the ``` lines.",
    "['\u2018\u2019\u201c\u201d\u201e]": 'Use straight double quotes (").',
    "True|False|None": "Write true, false or null.",
}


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


def numbered_lines(content: str, first: int = 1) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, trimmed; one by one, so that a limit can stop them early."""
    number, position = first, 0
    for found in re.finditer(r"\S.*", content):
        number += content.count("\n", position, found.start())
        position = found.end()
        yield number, found[0].rstrip()


def is_json(path: Path, content: str) -> bool:
    """Whether the file's name or its first character says so."""
    return path.suffix.lower() == ".json" or bool(re.match(r"\s*[{\[]", content))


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
        raise UserError(f"{place}: not valid JSON. {_json_fix(error)}") from None
    except UserError:
        raise
    except (RecursionError, ValueError):
        raise UserError("the JSON is nested too deeply, or holds too long a number.") from None


def _json_fix(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 200]
    if re.match(r",\s*[]}]", rest) or (before.endswith(",") and rest.startswith(("]", "}"))):
        return "Remove the comma after the last item."
    if not rest or error.msg.startswith("Unterminated"):
        return "A bracket or a quote is never closed. Is the file cut short?"
    found = (fix for start, fix in _JSON_FIXES.items() if re.match(start, rest))
    default = "Keep one object a file" if error.msg == "Extra data" else error.msg
    return next(found, f"{default.removesuffix(' at')}, at {rest.splitlines()[0][:20]!r}.")


is_list = plain.is_list


def fields(
    content: Any, name: str, required: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, Any]:
    """A JSON object's values by key, nulls too. A key that is missing or unknown is an error."""
    example = json.dumps(dict.fromkeys(required, "..."))
    found = plain.by_key(content, name, example, (*required, *optional))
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
    require(bool(found), f"{path}: the folder holds no {either(suffixes)} file.")
    return sorted(found, key=natural_key)
