"""Routing's flags, which describe the fleet for an input that lists only places."""

import dataclasses
import re

import numpy as np

from zoo.core.file_options import TableOptions
from zoo.core.options import option, split_numbers
from zoo.errors import require, require_whole
from zoo.problems.routing.instances.constraints import VEHICLE_DEFAULTS
from zoo.problems.routing.instances.missions import MAX_VALUE, MAX_VEHICLES, check_speeds

CONSTRAINT_FLAGS = (*VEHICLE_DEFAULTS, "skills", "service_time")


@dataclasses.dataclass(frozen=True)
class Options(TableOptions):
    vehicles: int | None = option(None, "How many vehicles start at the depot.", int)
    speeds: str | None = option(
        None,
        "Each vehicle's speed in distance per unit of time, as in 1,1,0.5, or one speed for all.",
        str,
    )
    depot: str | None = option(
        None, "The id of the place where the vehicles start. The default is the first place.", str
    )
    open_routes: bool = option(False, "Vehicles stop at their last task and do not return.")
    rounded: bool = option(False, "Round Euclidean distances to whole units, as TSPLIB does.")
    x: str | None = option(None, "The column of x, if not named x, longitude, lon or lng.", str)
    y: str | None = option(None, "The column of y, if not named y, latitude or lat.", str)
    degrees: bool = option(
        False, "Read x and y as longitude and latitude, whatever their columns are named."
    )
    id: str | None = option(None, "The column of the places' ids, if not named id or name.", str)
    capacity: str | None = option(
        None,
        "The total demand that each vehicle can carry, as in 20,20,8, or one value for all.",
        str,
    )
    available: str | None = option(
        None, "The time at which each vehicle can leave, or one time for all.", str
    )
    max_time: str | None = option(
        None,
        "The longest time from --available to the end of each vehicle's route, or one value "
        "for all.",
        str,
    )
    skills: str | None = option(
        None, "Each vehicle's skills. With 'crane+cold,,cold' the second has none.", str
    )
    service_time: float | None = option(
        None, "The time spent at each task that states no service time of its own.", float
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.fleet_speeds()
        if self.service_time is not None:
            require(len(_amounts("service_time", self.service_time)) == 1, "Give one service_time.")

    def fleet_speeds(self, default_size: int | None = None) -> np.ndarray | None:
        """Returns one speed per vehicle, or None if nothing gives the fleet's size."""
        speeds = np.ones(1) if self.speeds is None else split_numbers("speeds", self.speeds)
        check_speeds(speeds)
        lists = {"speeds": speeds, **self.fleet_limits(), "skills": self.fleet_skills()}
        sizes = {name: len(values) for name, values in lists.items() if len(values) != 1}
        if self.vehicles is not None:
            require_whole("vehicles", self.vehicles, high=MAX_VEHICLES)
        size = self.vehicles or next(iter(sizes.values()), default_size)
        for name, listed in sizes.items():
            kind = "speeds" if name == "speeds" else "values"
            source = "--vehicles is" if self.vehicles else f"--{next(iter(sizes))} lists"
            require(listed == size, f"--{name} lists {listed} {kind}, but {source} {size}.")
        return None if size is None else np.resize(speeds, size)

    def fleet_limits(self) -> dict[str, np.ndarray]:
        """Returns those of `capacity`, `available` and `max_time` that are given."""
        given = {name: getattr(self, name) for name in VEHICLE_DEFAULTS}
        return {name: _amounts(name, value) for name, value in given.items() if value is not None}

    def fleet_skills(self) -> list[list[str]]:
        """Returns one list of skills per vehicle, or a single list that all vehicles share."""
        require(
            isinstance(self.skills, str | None), "skills must be text, as in 'crane+cold,,cold'."
        )
        require(
            ";" not in (self.skills or ""),
            "--skills needs , between vehicles and + between skills.",
        )
        return [split_skills(each) for each in (self.skills or "").split(",")]

    def constraint_flags(self) -> list[str]:
        return [f"--{name}" for name in CONSTRAINT_FLAGS if getattr(self, name) is not None]


def split_skills(text: str) -> list[str]:
    return [skill.strip() for skill in re.split("[+,;|]", text) if skill.strip()]


def _amounts(name: str, given: object) -> np.ndarray:
    require(
        not re.fullmatch(r"\d{1,2},\d{3}", str(given)),
        f"--{name}={given} could be one number or two. Remove the comma, or put a space after it.",
    )
    values, has_none = split_numbers(name, given), np.isinf(VEHICLE_DEFAULTS.get(name, 0))
    is_valid = (values >= 0) & ((values <= MAX_VALUE) | has_none)
    require(
        len(values) > 0 and is_valid.all(),
        f"--{name} must be from 0 to {MAX_VALUE:g}, not {given}.",
    )
    return values
