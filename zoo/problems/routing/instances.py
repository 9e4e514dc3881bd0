"""A mission: places, the tasks among them, and the vehicles."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from zoo.core.file_options import TableOptions
from zoo.core.options import option, split_numbers
from zoo.errors import UserError, require, require_whole
from zoo.problems.routing import distances

MAX_TASKS, MAX_VEHICLES = 5_000, 200
MAX_VALUE = 1e15
"""Of a coordinate or a distance."""
SPEED_RANGE = 1e-9, 1e9
NO_END = -1
"""The end of a vehicle that stops at its last task."""
_TRANSPOSED_ROWS = 64

Routes: TypeAlias = Sequence[Sequence[int]]
"""For each vehicle, its tasks' positions in `Mission.tasks`."""


@dataclasses.dataclass(frozen=True)
class Options(TableOptions):
    vehicles: int | None = option(None, "How many vehicles start at the depot.", int)
    speeds: str | None = option(
        None, "Each vehicle's distance per unit of time, as in 1,1,0.5; or one for all.", str
    )
    depot: str | None = option(None, "The id of the place where they start; else the first.", str)
    open_routes: bool = option(False, "Vehicles stop at their last task and do not return.")
    rounded: bool = option(False, "Round Euclidean distances to whole units, as TSPLIB does.")
    x: str | None = option(None, "The column of x, if not named x, longitude, lon or lng.", str)
    y: str | None = option(None, "The column of y, if not named y, latitude or lat.", str)
    degrees: bool = option(False, "x and y are longitude and latitude, whatever their names.")
    id: str | None = option(None, "The column of the places' ids, if not named id or name.", str)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.fleet_speeds()

    def fleet_speeds(self) -> np.ndarray | None:
        """One speed per vehicle, if the flags say how many there are."""
        speeds = np.ones(1) if self.speeds is None else split_numbers("speeds", self.speeds)
        check_speeds(speeds)
        if self.vehicles is None:
            return speeds if len(speeds) > 1 else None
        require_whole("vehicles", self.vehicles, high=MAX_VEHICLES)
        require(
            len(speeds) in (1, self.vehicles),
            f"--speeds lists {len(speeds)} speeds, but --vehicles is {self.vehicles}.",
        )
        return np.resize(speeds, self.vehicles)


@dataclasses.dataclass(frozen=True)
class Places:
    """Where tasks and vehicles are, and how far apart."""

    ids: Sequence[int | str]
    metric: str
    points: np.ndarray | None = None
    """x and y, or longitude and latitude. Beside a matrix they serve only to draw."""
    matrix: np.ndarray | None = None
    """From the row's place to the column's."""
    ignored: Sequence[str] = ()
    """The input's columns, keywords and sections that routes take no account of."""
    labels: Sequence[str] = ()
    """Names that cannot be the ids because some repeat. `--depot` may still use one."""

    def distances(self, chosen: np.ndarray) -> np.ndarray:
        if self.matrix is not None:
            between = self.matrix[np.ix_(chosen, chosen)]
        else:
            assert self.points is not None
            between = distances.pairwise(self.metric, self.points[chosen])
        between[chosen[:, None] == chosen] = 0
        return between


@dataclasses.dataclass(frozen=True)
class Mission:
    """`tasks`, `starts` and `ends` are positions in `places`."""

    places: Places
    tasks: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    speeds: np.ndarray

    def __post_init__(self) -> None:
        check_size(len(self.tasks))
        require(
            1 <= len(self.speeds) <= MAX_VEHICLES,
            f"there must be from 1 to {MAX_VEHICLES} vehicles, not {len(self.speeds):,}.",
        )
        check_speeds(self.speeds)
        # Working out the legs now keeps them out of every time limit.
        self._check_legs()

    @property
    def size(self) -> tuple[int, int]:
        """How many tasks and vehicles there are."""
        return len(self.tasks), len(self.speeds)

    @property
    def has_end(self) -> np.ndarray:
        return self.ends != NO_END

    @property
    def nodes(self) -> np.ndarray:
        """The place of each task, then of each start, then of each end."""
        ends = np.where(self.has_end, self.ends, self.starts)
        return np.concatenate([self.tasks, self.starts, ends])

    @functools.cached_property
    def legs(self) -> np.ndarray:
        """Distances between the `nodes`. A leg to an end that is none has no length."""
        legs = self.places.distances(self.nodes)
        legs[:, sum(self.size) + np.flatnonzero(~self.has_end)] = 0
        return legs

    @functools.cached_property
    def legs_back(self) -> np.ndarray:
        """The tasks' part of `legs`, transposed, since rows are quicker to read than columns.

        It may be larger than that part: only the tasks' rows and columns have a meaning.
        """
        if self.places.matrix is None:
            return self.legs
        back = np.empty_like(self.legs)
        for first in range(0, len(back), _TRANSPOSED_ROWS):
            rows = slice(first, first + _TRANSPOSED_ROWS)
            back[:, rows] = self.legs[rows].T
        return back

    def _check_legs(self) -> None:
        """Only a matrix can fail this. Legs that no route can have are set to 0."""
        (tasks, vehicles), legs = self.size, self.legs
        direct = legs[tasks : tasks + vehicles, tasks + vehicles :]
        direct[~np.eye(vehicles, dtype=bool)] = 0
        legs[:, tasks : tasks + vehicles] = legs[tasks + vehicles :] = 0
        if 0 <= legs.min() <= legs.max() <= MAX_VALUE:
            return
        ids, is_faulty = (
            [self.places.ids[n] for n in self.nodes],
            ~((legs >= 0) & (legs <= MAX_VALUE)),
        )
        ways_in = (~is_faulty[: tasks + vehicles, :tasks]).sum(axis=0) - 1
        for task in np.flatnonzero(ways_in == 0):
            raise UserError(f"task {ids[task]!r} cannot be reached: no distance to it is given.")
        origin, target = np.argwhere(is_faulty)[0]
        raise UserError(
            f"the distance from {ids[origin]!r} to {ids[target]!r} is missing, negative or over "
            f"{MAX_VALUE:g}. Give every pair one; where there is no direct way, that of the detour."
        )


def from_depot(places: Places, depot: int, speeds: np.ndarray, returns: bool = True) -> Mission:
    """All vehicles start at one place, and every other place is a task."""
    starts = np.full(len(speeds), depot)
    ends = starts if returns else np.full(len(speeds), NO_END)
    return Mission(places, np.delete(np.arange(len(places.ids)), depot), starts, ends, speeds)


def check_size(tasks: int) -> None:
    require(tasks <= MAX_TASKS, f"{tasks:,} tasks are over the limit of {MAX_TASKS:,}.")


def check_speeds(speeds: np.ndarray) -> None:
    low, high = SPEED_RANGE
    for vehicle, speed in enumerate(speeds):
        require(
            low <= speed <= high,
            f"the speed of vehicle {vehicle} must be above 0 ({low:g} to {high:g}), not {speed:g}.",
        )
