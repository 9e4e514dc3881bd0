"""Brings the times and speeds of a file and of the flags to one unit of time."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from zoo.errors import require
from zoo.problems.routing.distances import GREAT_CIRCLE
from zoo.problems.routing.instances.options import Options
from zoo.problems.routing.instances.times import MINUTES, Amounts
from zoo.problems.routing.readers.stated import Stated

_KM_PER_UNIT = {"mph": 1.609344, "m/s": 1e-3}
_LIKELY_KM_PER_HOUR, _LIKELY_HOURS = 130, 24


class Timing(NamedTuple):
    times: Mapping[str, np.ndarray]
    speeds: np.ndarray
    """The distance that each vehicle covers in one unit of the times."""
    in_minutes: bool
    doubts: Mapping[str, str]


def convert(
    given: Mapping[str, Amounts], stated: Stated, options: Options, vehicles: int
) -> Timing:
    """Converts to minutes if anything calls for a clock, and otherwise keeps the plain numbers."""
    times = {name: np.array(each.values, float) for name, each in given.items()}
    units, unit = {each.unit for each in given.values() if each.unit}, options.speed_unit()
    on_earth, has_speed = stated.places.metric == GREAT_CIRCLE, options.speeds is not None
    speeds = np.resize(
        options.listed_speeds() if has_speed else stated.fleet.get("speeds", 1.0), vehicles
    )
    has_minutes = any(np.any(each.in_minutes) for each in given.values())
    if not (has_minutes or len(units) > 1 or options.time_unit or unit):
        known = speeds if has_speed or "speeds" in stated.fleet else None
        return Timing(times, speeds, False, _doubt_plain(times, units, known, on_earth))

    for name, (_, source, in_minutes, own_unit) in given.items():
        minutes = own_unit or MINUTES.get(options.time_unit or "")
        is_plain = (times[name] > 0) & (times[name] < np.inf) & ~np.array(in_minutes)
        require(
            minutes or not is_plain.any(),
            f"{source} has times without a unit, beside others with one. Write them as in 9:00 or "
            "5min, or give the unit of all plain numbers, as in --time_unit=min.",
        )
        times[name] = np.where(in_minutes, times[name], times[name] * (minutes or 1))
    if not has_speed and "speeds" in stated.fleet and options.time_unit:
        return Timing(times, speeds / MINUTES[options.time_unit], True, {})
    require(
        (on_earth and has_speed) or (unit or "").startswith("/"),
        "times of day need a speed. Give it in km/h, as in --speeds=25."
        if on_earth
        else "times of day need a speed in the input's own unit of distance, such as "
        "--speeds=30/h. If the distances are minutes of travel, pass --speeds=1/min.",
    )
    per = (unit or "").partition("/")[2] or "h"
    return Timing(times, speeds * _KM_PER_UNIT.get(unit or "", 1) / MINUTES[per], True, {})


def _doubt_plain(
    times: Mapping[str, np.ndarray], units: set[float], speeds: np.ndarray | None, on_earth: bool
) -> dict[str, str]:
    """Doubts plain numbers that seem to mix hours with minutes, or that lack a speed on a map."""
    largest = {name: x[np.isfinite(x)].max(initial=0) for name, x in times.items()}
    if units == {MINUTES["min"]} and 0 < largest.get("closes", 0) <= _LIKELY_HOURS:
        return {"hours": "the windows seem to be in hours, beside minutes. Write them as 9:00."}
    latest = max(largest.values(), default=0)
    if not (on_earth and latest):
        return {}
    if speeds is None:
        return {"speed": "the times need a speed: km per unit of time, or as in --speeds=25km/h."}
    minutes = max(units, default=MINUTES["min" if latest > 2 * _LIKELY_HOURS else "h"])
    if 60 * (top := speeds.max()) / minutes > _LIKELY_KM_PER_HOUR:
        return {"speed": f"{top:g} km per unit of time is very fast. Is it --speeds={top:g}km/h?"}
    return {}
