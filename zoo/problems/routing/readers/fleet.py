"""Gives a list of places a depot, a fleet and constraints, from the flags and from its file."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo.errors import UserError, require, suggest, warn_once
from zoo.problems.routing.distances import GREAT_CIRCLE
from zoo.problems.routing.instances.constraints import Constraints
from zoo.problems.routing.instances.missions import MAX_VEHICLES, Mission, Places, from_depot
from zoo.problems.routing.instances.options import Options


def with_flags(places: Places, depot: int, options: Options) -> Mission:
    """Builds the mission from one depot. A flag overrides what the file says of the fleet."""
    stated = places.stated
    speeds = options.fleet_speeds(stated.vehicles and min(stated.vehicles, MAX_VEHICLES))
    if speeds is None:
        raise UserError("the number of vehicles is unknown. Give it, as in --vehicles=3.")
    if options.fleet_speeds() is None and (stated.vehicles or 0) > MAX_VEHICLES:
        warn_once(f"The file has {stated.vehicles:,} vehicles, but only {MAX_VEHICLES} are used.")
    depot = _chosen_depot(places, depot, options)
    places = dataclasses.replace(places, ignored=[*places.ignored, *_moot(places, depot, options)])
    mission = from_depot(places, depot, speeds, not options.open_routes)
    values = {name: column[mission.tasks] for name, column in stated.by_place.items()}
    usual = stated.service if options.service_time is None else options.service_time
    if usual is not None:
        own = values.get("service", np.nan)
        values["service"] = np.where(np.isnan(own), usual, own)
    values |= _fleet_limits(places, depot, speeds, options)
    _warn_of_short_day(places, depot, options)
    needed = [stated.skills[place] if stated.skills else () for place in mission.tasks]
    held = options.fleet_skills()
    held = held if len(held) == len(speeds) else held * len(speeds)
    return with_constraints(mission, values, needed, held)


def with_constraints(
    mission: Mission,
    values: Mapping[str, Any],
    needed: Sequence[Sequence[int | str]],
    held: Sequence[Sequence[int | str]],
) -> Mission:
    """Adds the constraints, if there are any.

    Args:
        mission: A mission without constraints.
        values: The arguments of `Constraints.of`.
        needed: Each task's skills.
        held: Each vehicle's skills.
    """
    limits = Constraints.of(*mission.size, _can_serve(mission, needed, held), **values)
    if limits.is_empty:
        return mission
    mission = dataclasses.replace(mission, constraints=limits)
    if limits.demand.any() and np.isinf(limits.capacity).all():
        warn_once("The tasks have demands, but no vehicle has a capacity, so any load is allowed.")
    if np.isfinite(limits.capacity).any() and not limits.demand.any():
        warn_once("The vehicles have a capacity, but no task has a demand, so it limits nothing.")
    has_times = np.isfinite([*limits.closes, *limits.max_time]).any() or limits.service.any()
    if has_times and mission.places.metric == GREAT_CIRCLE and (mission.speeds == 1).all():
        warn_once(
            "The vehicles take one unit of time for each kilometre. Give their speeds in "
            "kilometres per unit of the other times, such as 0.5 for 30 km/h if those are minutes."
        )
    return mission


def _can_serve(
    mission: Mission, needed: Sequence[Sequence[int | str]], held: Sequence[Sequence[int | str]]
) -> np.ndarray:
    holders: dict[str, np.ndarray] = {}
    for vehicle, skills in enumerate(held):
        for skill in skills:
            holders.setdefault(_folded(skill), np.zeros(len(held), bool))[vehicle] = True
    can_serve = np.ones(mission.size[::-1], bool)
    for task, skills in enumerate(needed):
        for skill in skills:
            if _folded(skill) not in holders:
                hint = "Give the vehicles their skills, or rename the column to have it ignored."
                raise UserError(
                    f"task {mission.task_ids[task]!r} needs the skill {str(skill)[:40]!r}, which "
                    f"no vehicle has. {suggest(_folded(skill), holders) if holders else hint}"
                )
            can_serve[:, task] &= holders[_folded(skill)]
    return can_serve


def _folded(skill: int | str) -> str:
    return str(skill).strip().casefold()


def _fleet_limits(
    places: Places, depot: int, speeds: np.ndarray, options: Options
) -> dict[str, np.ndarray]:
    """The depot's window says when the vehicles can leave, and by when they must be back."""
    stated, flags = places.stated, options.fleet_limits()
    opens, closes = (_at_depot(places, depot, name) for name in ("opens", "closes"))
    require(
        not (opens < 0 or closes < np.fmax(opens, 0)),
        f"the window of the depot, {places.ids[depot]!r}, is negative or closes before it opens.",
    )
    capacity = np.array(stated.capacity, float)
    available = np.fmax(flags.get("available", 0), opens)
    max_time = flags.get("max_time", (stated.distance or np.inf) / speeds)
    has_service = stated.service or options.service_time or "service" in stated.by_place
    if stated.distance and has_service and "max_time" not in flags and (speeds != 1).any():
        warn_once("DISTANCE over a vehicle's speed is taken as its max_time, with service in it.")
    if not options.open_routes:
        require(
            not (available > closes).any(), f"the depot closes at {closes:g}, before --available."
        )
        max_time = np.fmin(max_time, closes - available)
    return {
        "capacity": flags.get("capacity", capacity),
        "available": available,
        "max_time": max_time,
    }


