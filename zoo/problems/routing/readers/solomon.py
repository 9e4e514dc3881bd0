"""The text form of Solomon's and of Gehring and Homberger's time-window instances."""

import re

import numpy as np

from zoo.errors import require
from zoo.files.text import numbered_lines
from zoo.problems.routing.distances import EUCLIDEAN
from zoo.problems.routing.instances import Places, check_size
from zoo.problems.routing.readers.tsplib import read_numbers

_HEADER = re.compile(r"^[ \t]*CUST[ \t]*NO\.?[ \t]+XCOORD\.?[ \t]+YCOORD\.?(.*)", re.M | re.I)
_COLUMN = re.compile(r"\S+(?:[ \t]+(?:TIME|DATE)\b)?")
"""Matches one column name. Names are separated by spaces, but some of them are two words."""


def is_solomon(content: str) -> bool:
    return bool(_HEADER.search(content[:10_000]))


def read_places(content: str) -> Places:
    """The depot comes first. The fleet and all columns after the coordinates count as ignored."""
    header = _HEADER.search(content)
    assert header is not None
    above, columns = content[: header.start()], _COLUMN.findall(header[1].upper())
    points: dict[int, np.ndarray] = {}
    for number, line in numbered_lines(content[header.end() :], above.count("\n") + 1):
        values = read_numbers(line, number)
        require(
            len(values) == 3 + len(columns) and values[0].is_integer(),
            f"line {number}: expected a customer's number and {2 + len(columns)} more numbers, as "
            f"in the header; not {line[:40]!r}.",
        )
        require(values[0] not in points, f"line {number}: customer {values[0]:g} stands twice.")
        points[int(values[0])] = values[1:3]
        check_size(len(points) - 1)
    require(bool(points), "the file lists no customer.")
    fleet = re.findall(r"\bNUMBER\b|\bCAPACITY\b", above.upper())
    ignored = [f"VEHICLE {word}" for word in fleet] + [" ".join(name.split()) for name in columns]
    return Places(list(points), EUCLIDEAN, np.array(list(points.values())), ignored=ignored)
