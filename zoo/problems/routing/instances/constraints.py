"""Service times, time windows, capacities, shifts and skills."""

import dataclasses
from typing import Any, Self

import numpy as np

TASK_DEFAULTS = {"service": 0.0, "demand": 0.0, "opens": 0.0, "closes": np.inf}
VEHICLE_DEFAULTS = {"capacity": np.inf, "available": 0.0, "max_time": np.inf}
DEFAULTS = TASK_DEFAULTS | VEHICLE_DEFAULTS | {"can_serve": True}
"""The values that limit nothing."""
SLACK = 1 + 1e-11
"""Solvers multiply each limit by this, so that rounding cannot make 0.1 + 0.2 exceed 0.3."""


@dataclasses.dataclass(frozen=True)
class Constraints:
    """A mission's constraints. The first four arrays are by task, and the next three by vehicle."""

    service: np.ndarray
    demand: np.ndarray
    opens: np.ndarray
    closes: np.ndarray
    """Service must begin from `opens` to `closes`. A vehicle that is early waits."""
    capacity: np.ndarray
    available: np.ndarray
    max_time: np.ndarray
    """The most time from `available` to the end of the route."""
    can_serve: np.ndarray
    """Whether each vehicle has all the skills that each task needs; `[vehicles, tasks]`."""

    @classmethod
    def of(cls, tasks: int, vehicles: int, can_serve: Any = True, **given: Any) -> Self:
        """Builds constraints from scalars or arrays. None, NaN or no value sets no limit."""
        arrays = {}
        for size, defaults in ((tasks, TASK_DEFAULTS), (vehicles, VEHICLE_DEFAULTS)):
            for name, default in defaults.items():
                values = np.broadcast_to(np.array(given.pop(name, None), float), size)
                arrays[name] = np.where(np.isnan(values), default, values)
        return cls(**arrays, **given, can_serve=np.full((vehicles, tasks), can_serve, bool))

    @property
    def deadline(self) -> np.ndarray:
        """The time by which each vehicle must finish."""
        return self.available + self.max_time

    @property
    def stated(self) -> set[str]:
        """The names of the arrays that differ from their defaults."""
        return {name for name, x in DEFAULTS.items() if (getattr(self, name) != x).any()}

    def for_tasks(self, chosen: np.ndarray) -> Self:
        own = {name: getattr(self, name)[chosen] for name in TASK_DEFAULTS}
        return dataclasses.replace(self, **own, can_serve=self.can_serve[:, chosen])
