"""Errors that are shown as a message without a traceback, and helpers that check input."""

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
    """An expected failure, such as a full disk or a diverged loss. The message gives the reason."""


class UserError(ZooError, ValueError):
    """A mistake in a file, flag or configuration. The message names the cause and the fix."""


@functools.lru_cache(maxsize=256)
def warn_once(message: str) -> None:
    """Logs a warning unless it was logged recently, as on an earlier pass over the same file."""
    logging.getLogger("zoo").warning("%s", message)


def own_frame(error: BaseException) -> traceback.FrameSummary | None:
    """Returns the innermost traceback frame in the user's own code, or None if there is none.

    Frames in `zoo`, the standard library and installed packages are skipped.
    """
    libraries = str(Path(__file__).parent) + "/", sysconfig.get_path("stdlib"), "<"
    frames = reversed(traceback.extract_tb(error.__traceback__))
    own = (frame for frame in frames if not frame.filename.startswith(libraries))
    return next((frame for frame in own if "-packages" not in frame.filename), None)


def either(words: Sequence[str]) -> str:
    """Joins words as alternatives: "a, b or c"."""
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def first_few(words: Sequence[str], most: int) -> str:
    """Joins the first `most` words with commas, and adds "..." if there are more."""
    return ", ".join([*words[:most], "..."] if len(words) > most else words)


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns a sentence that suggests the choice closest to `word`, or else lists all choices."""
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
    """Raises `UserError` unless the setting `name` is an integer from `low` to `high`."""
    span = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
    require(
        isinstance(value, numbers.Integral) and low <= int(value) <= high,
        f"{name} must be a whole number {span}, not {value!r}.",
    )


def require_number(name: str, value: object, low: float = 0, high: float = math.inf) -> None:
    """Raises `UserError` unless the setting `name` is a finite number from `low` to `high`."""
    span = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
    require(
        isinstance(value, numbers.Real) and math.isfinite(value) and low <= float(value) <= high,
        f"{name} must be a number {span}, not {value!r}.",
    )


def require_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """Raises `UserError` unless the setting `name` is one of `choices`."""
    quoted = [repr(choice) for choice in choices]
    require(value in choices, f"{name} must be {either(quoted)}, not {value!r}.")


def require_counts(owner: str, **counts: object) -> None:
    """Raises `UserError` unless every keyword argument is an integer of at least 1.

    `require_counts("Rollouts", rollouts=0)` names `Rollouts.rollouts` in its message, as gin does.
    """
    for name, count in counts.items():
        require_whole(f"{owner}.{name}", count)


def install_extra(name: str) -> str:
    """Returns the sentence that says how to install one of the project's extras."""
    return f"Run bin/zoo --with={name} once, or pip install '.[{name}]' in a clone."