def _warn_of_short_day(places: Places, depot: int, options: Options) -> None:
    """The first row may be a customer's, or its window a placeholder."""
    opens, closes = (_at_depot(places, depot, name) for name in ("opens", "closes"))
    by_place, closes = places.stated.by_place, np.nan if options.open_routes else closes
    is_outside = (by_place.get("opens", np.nan) > closes) | (by_place.get("closes", np.nan) < opens)
    if np.any(is_outside) or closes == np.fmax(opens, 0):
        warn_once(
            f"The depot is {places.ids[depot]!r}, so its window is the working day, and some tasks "
            "lie outside that. Choose another --depot, or widen or clear its window."
        )


def _moot(places: Places, depot: int, options: Options) -> list[str]:
    """Names what the depot's row states that only a task can have."""
    stated = {
        "demand": _at_depot(places, depot, "demand"),
        "service time": _at_depot(places, depot, "service"),
        "due date": _at_depot(places, depot, "closes") * options.open_routes,
        "skills": len(places.stated.skills and places.stated.skills[depot]),
    }
    return [f"the depot's {name}" for name, value in stated.items() if np.nan_to_num(value)]


def _at_depot(places: Places, depot: int, name: str) -> float:
    return float(places.stated.by_place[name][depot]) if name in places.stated.by_place else np.nan


def _chosen_depot(places: Places, default: int, options: Options) -> int:
    if options.depot is None:
        _warn_of_named_depot([str(name) for name in places.labels or places.ids], default)
        return default
    is_label = str(options.depot) in places.labels
    names = [str(name) for name in (places.labels if is_label else places.ids)]
    require(
        names.count(str(options.depot)) <= 1,
        f"--depot={options.depot} names several places. Give the depot a name of its own.",
    )
    if str(options.depot) not in names:
        few = len(names) <= 30
        hint = suggest(str(options.depot), names) if few else f"The first is '{names[0]}'."
        raise UserError(f"--depot={options.depot} is no place's id. {hint}")
    return names.index(str(options.depot))


def _warn_of_named_depot(names: list[str], depot: int) -> None:
    named = [name for name in names if re.search(r"\bd[eé]p[oô]t(?![a-z])", name, re.IGNORECASE)]
    if named and names[depot] not in named:
        warn_once(
            f"The vehicles start at the first place, {names[depot][:40]!r}. To start at "
            f"{named[0][:40]!r}, name it with --depot."
        )
