"""The text form of Solomon's and of Gehring and Homberger's time-window instances."""

import re

import numpy as np

from zoo.errors import UserError, require
from zoo.files import plain
from zoo.files.text import numbered_lines
from zoo.problems.routing.distances import EUCLIDEAN
from zoo.problems.routing.instances.missions import MAX_VALUE, check_size
from zoo.problems.routing.instances.places import Places
from zoo.problems.routing.instances.times import Amounts
from zoo.problems.routing.readers import unsupported
from zoo.problems.routing.readers.sections import read_numbers
from zoo.problems.routing.readers.stated import Stated, unhonoured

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
    # Li and Lim's form has a line of three numbers, and then nine for each place.
    if re.match(r"\s*(\d+[ \t]+){2}\d+[ \t]*(\n[ \t]*(-?\d+[ \t]+){8}\d+[ \t]*){3}", content):
        raise UserError("this is Li and Lim's form, but pickups and deliveries are not supported.")
    return bool(_HEADER.search(content[:10_000]))


def read(content: str) -> Stated:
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
            by_place[_MEANINGS[name]] = Amounts(column)
        else:
            ignored.append(name)
    places, count = Places(list(points), EUCLIDEAN, rows[:, :2]), fleet.pop("number", None)
    vehicles = None if count is None else plain.whole(count, "NUMBER", 1, 10**9)
    limits = {key: plain.number(x, "CAPACITY", 0, MAX_VALUE) for key, x in fleet.items()}
    return Stated(places, by_place, (), limits, vehicles, [0], doubts=unhonoured(ignored))


def _fleet(lines: list[str]) -> tuple[dict[str, str], list[str]]:
    """Reads NUMBER and CAPACITY, and returns what else stands under the instance's name."""
    above = " ".join(filter(_FLEET_LINE.fullmatch, lines))
    notes = [line for line in lines[1:] if not _FLEET_LINE.fullmatch(line)]
    keys = re.findall("NUMBER|CAPACITY", above)
    values = re.findall(r"-?\d\S*", above[above.index(keys[0]) :]) if keys else []
    if len(values) != len(set(keys)):
        return {}, [*(f"VEHICLE {key}" for key in keys), *notes]
    return dict(zip(map(str.lower, keys), values, strict=False)), notes
