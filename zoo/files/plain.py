"""Checks of single values in parsed JSON, or in the equivalent Python and NumPy objects.

The `name` argument is what an error message calls the value. To validate a whole input, declare
it with `zoo.files.schema`, which builds on these checks.
"""

import functools
import json
import re
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo.errors import UserError, require, suggest, warn_once

REMARK = re.compile(r"[$_].*|name|(comment|description|note|remark)s?")
_NOT_NUMBERS = bool, np.bool_, np.complexfloating


def is_list(content: Any) -> bool:
    if isinstance(content, np.ndarray):
        return content.ndim > 0
    return isinstance(content, (list, tuple, range))


def mismatch(content: Any, name: str, wanted: str) -> UserError:
    shown = reprlib.repr(content.tolist() if isinstance(content, np.generic) else content)
    return UserError(f"{name} must be {wanted}, not {' '.join(shown.split())[:60]}.")


@functools.lru_cache(maxsize=256)
def bare_key(key: object) -> str:
    """Normalises a key, so that `max_replicas`, `Max Replicas` and `maxReplicas` are equal."""
    return re.sub(r"(?<=.)[\s_-]", "", str(key).strip().lower())


def fields(
    content: Any,
    name: str,
    required: Sequence[str] = (),
    optional: Sequence[str] = (),
    *,
    example: str | None = None,
    warn_of: str | None = None,
) -> dict[str, Any]:
    """Checks the keys of a JSON object, ignoring their case, spaces, hyphens and underscores.

    Remarks, such as `comment` or `$schema`, are dropped. Any other unknown key is an error, because
    it may state a constraint that would be ignored.

    Args:
        content: The object to check.
        name: What error messages call the object, such as "the job".
        required: The keys that must be present.
        optional: The other keys that are allowed.
        example: A valid object for error messages to show.
        warn_of: If given, as in "a task", an unknown key draws a warning instead of an error.

    Returns:
        The values, including nulls, under the keys as `required` and `optional` spell them.
    """
    example, keys = example or json.dumps(dict.fromkeys(required, "...")), (*required, *optional)
    if not isinstance(content, Mapping):
        raise mismatch(content, name, f"an object such as {example}")
    known = {bare_key(key): key for key in keys}
    found: dict[str, Any] = {}
    unknown = []
    for written, value in content.items():
        if key := known.get(bare_key(written)):
            if key in found:
                raise UserError(f"{name} has '{key}' twice, spelt two ways. Keep one.")
            found[key] = value
        elif not REMARK.fullmatch(bare_key(written)):
            unknown.append(str(written)[:40])
    if unknown and warn_of is None:
        hint = suggest(unknown[0].lower(), known.values())
        raise UserError(f"{name} has the unknown key '{unknown[0]}'. {hint}")
    for key in unknown:
        warn_once(f"The key '{key}' of {warn_of} is ignored.")
    for key in required:
        require(key in found, f"{name} has no '{key}'. Write it as in {example}.")
    return found


def to_float(value: Any) -> float | None:
    """Converts a number of any type, or in text. Returns None for anything else, even a boolean."""
    try:
        return None if isinstance(value, _NOT_NUMBERS) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def number(value: Any, name: str, least: float, most: float, kind: str = "a number") -> float:
    if (read := to_float(value)) is None or not least <= read <= most:
        raise mismatch(value, name, f"{kind} from {least:g} to {most:g}")
    return read


def whole(value: Any, name: str, least: int, most: int, kind: str = "a whole number") -> int:
    if (read := to_float(value)) is None or not least <= read <= most or read % 1:
        raise mismatch(value, name, f"{kind} from {least:,} to {most:,}")
    return int(read)


def rows(content: Any, name: str, example: str) -> np.ndarray:
    """Converts equally long rows of numbers to a float array, in which null becomes NaN."""
    if hasattr(content, "__array__"):
        content = np.asarray(content)
    if not is_list(content):
        raise mismatch(content, name, f"a list such as {example}")
    for index, row in enumerate(content):
        if not is_list(row):
            raise mismatch(row, f"{name}[{index}]", f"a list, as in {example}")
        require(
            len(row) == len(content[0]),
            f"{name}[{index}] has {len(row):,} numbers, and the first {len(content[0]):,}.",
        )
        # Converting every cell in Python would take minutes for the largest matrices.
        if not _are_plain_numbers(row):
            for column, value in enumerate(row):
                if value is not None and to_float(value) is None:
                    raise mismatch(value, f"{name}[{index}][{column}]", "a number")
    try:
        return np.array(list(content), float)
    except OverflowError:
        raise UserError(f"{name} holds too large a number.") from None


def _are_plain_numbers(row: Any) -> bool:
    if isinstance(row, np.ndarray):
        return row.dtype.kind in "iufm"
    return set(map(type, row)) <= {int, float}
