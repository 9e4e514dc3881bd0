"""A routing instance, called a mission, with its constraints and the flags that describe it."""

from zoo.problems.routing.instances.constraints import SLACK, Constraints, Stated
from zoo.problems.routing.instances.missions import (
    MAX_TASKS,
    MAX_VALUE,
    MAX_VEHICLES,
    NO_END,
    SPEED_RANGE,
    Mission,
    Places,
    Routes,
    check_size,
    check_speeds,
    from_depot,
)
from zoo.problems.routing.instances.options import Options

__all__ = [
    "MAX_TASKS",
    "MAX_VALUE",
    "MAX_VEHICLES",
    "NO_END",
    "SLACK",
    "SPEED_RANGE",
    "Constraints",
    "Mission",
    "Options",
    "Places",
    "Routes",
    "Stated",
    "check_size",
    "check_speeds",
    "from_depot",
]
