"""A problem's flags, declared once as the fields of a frozen dataclass."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from zoo.errors import UserError, suggest

Options = TypeVar("Options")


def option(default: Any, meaning: str, kind: type | None = None, fixed: bool = False) -> Any:
    """A dataclass field that is also a flag.

    Args:
        default: The value when the flag is not given.
        meaning: The help text, which gives the unit.
        kind: `str`, `int`, `float`, `bool`, or `list` for a flag that repeats; else the default's.
        fixed: Training builds the value into the model, so later commands cannot change it.
    """
    metadata = {"help": meaning, "kind": kind or type(default), "fixed": fixed}
    return dataclasses.field(default=default, metadata=metadata)


def make_options(kind: type[Options], given: Mapping[str, Any]) -> Options:
    """The dataclass with the given fields set. It checks their values itself."""
    known = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    for name in given:
        if name not in known:
            raise UserError(f"This problem has no option '{name}'. {suggest(name, known)}")
    return kind(**given)
