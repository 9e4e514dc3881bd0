"""Finds a table's columns by the words in their names, and reads those that state constraints."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from zoo.errors import UserError, require, warn_once
from zoo.files.tables.cells import Cells
from zoo.problems.routing.instances.constraints import Stated
from zoo.problems.routing.instances.options import split_skills
from zoo.problems.routing.readers import unsupported

_NAMES = {
    "demand": ("demand",),
    "service": ("service time", "servicetime", "service duration", "service"),
    "opens": ("ready time", "readytime", "ready", "earliest", "window start", "tw start"),
    "closes": ("due date", "duedate", "due time", "due", "latest", "window end", "tw end"),
}
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_UNIT = re.compile(
    r"[(\[](?:in )?(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)\.?[)\]]"
)
_AMBIGUOUS = ("service", "ready", "earliest", "due", "latest")
INFINITE = ("inf", "+inf", "infinity", "∞")


def words(column: str) -> list[str]:
    """Splits a name such as `pickupLng` or `X (km)` into lower-case words, without its unit."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"[(\[].*", "", column))
    return re.findall(r"[^\W_]+", spaced.lower())


def named(columns: Sequence[str], names: Sequence[str]) -> str | None:
    """Returns the column whose words are the first of `names` that any column has."""
    by_words = {" ".join(words(column)): column for column in reversed(columns)}
    return next((by_words[name] for name in names if name in by_words), None)


def texts(cells: Cells, column: str) -> list[str]:
    distinct, codes = cells.categories(column)
    return [distinct[code] for code in codes]


def read_constraints(cells: Cells, columns: Sequence[str]) -> tuple[Stated, list[str]]:
    """Returns what these columns state, and those of them that it leaves unread."""
    _refuse_unsupported(columns)
    numeric = [x for x in columns if " ".join(words(x)) not in _AMBIGUOUS or _holds_times(cells, x)]
    found = {key: name for key, names in _NAMES.items() if (name := named(numeric, names))}
    _check_units(cells, [name for key, name in found.items() if key != "demand"])
    by_place = {key: _amounts(cells, name, key) for key, name in found.items()}
    skills: list[list[str]] = []
    if skill_column := named(columns, ("skills", "skill")):
        # A DataFrame's lists arrive as text, such as ['crane', 'cold'].
        skills = [
            split_skills(re.sub(r"[][\'\"]", "", cell)) for cell in texts(cells, skill_column)
        ]
    unread = [name for name in columns if name not in (*found.values(), skill_column)]
    return Stated(by_place, skills), unread


def _refuse_unsupported(columns: Sequence[str]) -> None:
    """A column such as `delivery_id` is harmless by itself, but not beside one about a pickup."""
    pickups, deliveries, breaks = (
        [name for name in columns if re.match(pattern, " ".join(words(name)))]
        for pattern in (
            r"pick ?ups?\b",
            r"deliver(y|ies)\b",
            r"breaks?( (start|end|time|duration).*)?$",
        )
    )
    unsupported.refuse([*(pickups if deliveries else []), *breaks])


def _check_units(cells: Cells, columns: Sequence[str]) -> None:
    units = {name: _UNITS[unit[1][0]] for name in columns if (unit := _UNIT.search(name.lower()))}
    for name in columns:
        if pa.types.is_duration(cells.rows[name].type):
            units[name] = "seconds"
            warn_once(f"{cells.source}: '{name}' is read in seconds, so give speeds per second.")
    stated = ", ".join(f"'{name}' is in {unit}" for name, unit in units.items())
    require(len(set(units.values())) <= 1, f"{stated}. Give all times in one unit.")


def _holds_times(cells: Cells, column: str) -> bool:
    """Tells times from a category such as `service: express`, or a flag such as `ready: 1`."""
    values, unreadable = cells.numbers(column)
    return not unreadable.any() and not np.isin(np.nan_to_num(values), (0, 1)).all()


def _amounts(cells: Cells, column: str, key: str) -> np.ndarray:
    kind = "plain number in the unit of the travel times, such as 540 for 9:00 in minutes"
    gaps = INFINITE if key == "closes" else ()
    try:
        return cells.strictly(
            column, cells.numbers(column), "number" if key == "demand" else kind, gaps
        )
    except UserError as error:
        raise UserError(f"{error} To have the column ignored, rename it.") from None
