"""The JSON form of a mission. Its places are either points or rows of a distance matrix."""

from typing import Annotated, Any, Generic, TypeVar

import numpy as np
from pydantic import AliasChoices, BeforeValidator, Field, field_validator

from zoo.errors import require
from zoo.files import plain
from zoo.files.schema import HERE, Id, Items, ObjectOr, Schema, listed, number, pair
from zoo.problems.routing.distances import EUCLIDEAN, GREAT_CIRCLE
from zoo.problems.routing.instances.missions import MAX_VALUE, MAX_VEHICLES, SPEED_RANGE, check_size
from zoo.problems.routing.instances.options import split_skills
from zoo.problems.routing.readers.unsupported import refusal

_VEHICLE = '{"start": [0, 0]}'
_POINTS = "[[0, 1], [2.5, 3]]"


def _row(value: Any) -> int:
    if (row := plain.to_float(value)) is None or not row.is_integer():
        raise plain.mismatch(value, HERE, "the number of a row of the matrix, counted from 0")
    return int(row)


def _check_fleet(count: int) -> None:
    require(1 <= count <= MAX_VEHICLES, f"vehicles must list 1 to {MAX_VEHICLES} vehicles.")


def _skills(value: Any) -> Any:
    if isinstance(value, str):
        return split_skills(value)
    if not plain.is_list(value):
        raise plain.mismatch(value, HERE, 'a list such as ["thermal"]')
    return list(value)


def _one_window(value: Any) -> Any:
    is_nested = plain.is_list(value) and any(map(plain.is_list, value))
    require(
        not is_nested, f"{HERE} must be two times. Several windows for one task are not supported."
    )
    return value


def _refusals(*keys: str) -> dict[str, str]:
    return {key: f"{HERE} has {refusal(key)}" for key in keys}


Amount = Annotated[float, number(0, MAX_VALUE)]
Limit = Annotated[float, number(0, np.inf)]
Window = Annotated[
    tuple[Amount | None, Limit | None],
    pair("two times, such as [60, 120]"),
    BeforeValidator(_one_window),
]
Skills = Annotated[list[Id], BeforeValidator(_skills)]
Coordinate = Annotated[float, number(-MAX_VALUE, MAX_VALUE)]
Point = Annotated[tuple[Coordinate, Coordinate], pair("a point such as [2.5, 3]")]
Row = Annotated[int, BeforeValidator(_row)]
Place = TypeVar("Place")


class Task(Schema, Generic[Place]):
    """A task that states more than its place."""

    example = '{"id": "roof", "location": [3, 4], "service": 10}'
    named_by = "task", "id"
    refused = _refusals("pickup", "delivery", "pickups", "deliveries", "windows", "time_windows")

    location: Place
    id: Id | None = None
    service: Amount | None = Field(None, validation_alias=AliasChoices("service", "service_time"))
    demand: Amount = 0.0
    window: Window = Field((None, None), validation_alias=AliasChoices("window", "time_window"))
    skills: Skills = Field([])


class Vehicle(Schema, Generic[Place]):
    """A vehicle. Without an `end`, its route stops at its last task."""

    example = _VEHICLE
    refused = _refusals("break", "breaks")

    start: Place
    speed: Annotated[float, number(*SPEED_RANGE)] | None = None
    end: Place | None = None
    capacity: Limit | None = None
    available: Amount = 0.0
    max_time: Limit | None = None
    skills: Skills = Field([])


class _Mission(Schema, Generic[Place]):
    example = f'{{"tasks": {_POINTS}, "vehicles": [{_VEHICLE}]}}'
    refused = _refusals("pickups", "deliveries", "pickups_deliveries", "shipments", "breaks")

    tasks: Annotated[Items[ObjectOr[Task[Place], Place]], listed(_POINTS, check_size)]
    vehicles: Annotated[Items[Vehicle[Place]], listed(f"[{_VEHICLE}]", _check_fleet)]

    def task_objects(self) -> list[Task[Place]]:
        """Returns the tasks, with each bare place as a task that states nothing else."""
        bare = Task[Place].model_construct
        return [each if isinstance(each, Task) else bare(location=each) for each in self.tasks]

    def places(self) -> dict[str, Place]:
        """Returns the tasks, the starts and then the ends, keyed by their names in messages."""
        named = {
            f"tasks[{n}]": x.location if isinstance(x, Task) else x
            for n, x in enumerate(self.tasks)
        }
        named |= {f"vehicles[{n}]: start": each.start for n, each in enumerate(self.vehicles)}
        return named | {
            f"vehicles[{n}]: end": each.start if each.end is None else each.end
            for n, each in enumerate(self.vehicles)
        }


class PointMission(_Mission[Point]):
    """A mission whose places are points, as [x, y] or as [longitude, latitude]."""

    matrix: None = None
    metric: str | None = None

    @field_validator("metric", mode="before")
    @classmethod
    def _known_metric(cls, value: Any) -> str:
        if (metric := str(value).strip().lower()) not in (EUCLIDEAN, GREAT_CIRCLE):
            raise plain.mismatch(metric, HERE, f"{EUCLIDEAN} or {GREAT_CIRCLE}")
        return metric


class MatrixMission(_Mission[Row]):
    """A mission whose places are rows of a distance matrix, which makes `metric` irrelevant."""

    matrix: np.ndarray
    metric: Any = None

    @field_validator("matrix", mode="before")
    @classmethod
    def _square(cls, content: Any) -> np.ndarray:
        example = "[[0, 5], [4, 0]]"
        matrix = plain.rows(content, HERE, example)
        require(matrix.shape == (len(matrix),) * 2, f"matrix must be a square, as in {example}.")
        if isinstance(content, list):  # Routers write null where there is no road.
            for row in np.flatnonzero(np.isnan(matrix).any(axis=1)):
                matrix[row, [value is None for value in content[row]]] = np.inf
        return matrix


class PointList(Schema):
    """Points that are passed from Python as a bare list, with the depot first."""

    example = _POINTS

    points: Annotated[Items[Point], listed(_POINTS)]
