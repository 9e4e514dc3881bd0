"""Reads the (x, y) that a running fleet reports, where any one of them may be unusable."""

import contextlib
import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from zoo.errors import UserError
from zoo.files import plain
from zoo.problems.pathfinding.instances import Grid


class PointReader:
    """Turns points into the numbers of a map's cells. `name` is what an error calls the points."""

    def __init__(self, grid: Grid):
        self._grid = grid

    def at_a_glance(self, points: list[Any]) -> np.ndarray:
        """Numbers many free cells at once. -1 marks a point that needs a closer look."""
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            x, y = np.array([(-1, -1) if point is None else point for point in points], float).T
            rows, columns = self._grid.free.shape
            fits = (x == x.round().clip(0, columns - 1)) & (y == y.round().clip(0, rows - 1))
            cells = np.where(fits, y, 0).astype(int) * columns + np.where(fits, x, 0).astype(int)
            if cells.shape == (len(points),):
                return np.where(fits & self._grid.free.flat[cells], cells, -1)
        return np.full(len(points), -1)

    def cell(self, point: Any, name: str) -> int:
        height, width = self._grid.free.shape
        x, y = map(plain.to_float, point) if plain.is_list(point) and len(point) == 2 else (None, 0)
        if x is None or y is None or x % 1 or y % 1:
            raise UserError(f"{name} is not two whole numbers, x and y")
        if not (0 <= x < width and 0 <= y < height):
            raise UserError(f"{name} ({x:g}, {y:g}) is outside the map")
        return int(y) * width + int(x)

    def free_cell(self, point: Any, name: str) -> int:
        if not self._grid.free.flat[cell := self.cell(point, name)]:
            x, y = self._grid.points(np.array(cell))
            raise UserError(f"{name} ({x}, {y}) is a wall")
        return cell

    def inside(self, points: Any, name: str) -> np.ndarray:
        return np.array([self.cell(*named) for named in _named(points, name)], int)

    def free(self, points: Any, name: str) -> np.ndarray:
        return np.array([self.free_cell(*named) for named in _named(points, name)], int)

    def cells_under(self, point: Any) -> tuple[int, ...]:
        """Returns the cells that a robot between cells covers, or none if the point is unusable."""
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            corners = itertools.product(*((math.floor(x), math.ceil(x)) for x in point))
            return tuple({self.free_cell(corner, "") for corner in corners})
        return ()


def _named(points: Any, name: str) -> list[tuple[Any, str]]:
    is_listed = isinstance(points, Iterable) and not isinstance(points, str)
    if not is_listed or not all(map(plain.is_list, points := list(points))):
        raise plain.mismatch(points, name, "a list of (x, y)")
    return [(point, f"{name}[{index}]") for index, point in enumerate(points)]
