"""The depots, fleets and constraints that VRPLIB adds to TSPLIB's format."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo.errors import UserError, require
from zoo.files import plain
from zoo.problems.routing.instances.missions import MAX_VALUE
from zoo.problems.routing.instances.places import Places
from zoo.problems.routing.instances.times import Amounts
from zoo.problems.routing.readers.sections import Section, read_numbers
from zoo.problems.routing.readers.stated import Stated

_BY_NODE = {
    "DEMAND_SECTION": (("demand",), "its demand"),
    "SERVICE_TIME_SECTION": (("service",), "its service time"),
    "TIME_WINDOW_SECTION": (("opens", "closes"), "the two ends of its window"),
}
_BY_VEHICLE = {
    "CAPACITY_SECTION": "capacity",
    "VEHICLES_DEPOT_SECTION": "depot",
    "VEHICLES_ALLOWED_CLIENTS_SECTION": "allowed",
}
_KINDS = ("", "C", "AC", "D", "DC", "MD", "HF", "HC")
_TYPES = (*(f"{kind}VRP{end}" for kind in _KINDS for end in ("", "TW")), "SDVRPTW", "TSPTW")
UNDERSTOOD = (*_BY_NODE, *_BY_VEHICLE, "DEPOT_SECTION", *(f"TYPE {kind}" for kind in _TYPES))


def read_constraints(
    header: Mapping[str, str], sections: Mapping[str, Section], places: Places
) -> Stated:
    row_of = {node: row for row, node in enumerate(places.ids)}
    listed = sections["DEPOT_SECTION"].lines() if "DEPOT_SECTION" in sections else ()
    depots = [_row(row_of, x, n) for n, line in listed for x in read_numbers(line, n) if x != -1]
    depots, by_row = list(dict.fromkeys(depots)) or [0], dict[str, Amounts]()
    for name in _BY_NODE.keys() & sections.keys():
        values = _by_node(name, sections[name], places.ids, depots).T
        by_row |= zip(_BY_NODE[name][0], map(Amounts, values), strict=True)
    keys = header.keys() & {"CAPACITY", "DISTANCE", "SERVICE_TIME", "SCALE"}
    fleet: dict[str, Any] = {
        key.lower(): plain.number(header[key], key, 0, MAX_VALUE) for key in keys
    }
    if not fleet.get("distance"):  # Some files write 0 for no limit.
        fleet.pop("distance", None)
    vehicles = plain.whole(header.get("VEHICLES", 0), "VEHICLES", 0, 10**9)
    for name in (name for name in _BY_VEHICLE if name in sections):
        fleet[_BY_VEHICLE[name]] = listing = _by_vehicle(name, sections[name], row_of)
        vehicles = vehicles or len(listing)
        require(len(listing) == vehicles, f"{name} lists {len(listing)} of {vehicles} vehicles.")
    require(
        set(fleet.get("depot", ())) <= set(depots), "a vehicle's depot is not in DEPOT_SECTION."
    )
    places = dataclasses.replace(places, scale=fleet.pop("scale", 1) or 1)
    return Stated(places, by_row, fleet=fleet, vehicles=vehicles or None, depots=depots)


def _row(row_of: Mapping[Any, int], node: float, line: int) -> int:
    require(node in row_of, f"line {line}: there is no node {node:g}.")
    return row_of[node]


def _by_node(
    name: str, section: Section, ids: Sequence[int | str], depots: list[int]
) -> np.ndarray:
    """Returns a row of values for each node. Only a depot may be left out."""
    (columns, meaning), row_of = _BY_NODE[name], {node: row for row, node in enumerate(ids)}
    values = np.full((len(ids), len(columns)), np.nan)
    for number, line in section.lines():
        node, *given = read_numbers(line, number)
        require(
            len(given) == len(columns) and node in row_of,
            f"line {number}: {name} expects a node's number and {meaning}, not {line[:40]!r}.",
        )
        require(np.isnan(values[row_of[node], 0]), f"line {number}: node {node:g} stands twice.")
        values[row_of[node]] = given
    for row in np.setdiff1d(np.flatnonzero(np.isnan(values[:, 0])), depots):
        raise UserError(f"{name} does not list node {ids[row]}. Is the file cut short?")
    return values


def _by_vehicle(name: str, section: Section, row_of: Mapping[Any, int]) -> np.ndarray:
    """Returns each vehicle's capacity, the row of its depot, or a mask of its allowed clients."""
    found, kind = list[Any](), _BY_VEHICLE[name]
    for number, line in section.lines():
        vehicle, *given = read_numbers(line, number)
        require(
            vehicle == len(found) + 1 and (len(given) == 1 or kind == "allowed"),
            f"line {number}: expected vehicle {len(found) + 1} and its {kind}, not {line[:40]!r}.",
        )
        rows = given if kind == "capacity" else [_row(row_of, node, number) for node in given]
        found.append(np.isin(range(len(row_of)), rows) if kind == "allowed" else rows[0])
    require(bool(found), f"{name} is empty.")
    return np.array(found)
