"""Declaring a problem's command-line flags as the fields of a frozen dataclass."""

import csv
import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from zoo.errors import UserError, require, suggest

Options = TypeVar("Options")

_SWITCH_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class NumberList:
    """The kind of a flag that takes one number, or several with commas between them."""


class NumberOrText:
    """The kind of a flag that takes a number, or else a word such as the name of a column."""


class Stored:
    """The value of a `marked` option that comes from the model, and not from this command."""


class StoredText(str, Stored):
    """Text, or numbers as a flag would list them."""


class StoredCount(int, Stored):
    """A whole number, or a switch."""


def option(
    default: Any,
    meaning: str,
    kind: type | None = None,
    fixed: bool = False,
    stored: bool = True,
    marked: bool = False,
    adjustable: bool = False,
) -> Any:
    """Declares a dataclass field that is also a command-line flag.

    Args:
        default: The value when the flag is not given.
        meaning: The help text. It should state the unit.
        kind: `str`, `int`, `float`, `bool`, `NumberList`, `NumberOrText`, or `list` for a flag
            that can be repeated. If omitted, it is the type of `default`.
        fixed: If True, training builds the value into the model, and later commands cannot change
            it.
        stored: If True, the value given to `train` becomes the model's default.
        marked: If True, that default arrives as a `Stored` value, so that a reader can set it aside
            for an input that it does not fit.
        adjustable: If True, it does not affect what is learned, and may change when a run resumes.

    Example:
        @dataclasses.dataclass(frozen=True)
        class Options:
            capacity: float = option(2.0, "The most weight that fits, in kg.")
    """
    metadata = {"help": meaning, "kind": kind or type(default), "fixed": fixed, "stored": stored}
    metadata |= {"marked": marked, "adjustable": adjustable}
    return dataclasses.field(default=default, metadata=metadata)


def ignore_option() -> Any:
    """Declares `--ignore`, whose value a reader gives to `Waivers`."""
    meaning = "Doubts about an input to waive, as A,B. A refusal gives the name."
    return option(None, meaning, str, stored=False, adjustable=True)


class Waivers:
    """The doubts that `--ignore` waives by name. Any other doubt stops the command."""

    def __init__(self, ignore: Any = None):
        self._names = {name.casefold() for name in split_names(ignore)}
        self.used: list[str] = []
        """The names that have been let pass, which the answer lists."""

    def __contains__(self, name: str) -> bool:
        return name.casefold() in self._names

    def require(self, name: str, doubt: str, condition: str) -> None:
        """Raises `UserError` with the doubt, unless the user has waived `name`."""
        require(self.waives(name), f"{doubt} If {condition}, pass --ignore={name}.")

    def waives(self, name: str) -> bool:
        """Returns whether the user has waived a doubt that has come up, and notes that."""
        if name in self and name not in self.used:
            self.used.append(name)
        return name in self


def make_options(kind: type[Options], given: Mapping[str, Any]) -> Options:
    """Builds the options dataclass `kind` from the flags in `given`.

    An unknown name raises `UserError`. Checking the values is left to the dataclass.
    """
    kinds = {field.name: field.metadata.get("kind") for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    values = dict(given)
    for name, value in given.items():
        if name not in kinds:
            raise UserError(f"This problem has no option '{name}'. {suggest(name, kinds)}")
        if kinds[name] is bool and isinstance(value, str):  # "false" would be truthy.
            require(value.lower() in _SWITCH_WORDS, f"{name} must be True or False, not {value!r}.")
            values[name] = _SWITCH_WORDS[value.lower()]
        # A whole number written like 1e3 arrives as a float.
        if kinds[name] is int and isinstance(value, float) and value.is_integer():
            values[name] = int(value)
    return kind(**values)


def stored_options(kind: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the flags in `given` that are saved with the model: all but `stored=False` ones."""
    passing = {f.name for f in dataclasses.fields(kind) if not f.metadata.get("stored", True)}
    return {name: value for name, value in given.items() if name not in passing}


def adjustable_options(kind: type) -> list[str]:
    """Returns the names of the flags that may change when a run resumes."""
    return [field.name for field in dataclasses.fields(kind) if field.metadata.get("adjustable")]


def mark_stored(kind: type, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a model's stored flags, with the values of `marked` options as `Stored` ones."""
    marked = {field.name for field in dataclasses.fields(kind) if field.metadata.get("marked")}
    return {name: _marked(value) if name in marked else value for name, value in stored.items()}


def _marked(value: Any) -> Stored | None:
    if value is None or value is False:
        return None
    if isinstance(value, int):
        return StoredCount(value)
    return StoredText(", ".join(map(str, value)) if isinstance(value, list) else value)


def split_names(listed: Any) -> tuple[str, ...]:
    """Parses a flag that lists names. A name with a comma goes in double quotes, as in CSV."""
    if listed is None:
        return ()
    if isinstance(listed, str) or not isinstance(listed, Iterable):
        listed = next(csv.reader(str(listed).splitlines(), skipinitialspace=True), [])
    return tuple(filter(None, (str(name).strip() for name in listed)))


def split_numbers(name: str, listed: Any) -> np.ndarray:
    """Parses a flag that lists numbers, and returns a 1-D float array.

    Args:
        name: The flag's name, for error messages.
        listed: Text such as `1,1,2.5` or `1;1;2,5`, or a Python list or number.
    """
    words = listed
    if isinstance(listed, str):
        require(
            ";" in listed or not (re.search(r"\d,\d", listed) and re.search(r"\d,?\s+\d", listed)),
            f"--{name}={listed} mixes separators. Write 1.5,2.5 or 1,5;2,5.",
        )
        # In a list that is separated by semicolons, a comma is a decimal mark.
        spelled = listed.replace(",", ".") if ";" in listed else listed
        words = re.split(r"\s*[,;]\s*|\s+", spelled.strip())
    try:
        return np.array(words, float).reshape(-1)
    except (ValueError, TypeError):
        raise UserError(f"{name} must be numbers, as in 2,2,4.5, not {listed!r}.") from None
