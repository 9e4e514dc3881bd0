"""The JSON form of a mission. Its places are either points or rows of a distance matrix."""

from typing import Annotated, Any, Generic, TypeVar

import numpy as np
from pydantic import BeforeValidator, field_validator

from zoo.errors import require
from zoo.files import plain
from zoo.files.schema import HERE, Items, Schema, listed, number, pair
from zoo.problems.routing.distances import EUCLIDEAN, GREAT_CIRCLE
from zoo.problems.routing.instances import MAX_VALUE, MAX_VEHICLES, SPEED_RANGE, check_size

_VEHICLE = '{"start": [0, 0]}'
_POINTS = "[[0, 1], [2.5, 3]]"


def _row(value: Any) -> int:
    if (row := plain.to_float(value)) is None or not row.is_integer():
        raise plain.mismatch(value, HERE, "the number of a row of the matrix, counted from 0")
    return int(row)


def _check_fleet(count: int) -> None:
    require(1 <= count <= MAX_VEHICLES, f"vehicles must list 1 to {MAX_VEHICLES} vehicles.")


Coordinate = Annotated[float, number(-MAX_VALUE, MAX_VALUE)]
Point = Annotated[tuple[Coordinate, Coordinate], pair("a point such as [2.5, 3]")]
Row = Annotated[int, BeforeValidator(_row)]
Place = TypeVar("Place")


class Vehicle(Schema, Generic[Place]):
    """A vehicle. Without an `end`, its route stops at its last task."""

    example = _VEHICLE

    start: Place
    speed: Annotated[float, number(*SPEED_RANGE)] = 1.0
    end: Place | None = None


class _Mission(Schema, Generic[Place]):
    example = f'{{"tasks": {_POINTS}, "vehicles": [{_VEHICLE}]}}'

    tasks: Annotated[Items[Place], listed(_POINTS, check_size)]
    vehicles: Annotated[Items[Vehicle[Place]], listed(f"[{_VEHICLE}]", _check_fleet)]

    def places(self) -> dict[str, Place]:
        """Returns the tasks, the starts and then the ends, keyed by their names in messages."""
        named = {f"tasks[{n}]": task for n, task in enumerate(self.tasks)}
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
        return matrix


class PointList(Schema):
    """Points that are passed from Python as a bare list, with the depot first."""

    example = _POINTS

    points: Annotated[Items[Point], listed(_POINTS)]
