"""The errors that are reported as one message rather than a traceback."""

import difflib
import functools
import logging
import math
import numbers
import sysconfig
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path


class ZooError(Exception):
    """Work that could not be finished, for the reason that the message gives."""


class UserError(ZooError, ValueError):
    """A mistake in a file, flag or configuration. The message names the cause and the fix."""


@functools.lru_cache(maxsize=256)
def warn_once(message: str) -> None:
    """For what every pass over the same file would say again."""
    logging.getLogger("zoo").warning("%s", message)


def own_frame(error: BaseException) -> traceback.FrameSummary | None:
    """The last line of the user's own code that the error passed through, if there is one."""
    libraries = str(Path(__file__).parent) + "/", sysconfig.get_path("stdlib"), "<"
    frames = reversed(traceback.extract_tb(error.__traceback__))
    own = (frame for frame in frames if not frame.filename.startswith(libraries))
    return next((frame for frame in own if "-packages" not in frame.filename), None)


def either(words: Sequence[str]) -> str:
    """As in "a, b or c"."""
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def first_few(words: Sequence[str], most: int) -> str:
    """As in "a, b, ..."."""
    return ", ".join([*words[:most], "..."] if len(words) > most else words)


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a misspelt word, or else lists them all."""
    choices = sorted(choices)
    nearest = difflib.get_close_matches(word, choices, n=1, cutoff=0.7)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There is none to choose from."


def require(condition: object, message: str) -> None:
    """Raises `UserError(message)` unless the condition holds."""
    if not condition:
        raise UserError(message)


def require_whole(name: str, value: object, low: int = 1, high: float = math.inf) -> None:
    """Checks that a setting is a whole number within the limits."""
    span = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
    require(
        isinstance(value, numbers.Integral) and low <= int(value) <= high,
        f"{name} must be a whole number {span}, not {value!r}.",
    )


def require_number(name: str, value: object, low: float = 0, high: float = math.inf) -> None:
    """Checks that a setting is a finite number within the limits."""
    span = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
    require(
        isinstance(value, numbers.Real) and math.isfinite(value) and low <= float(value) <= high,
        f"{name} must be a number {span}, not {value!r}.",
    )


def require_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """Checks that a setting is one of a few words."""
    quoted = [repr(choice) for choice in choices]
    require(value in choices, f"{name} must be {either(quoted)}, not {value!r}.")


def require_counts(owner: str, **counts: object) -> None:
    """Checks that each named setting of `owner` is a whole number of at least 1."""
    for name, count in counts.items():
        require_whole(f"{owner}.{name}", count)
