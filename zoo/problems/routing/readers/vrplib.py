"""The constraints that VRPLIB adds to TSPLIB's format."""

from collections.abc import Mapping, Sequence

import numpy as np

from zoo.errors import UserError, require
from zoo.files import plain
from zoo.problems.routing.instances.constraints import Stated
from zoo.problems.routing.instances.missions import MAX_VALUE
from zoo.problems.routing.readers.sections import Section, read_numbers

_SECTIONS = {
    "DEMAND_SECTION": (("demand",), "its demand"),
    "SERVICE_TIME_SECTION": (("service",), "its service time"),
    "TIME_WINDOW_SECTION": (("opens", "closes"), "the two ends of its window"),
}
_TYPES = ("VRP", "CVRP", "ACVRP", "DVRP", "DCVRP", "VRPTW", "CVRPTW", "TSPTW")
UNDERSTOOD = (*_SECTIONS, *(f"TYPE {kind}" for kind in _TYPES))


def read_constraints(
    header: Mapping[str, str], sections: Mapping[str, Section], ids: Sequence[int | str], depot: int
) -> Stated:
    def amount(key: str) -> float | None:
        if key not in header:
            return None
        return plain.number(header[key], key, 0, MAX_VALUE)

    by_place: dict[str, np.ndarray] = {}
    for name, (columns, _) in _SECTIONS.items():
        if name in sections:
            by_place |= zip(columns, _by_node(name, sections[name], ids, depot).T, strict=True)
    fleet = plain.whole(header["VEHICLES"], "VEHICLES", 0, 10**9) if "VEHICLES" in header else 0
    return Stated(
        by_place,
        vehicles=fleet or None,
        capacity=amount("CAPACITY"),
        distance=amount("DISTANCE") or None,  # Some files write 0 for no limit.
        service=amount("SERVICE_TIME"),
    )


def _by_node(name: str, section: Section, ids: Sequence[int | str], depot: int) -> np.ndarray:
    """Returns a row of values for each node. Only the depot may be left out."""
    (columns, meaning), row_of = _SECTIONS[name], {node: row for row, node in enumerate(ids)}
    values = np.full((len(ids), len(columns)), np.nan)
    for number, line in section.lines():
        node, *given = read_numbers(line, number)
        require(
            len(given) == len(columns) and node in row_of,
            f"line {number}: {name} expects a node's number and {meaning}, not {line[:40]!r}.",
        )
        require(np.isnan(values[row_of[node], 0]), f"line {number}: node {node:g} stands twice.")
        values[row_of[node]] = given
    for row in np.setdiff1d(np.flatnonzero(np.isnan(values[:, 0])), depot):
        raise UserError(f"{name} does not list node {ids[row]}. Is the file cut short?")
    return values
