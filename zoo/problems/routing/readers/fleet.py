"""Joins what a file states with the flags into a mission. A flag overrides the file."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zoo.errors import UserError, require, suggest, warn_once
from zoo.problems.routing.instances.constraints import VEHICLE_DEFAULTS, Constraints
from zoo.problems.routing.instances.missions import NO_END, Mission
from zoo.problems.routing.instances.options import Options
from zoo.problems.routing.instances.times import Amounts
from zoo.problems.routing.readers import units
from zoo.problems.routing.readers.stated import Stated, settle

_DAWN = 6 * 60


class Layout(NamedTuple):
    """The places of the tasks and of each vehicle."""

    tasks: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    rows: np.ndarray
    """Each task's row in `Stated.by_row`."""
    names: Sequence[int | str] | None = None
    """The tasks' own ids. Without any, the rows are places, and a depot's window is its day."""


def assemble(stated: Stated, options: Options, layout: Layout) -> Mission:
    vehicles, overridden = len(layout.starts), options.given(("depot", "capacity"))
    lists = (x for name, x in stated.fleet.items() if name not in overridden and not np.isscalar(x))
    for count in map(len, lists):
        require(count == vehicles, f"the file lists {count} vehicles one by one, not {vehicles}.")
    names = (*VEHICLE_DEFAULTS, "service_time")
    given = {name: Amounts(stated.fleet[name]) for name in names if name in stated.fleet}
    given |= {name: options.amounts(name) for name in options.given(names)} | dict(stated.by_row)
    capacity, demand = (given.pop(x, Amounts(np.nan)).values for x in ("capacity", "demand"))
    timing = units.convert(given, stated, options, vehicles)
    times, doubts = _time_limits(timing, stated, layout)
    has_capacity = np.isfinite(np.array(capacity, float)).any()
    if has_capacity and "demand" not in stated.by_row:
        doubts["capacity"] = "there is a capacity, but no task has a demand. Name it with --demand."
    ignored = settle({**stated.doubts, **timing.doubts, **doubts}, options.ignore)
    if not has_capacity and np.nan_to_num(demand).any():
        warn_once("The tasks have demands, but no vehicle has a capacity, so any load is allowed.")
    loads = {"capacity": capacity, "demand": stated.at("demand", layout.rows)}
    can_serve = _can_serve(stated, options, layout)
    limits = Constraints.of(len(layout.tasks), vehicles, can_serve, **times, **loads)
    return Mission(
        stated.places,
        layout.tasks,
        layout.starts,
        layout.ends,
        timing.speeds,
        limits,
        options.goal(),
        layout.names,
        timing.in_minutes,
        ignored,
    )


def _time_limits(
    timing: units.Timing, stated: Stated, layout: Layout
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Returns the constraints that are times, and any doubts about them."""
    times, doubts = timing.times, {}

    def at(name: str, rows: np.ndarray) -> np.ndarray:
        return times[name][rows] if name in times else np.full(len(rows), np.nan)

    service, opens, closes = (at(name, layout.rows) for name in ("service", "opens", "closes"))
    service = np.where(np.isnan(service), times.get("service_time", 0), service)
    available = times.get("available", np.array(np.nan))
    max_time = times.get("max_time", stated.fleet.get("distance", np.inf) / timing.speeds)
    by_length = "distance" in stated.fleet and "max_time" not in times
    if by_length and service.any() and (timing.speeds != 1).any():
        doubts["DISTANCE"] = (
            "DISTANCE includes service times only at a speed of 1. Give --max_time."
        )
    day_end = np.array(np.nan)
    if layout.names is None:
        available = np.fmax(available, at("opens", layout.starts))
        day_end = np.where(layout.ends == NO_END, np.nan, at("closes", layout.starts))
    is_by_day = timing.in_minutes and (np.fmax(opens, closes) > _DAWN).any()
    start_matters = np.isnan(opens).any() or np.isfinite(max_time).any()
    if is_by_day and start_matters and np.isnan(available).any():
        doubts["midnight"] = (
            "the vehicles could leave at midnight. Say when, as in --available=8:00."
        )
    available = np.nan_to_num(available)
    require(
        not np.any(available > day_end),
        "the depot closes before the vehicles can leave. Write 2:00 on the next day as 26:00.",
    )
    shifts = {"available": available, "max_time": np.fmin(max_time, day_end - available)}
    return {"service": service, "opens": opens, "closes": closes, **shifts}, doubts


def _can_serve(stated: Stated, options: Options, layout: Layout) -> np.ndarray:
    held = stated.fleet.get("skills", [[]]) if options.skills is None else options.fleet_skills()
    holders: dict[str, np.ndarray] = {}
    for vehicle, skills in enumerate(held):
        for skill in skills:
            holders.setdefault(_folded(skill), np.zeros(len(held), bool))[vehicle] = True
    can_serve = np.ones((len(layout.starts), len(layout.tasks)), bool)
    if "allowed" in stated.fleet:
        can_serve &= stated.fleet["allowed"][:, layout.tasks]
    ids = layout.names or [stated.places.ids[place] for place in layout.tasks]
    needed = [stated.skills[row] for row in layout.rows] if stated.skills else []
    for task, skills in enumerate(needed):
        for skill in skills:
            if _folded(skill) not in holders:
                hint = "Give the vehicles their skills, or --ignore the column."
                raise UserError(
                    f"task {ids[task]!r} needs the skill {str(skill)[:40]!r}, which no vehicle "
                    f"has. {suggest(_folded(skill), holders) if holders else hint}"
                )
            can_serve[:, task] &= holders[_folded(skill)]
    return can_serve


def _folded(skill: int | str) -> str:
    return str(skill).strip().casefold()
