"""Collision-free paths for a fleet of robots on a grid. See docs/pathfinding.md."""

from typing import TYPE_CHECKING, Any

from zoo.problems.pathfinding.problem import Pathfinding

if TYPE_CHECKING:
    from zoo.problems.pathfinding.fleet.controller import Controller

__all__ = ["PROBLEM", "Controller"]

PROBLEM = Pathfinding()


def __getattr__(name: str) -> Any:
    # The controller imports Numba and SciPy, for which `zoo --help` should not wait.
    if name != "Controller":
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    from zoo.problems.pathfinding.fleet.controller import Controller

    return Controller
