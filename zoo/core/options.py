"""A problem's flags, declared once as the fields of a frozen dataclass."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from zoo.errors import UserError, suggest

Options = TypeVar("Options")


def option(default: Any, meaning: str) -> Any:
    """A dataclass field that is also a flag. `meaning` is its help text, and gives the unit."""
    return dataclasses.field(default=default, metadata={"help": meaning})


def make_options(kind: type[Options], given: Mapping[str, Any]) -> Options:
    """The dataclass with the given fields set. It checks their values itself."""
    known = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    for name in given:
        if name not in known:
            raise UserError(f"This problem has no option '{name}'. {suggest(name, known)}")
    return kind(**given)
