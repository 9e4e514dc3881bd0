"""Decides which places of a list are depots, and how many vehicles start at each."""

import re
from collections.abc import Sequence

import numpy as np

from zoo.core.options import split_names
from zoo.errors import UserError, first_few, require, suggest, warn_once
from zoo.problems.routing.instances.missions import MAX_VEHICLES, NO_END, Mission
from zoo.problems.routing.instances.options import Options
from zoo.problems.routing.readers import fleet
from zoo.problems.routing.readers.columns import words
from zoo.problems.routing.readers.stated import Stated

_DEPOT = re.compile(r"(?i)\bd[eé]p[oô]t(?![a-z])|^warehouse\b")
_NAMING = ("customer", "client", "stop", "place", "location", "site", "type", "kind", "role")


def from_depots(stated: Stated, options: Options) -> Mission:
    """Builds the mission in which every place that is not a depot is a task."""
    homes = _homes(stated, options)
    is_guess, homes = not homes, homes or [0]
    size = _fleet_size(stated, options, len(homes))
    require(
        len(homes) in (1, size),
        f"{len(homes)} vehicles are given a depot, but the fleet has {size}. List each vehicle's "
        "depot, as in --depot=north,north,south.",
    )
    depots = [*homes, *stated.depots] if len(stated.depots) > 1 else homes
    tasks, starts = np.setdiff1d(range(len(stated.places.ids)), depots), np.resize(homes, size)
    layout = fleet.Layout(
        tasks, starts, np.full(size, NO_END) if options.open_routes else starts, tasks
    )
    doubts, advice = {}, "If it is a customer, choose another --depot."
    for home in homes:
        name = f"the depot, {stated.places.ids[home]!r},"
        own = {key: np.nan_to_num(stated.at(key, home)) for key in ("demand", "service")}
        own["skills"] = stated.skills and stated.skills[home]
        for key in filter(own.get, own):
            doubts[f"depot_{key}"] = f"{name} states {key}, as only a task can. {advice}"
    opens, closes = (stated.at(key, homes[0]) for key in ("opens", "closes"))
    is_late = (stated.at("opens", tasks) > closes) & (not options.open_routes)
    if is_guess and (is_late | (stated.at("closes", tasks) < opens)).any():
        doubts["working_day"] = f"{name} has a window that shuts out some tasks. {advice}"
    for names in _names(stated):
        others = [names[task] for task in tasks if _DEPOT.match(names[task])]
        if others and _DEPOT.match(names[homes[0]]):
            doubts["other_depots"] = f"no vehicle starts at {others[0]!r}, so it would be a stop."
    return fleet.assemble(stated.doubting(doubts), options, layout)


def _names(stated: Stated) -> list[Sequence[str]]:
    """Returns the places' own names, and the other columns that say what each place is."""
    others = (x for name, x in stated.places.columns.items() if {*words(name)} & {*_NAMING})
    return [[str(name) for name in stated.labels or stated.places.ids], *others]


def _homes(stated: Stated, options: Options) -> list[int]:
    """Returns one depot or each vehicle's, or none if nothing says which place that is."""
    columns = _names(stated)
    if options.depot is not None:
        is_one = any(str(options.depot) in names for names in columns)
        listed = [str(options.depot)] if is_one else split_names(options.depot) or [""]
        return [_place(stated, name) for name in listed]
    if stated.depots:
        require(
            "depot" in stated.fleet or len(stated.depots) == 1,
            "there are several depots, but no VEHICLES_DEPOT_SECTION. List each vehicle's depot, "
            "as in --depot=1,1,2.",
        )
        return list(stated.fleet.get("depot", stated.depots))
    for names in columns:
        rows = [row for row, name in enumerate(names) if _DEPOT.search(name)]
        if len(exact := [row for row in rows if _DEPOT.fullmatch(names[row])]) == 1:
            return exact
        likely = first_few([repr(names[row][:40]) for row in sorted({0, *rows})], 5)
        require(
            rows in ([], [0]),
            f"the vehicles could start at {likely}. Name the depot with --depot, or each "
            "vehicle's, as in --depot=north,north,south.",
        )
    return []


def _place(stated: Stated, name: str) -> int:
    ids = [str(each) for each in stated.places.ids]
    own_columns = () if name.isdecimal() else stated.places.columns.values()
    for names in (list(stated.labels), ids, *map(list, own_columns)):
        require(
            names.count(name) <= 1,
            f"--depot={name} names several places. Give the depot a name of its own.",
        )
        if name in names:
            return names.index(name)
    hint = suggest(name, ids) if len(ids) <= 30 else f"The first is '{ids[0]}'."
    raise UserError(f"--depot={name} is no place's id. {hint}")


def _fleet_size(stated: Stated, options: Options, homes: int) -> int:
    if (speeds := options.fleet_speeds()) is not None:
        return len(speeds)
    if homes > 1:
        return homes
    if stated.vehicles:
        if stated.vehicles > MAX_VEHICLES:
            warn_once(
                f"The file has {stated.vehicles:,} vehicles, but only {MAX_VEHICLES} are used."
            )
        return min(stated.vehicles, MAX_VEHICLES)
    matrix = stated.places.matrix
    is_timed = "closes" in stated.by_row or "distance" in stated.fleet or options.max_time
    require(
        options.goal().by_distance
        and not is_timed
        and (matrix is None or np.isfinite(matrix).all()),
        "the number of vehicles is unknown. Give it, as in --vehicles=3.",
    )
    # A load of which k fit into a vehicle needs at most a kth of one. Two more are spares.
    flagged = options.capacity is not None and options.amounts("capacity").values[0]
    demand = stated.at("demand", range(len(stated.places.ids)))
    fitting = np.floor((flagged or stated.fleet.get("capacity", np.inf)) / demand[demand > 0])
    return int(min(np.ceil((1 / fitting[fitting > 0]).sum()) + 2, MAX_VEHICLES))
