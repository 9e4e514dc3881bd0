"""Routing's flags: the objective, the fleet, and how to read a table."""

import dataclasses
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from zoo.core.file_options import TableOptions
from zoo.core.options import NumberOrText, Stored, ignore_option, option, split_names, split_numbers
from zoo.errors import require, require_choice, require_number, require_whole
from zoo.problems.routing.instances import times
from zoo.problems.routing.instances.constraints import VEHICLE_DEFAULTS
from zoo.problems.routing.instances.missions import MAX_VALUE, MAX_VEHICLES, check_speeds
from zoo.problems.routing.instances.objectives import FINISH, OBJECTIVES, Objective
from zoo.problems.routing.instances.times import Amounts

CONSTRAINT_FLAGS = (*VEHICLE_DEFAULTS, "skills", "service_time")
_SPEED_UNIT = re.compile(r" ?(km/?h|kph|mph|m/s|/(?:h|min|s))\b", re.IGNORECASE)


def _marked(meaning: str, kind: type = str, default: Any = None) -> Any:
    return option(default, meaning, kind, marked=True)


@dataclasses.dataclass(frozen=True)
class Options(TableOptions):
    vehicles: int | None = _marked("How many vehicles there are.", int)
    speeds: str | None = _marked(
        "Each vehicle's speed, as in 1,1,0.5, or one for all. It is in km/h on a map with times of "
        "day, and otherwise per unit of time. It may have a unit, as in 15mph, 30/h or 1/min."
    )
    depot: str | None = _marked(
        "The place where the vehicles start, or one for each. The default is the place called "
        "depot, or else the first."
    )
    open_routes: bool = _marked("Vehicles stop at their last task.", bool, False)
    objective: str = option(FINISH, "What to minimise: the latest finish, or the total distance.")
    vehicle_cost: float = option(
        0.0,
        "The cost of using a vehicle, in the objective's unit. A large one asks for the fewest.",
    )
    capacity: str | None = _marked(
        "The total demand that each vehicle can carry, as in 20,20,8, or one value for all."
    )
    available: str | None = _marked(
        "When each vehicle can leave, as in 8:00 or 480, or one time for all."
    )
    max_time: str | None = _marked(
        "The longest time from --available to the end of each route, as in 8h or 480."
    )
    skills: str | None = _marked(
        "Each vehicle's skills. With 'crane+cold,,cold' the second has none."
    )
    service_time: float | str | None = _marked(
        "The time spent at each task that states none, as in 5min or 5.", NumberOrText
    )
    window: str | None = _marked("The column of time windows, or two, as FROM,UNTIL.")
    service: str | None = _marked("The column of service times.")
    demand: str | None = _marked("The column of demands, which fill the capacity.")
    x: str | None = option(None, "The column of x, if not named x, longitude, lon or lng.", str)
    y: str | None = option(None, "The column of y, if not named y, latitude or lat.", str)
    id: str | None = option(None, "The column of the places' ids, if not named id or name.", str)
    time_unit: str | None = option(
        None, "The unit of times that are plain numbers, s, min, h or d, to plan by the clock.", str
    )
    degrees: bool = _marked(
        "Read x and y as longitude and latitude, whatever their columns are named.", bool, False
    )
    rounded: bool = _marked(
        "Round Euclidean distances to whole units, as TSPLIB does.", bool, False
    )
    no_road: float | None = option(
        None, "The number that marks a leg without a road in a matrix, such as 99999.", float
    )
    ignore: str | None = ignore_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.fleet_speeds()
        require_choice("objective", self.objective, OBJECTIVES)
        require_number("vehicle_cost", self.vehicle_cost, high=MAX_VALUE)
        if self.time_unit is not None:
            require_choice("time_unit", self.time_unit, list(times.MINUTES))
        if self.no_road is not None:
            require_number("no_road", self.no_road, low=-np.inf)
        if self.service_time is not None:
            require(len(self.amounts("service_time").values) == 1, "Give one service_time.")

    def goal(self) -> Objective:
        return Objective(self.objective, float(self.vehicle_cost))

    def given(self, names: Iterable[str]) -> list[str]:
        """Returns those of the flags that are set."""
        return [x for x in names if getattr(self, x) is not None and getattr(self, x) is not False]

    def without_stored(self) -> "Options":
        """Drops the fleet and the columns that the model was trained with, for another input."""
        stored = [name for name, value in vars(self).items() if isinstance(value, Stored)]
        stored = [name for name in stored if name != "rounded"]  # That suits any plane.
        return dataclasses.replace(self, **{name: getattr(Options, name) for name in stored})

    def fleet_speeds(self, default_size: int | None = None) -> np.ndarray | None:
        """Returns one speed per vehicle, or None if nothing gives the fleet's size."""
        speeds = self.listed_speeds()
        limits = {name: self.amounts(name).values for name in self.given(VEHICLE_DEFAULTS)}
        lists = {"speeds": speeds, **limits, "skills": self.fleet_skills()}
        sizes = {name: len(values) for name, values in lists.items() if len(values) != 1}
        if self.vehicles is not None:
            require_whole("vehicles", self.vehicles, high=MAX_VEHICLES)
        size = self.vehicles or next(iter(sizes.values()), default_size)
        for name, count in sizes.items():
            kind = "speeds" if name == "speeds" else "values"
            source = "--vehicles is" if self.vehicles else f"--{next(iter(sizes))} lists"
            require(count == size, f"--{name} lists {count} {kind}, but {source} {size}.")
        return None if size is None else np.resize(speeds, size)

    def listed_speeds(self) -> np.ndarray:
        listed = _SPEED_UNIT.sub("", self.speeds) if isinstance(self.speeds, str) else self.speeds
        check_speeds(speeds := np.ones(1) if listed is None else split_numbers("speeds", listed))
        return speeds

    def speed_unit(self) -> str | None:
        units = {unit.lower() for unit in _SPEED_UNIT.findall(str(self.speeds))}
        require(len(units) <= 1, f"--speeds={self.speeds} mixes units. Use one.")
        return units.pop() if units else None

    def amounts(self, name: str) -> Amounts:
        """Parses the flag of a constraint, which lists either plain numbers or times."""
        given = getattr(self, name)
        could_be_one = re.fullmatch(r"\d{1,2},\d{3}|\d+,\d+ ?[a-z]+", str(given))
        require(
            not could_be_one or (self.vehicles == 2 and _are_alike(could_be_one[0])),
            f"--{name}={given} could be one number or two. Use a decimal point and no thousands "
            "mark, or put a space after the comma.",
        )
        parse = {"available": times.time_of_day, "max_time": times.duration}.get(name, times.stay)
        values = np.array([parse(word) for word in split_names(given)])
        in_minutes = name != "capacity" and not np.isnan(values).all()
        values = values if in_minutes else split_numbers(name, given)
        is_valid = (values >= 0) & ((values <= MAX_VALUE) | np.isinf(VEHICLE_DEFAULTS.get(name, 0)))
        require(
            len(values) > 0 and is_valid.all(),
            f"--{name} must be from 0 to {MAX_VALUE:g}, and all written alike, not {given}.",
        )
        return Amounts(values, f"--{name}", in_minutes)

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


def _are_alike(pair: str) -> bool:
    """Returns whether two vehicles could well have the two numbers, as in 50,100 but not 1,500."""
    first, second = re.findall(r"\d+", pair)
    return not second.startswith("0") and int(second) <= 10 * int(first)


def split_skills(text: str) -> list[str]:
    return [skill.strip() for skill in re.split("[+,;|]", text) if skill.strip()]
