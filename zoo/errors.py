"""The errors that are reported as one message rather than a traceback."""

import difflib
import functools
import logging
from collections.abc import Iterable


class ZooError(Exception):
    """Work that could not be finished, for the reason that the message gives."""


class UserError(ZooError, ValueError):
    """A mistake in a file, flag or configuration. The message names the cause and the fix."""


@functools.lru_cache(maxsize=256)
def warn_once(message: str) -> None:
    """For what every pass over the same file would say again."""
    logging.getLogger("zoo").warning("%s", message)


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


def require_counts(owner: str, **counts: object) -> None:
    """Checks that each named setting of `owner` is a whole number of at least 1."""
    for name, count in counts.items():
        require(
            isinstance(count, int) and count >= 1,
            f"{owner}.{name} must be a whole number of at least 1, not {count!r}.",
        )
