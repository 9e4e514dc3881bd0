"""A mission: the tasks to visit, the fleet, their constraints and the objective."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from zoo.errors import UserError, require
from zoo.problems.routing.instances.constraints import (
    SLACK,
    TASK_DEFAULTS,
    VEHICLE_DEFAULTS,
    Constraints,
)
from zoo.problems.routing.instances.objectives import Objective
from zoo.problems.routing.instances.places import Places

MAX_TASKS, MAX_VEHICLES = 5_000, 200
MAX_VALUE = 1e15
"""The largest allowed coordinate, distance, time or demand."""
NO_ROAD = MAX_VALUE
"""The length in `Mission.legs` of a leg that no route may use."""
SPEED_RANGE = 1e-9, 1e9
NO_END = -1
"""The value in `Mission.ends` for a vehicle that stops at its last task."""
_TRANSPOSED_ROWS = 64
_WORDS = {
    "service": "the service time",
    "opens": "the start of its window",
    "closes": "the end of its window",
}

Routes: TypeAlias = Sequence[Sequence[int]]
"""One route per vehicle, each listing its tasks as indices into `Mission.tasks`.

A task that is in no route is unserved.
"""


@dataclasses.dataclass(frozen=True)
class Mission:
    """`tasks`, `starts` and `ends` are indices into `places`."""

    places: Places
    tasks: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    speeds: np.ndarray
    limits: Constraints
    objective: Objective = dataclasses.field(default_factory=Objective)
    names: Sequence[int | str] | None = None
    """The tasks' ids, if they are not those of their places."""
    in_minutes: bool = False
    """Whether times are known to be minutes since midnight, and so can be shown on a clock."""
    ignored: Sequence[str] = ()
    """What the input states and the user has waived with `--ignore`."""

    def __post_init__(self) -> None:
        check_size(len(self.tasks))
        require(
            1 <= len(self.speeds) <= MAX_VEHICLES,
            f"there must be from 1 to {MAX_VEHICLES} vehicles, not {len(self.speeds):,}.",
        )
        check_speeds(self.speeds)
        # This also computes and caches `legs`, so that no solver's time limit includes that work.
        self._check_legs()
        self._check_constraints()

    @property
    def size(self) -> tuple[int, int]:
        """The number of tasks and the number of vehicles."""
        return len(self.tasks), len(self.speeds)

    @property
    def task_ids(self) -> Sequence[int | str]:
        return self.names or [self.places.ids[place] for place in self.tasks]

    @property
    def has_end(self) -> np.ndarray:
        return self.ends != NO_END

    @property
    def nodes(self) -> np.ndarray:
        """The place index of every node: the tasks, then the vehicles' starts, then their ends."""
        ends = np.where(self.has_end, self.ends, self.starts)
        return np.concatenate([self.tasks, self.starts, ends])

    @functools.cached_property
    def legs(self) -> np.ndarray:
        """The distances between the `nodes`. The leg to the end of an open route has length 0."""
        legs = self.places.distances(self.nodes)
        legs[:, sum(self.size) + np.flatnonzero(~self.has_end)] = 0
        return np.minimum(legs, NO_ROAD, out=legs)

    @functools.cached_property
    def longest_leg(self) -> float:
        """The length of the longest leg that has a road."""
        longest = self.legs.max()
        return float(longest if longest < NO_ROAD else self.legs[self.legs < NO_ROAD].max())

    @functools.cached_property
    def legs_back(self) -> np.ndarray:
        """The task-to-task part of `legs`, transposed, since rows are faster to read than columns.

        The array is as large as `legs`, but only the tasks' rows and columns are meaningful.
        """
        if self.places.matrix is None:
            return self.legs
        back = np.empty_like(self.legs)
        for first in range(0, len(back), _TRANSPOSED_ROWS):
            rows = slice(first, first + _TRANSPOSED_ROWS)
            back[:, rows] = self.legs[rows].T
        return back

    @property
    def direct(self) -> np.ndarray:
        """Each vehicle's distance from its start straight to its end."""
        return self.legs[len(self.tasks) :, sum(self.size) :].diagonal()

    @property
    def remoteness(self) -> np.ndarray:
        """Each task's distance from the nearest start."""
        return self.legs[len(self.tasks) : sum(self.size), : len(self.tasks)].min(axis=0)

    @functools.cached_property
    def origin(self) -> float:
        """A time before which nothing needs to happen. On a Unix clock, it is far from 0."""
        if not len(self.tasks):
            return 0.0
        in_time = self.limits.opens.min() - self.longest_leg / self.speeds.min()
        return float(max(self.limits.available.min(), in_time))

    def with_tasks(self, chosen: np.ndarray) -> "Mission":
        """Returns the mission with only these tasks, given as indices into `tasks`."""
        return dataclasses.replace(
            self,
            tasks=self.tasks[chosen],
            limits=self.limits.for_tasks(chosen),
            names=self.names and [self.names[task] for task in chosen],
        )

    def show(self, time: float) -> str:
        """Returns a time as text: as on a clock if that is possible, or else as a number."""
        if not self.in_minutes:
            return f"{time:.12g}"
        return "{:02d}:{:02d}".format(*divmod(round(time), 60))

    def _check_constraints(self) -> None:
        limits = self.limits
        for noun, ids, defaults in (
            ("task", self.task_ids, TASK_DEFAULTS),
            ("vehicle", range(len(self.speeds)), VEHICLE_DEFAULTS),
        ):
            for name, default in defaults.items():
                values = getattr(limits, name)
                for n in np.flatnonzero((values < 0) | (values > max(MAX_VALUE, default))).tolist():
                    raise UserError(
                        f"{noun} {ids[n]!r}: {_WORDS.get(name, name)} must be from 0 to "
                        f"{MAX_VALUE:g}, not {values[n]:g}."
                    )
        hint = " Write 2:00 on the next day as 26:00." if self.in_minutes else ""
        for task in np.flatnonzero(limits.closes < limits.opens).tolist():
            raise UserError(
                f"task {self.task_ids[task]!r}: its window closes at "
                f"{self.show(limits.closes[task])}, before it opens at "
                f"{self.show(limits.opens[task])}.{hint}"
            )
        for vehicle in np.flatnonzero(self.direct >= NO_ROAD):
            raise UserError(f"vehicle {vehicle} has no road from its start to its end.")
        direct = self.direct / self.speeds
        for vehicle in np.flatnonzero(limits.available + direct > limits.deadline * SLACK):
            raise UserError(
                f"vehicle {vehicle} needs {direct[vehicle]:g} to get from its start to its end, "
                f"which is over its max_time of {limits.max_time[vehicle]:g}."
            )

    def _check_legs(self) -> None:
        """Zeroes the legs that no route can use, and rejects missing and negative distances."""
        (tasks, vehicles), legs = self.size, self.legs
        direct = legs[tasks : tasks + vehicles, tasks + vehicles :]
        direct[~np.eye(vehicles, dtype=bool)] = 0
        legs[:, tasks : tasks + vehicles] = legs[tasks + vehicles :] = 0
        if not legs.min() >= 0:
            origin, target = (self.places.ids[n] for n in self.nodes[np.argwhere(~(legs >= 0))[0]])
            raise UserError(
                f"the distance from {origin!r} to {target!r} is missing or negative. Give it, or "
                "write inf if there is no road."
            )


def check_size(tasks: int) -> None:
    require(tasks <= MAX_TASKS, f"{tasks:,} tasks are over the limit of {MAX_TASKS:,}.")


def check_speeds(speeds: np.ndarray) -> None:
    low, high = SPEED_RANGE
    for vehicle, speed in enumerate(speeds):
        require(
            low <= speed <= high,
            f"the speed of vehicle {vehicle} must be above 0 ({low:g} to {high:g}), not {speed:g}.",
        )
