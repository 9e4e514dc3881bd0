"""The text form of Solomon's and of Gehring and Homberger's time-window instances."""

import dataclasses
import re

import numpy as np

from zoo.errors import require
from zoo.files import plain
from zoo.files.text import numbered_lines
from zoo.problems.routing.distances import EUCLIDEAN
from zoo.problems.routing.instances.constraints import Stated
from zoo.problems.routing.instances.missions import MAX_VALUE, Places, check_size
from zoo.problems.routing.readers import unsupported
from zoo.problems.routing.readers.sections import read_numbers

_HEADER = re.compile(r"^[ \t]*CUST[ \t]*NO\.?[ \t]+XCOORD\.?[ \t]+YCOORD\.?(.*)", re.M | re.I)
_COLUMN = re.compile(r"\S+(?:[ \t]+(?:TIME|DATE)\b)?")
"""Matches one column name. Names are separated by spaces, but some of them are two words."""
_FLEET_LINE = re.compile(r"(VEHICLES?|CUSTOMERS?|NUMBER|CAPACITY|[-\d\s.,:=])+")
_MEANINGS = {
    "DEMAND": "demand",
    "READY TIME": "opens",
    "DUE DATE": "closes",
    "DUE TIME": "closes",
    "SERVICE": "service",
    "SERVICE TIME": "service",
}


def is_solomon(content: str) -> bool:
    return bool(_HEADER.search(content[:10_000]))


def read_places(content: str) -> Places:
    """Returns the places, of which the first is the depot."""
    header = _HEADER.search(content)
    assert header is not None
    above, columns = content[: header.start()], _COLUMN.findall(header[1].upper())
    columns = [" ".join(name.split()) for name in columns]
    unsupported.refuse(columns)
    points: dict[int, np.ndarray] = {}
    for number, line in numbered_lines(content[header.end() :], above.count("\n") + 1):
        values = read_numbers(line, number)
        require(
            len(values) == 3 + len(columns) and values[0].is_integer(),
            f"line {number}: expected a customer's number and {2 + len(columns)} more numbers, as "
            f"in the header; not {line[:40]!r}.",
        )
        require(values[0] not in points, f"line {number}: customer {values[0]:g} stands twice.")
        points[int(values[0])] = values[1:]
        check_size(len(points) - 1)
    require(bool(points), "the file lists no customer.")
    rows, by_place = np.array(list(points.values())), {}
    fleet, ignored = _fleet([line for _, line in numbered_lines(above.upper())])
    unsupported.refuse(ignored)
    for name, column in zip(columns, rows.T[2:], strict=True):
        if name in _MEANINGS and _MEANINGS[name] not in by_place:
            by_place[_MEANINGS[name]] = column
        else:
            ignored.append(name)
    stated = dataclasses.replace(fleet, by_place=by_place)
    return Places(list(points), EUCLIDEAN, rows[:, :2], ignored=ignored, stated=stated)


def _fleet(lines: list[str]) -> tuple[Stated, list[str]]:
    """Reads NUMBER and CAPACITY, and returns what else stands under the instance's name."""
    above = " ".join(filter(_FLEET_LINE.fullmatch, lines))
    notes = [line for line in lines[1:] if not _FLEET_LINE.fullmatch(line)]
    keys = re.findall("NUMBER|CAPACITY", above)
    values = re.findall(r"-?\d\S*", above[above.index(keys[0]) :]) if keys else []
    if len(values) != len(set(keys)):
        return Stated(), [*(f"VEHICLE {key}" for key in keys), *notes]
    given = dict(zip(keys, values, strict=False))
    number, capacity = given.get("NUMBER"), given.get("CAPACITY")
    return Stated(
        vehicles=None if number is None else plain.whole(number, "NUMBER", 1, 10**9),
        capacity=None if capacity is None else plain.number(capacity, "CAPACITY", 0, MAX_VALUE),
    ), notes
