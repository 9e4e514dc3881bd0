"""Keeps a running fleet's goal tables in step with the cells that are closed."""

import dataclasses
import itertools

import numpy as np
from scipy import ndimage

from zoo.problems.pathfinding.fleet.guidance import NO_WAY, GoalTables
from zoo.problems.pathfinding.fleet.planner import Robots
from zoo.problems.pathfinding.fleet.priorities import State
from zoo.problems.pathfinding.fleet.scoring import ROUTE_STEPS
from zoo.problems.pathfinding.instances import Grid

# After the map has changed, so many entries of outdated tables are worked out again in each step.
_ENTRIES_PER_STEP = 200_000


class Closures:
    def __init__(self, tables: GoalTables):
        self._tables, self._floor = tables, tables.guidance.grid.free
        self.free = self._floor
        """The map without the blocked cells."""
        self.areas = ndimage.label(self.free)[0].ravel()
        """The number of each cell's connected area, or 0 if the cell is not free."""
        self._avoided: set[int] = set()
        self._steps_from_change = np.full(self.free.size, np.inf)

    def set_free(self, cells: np.ndarray, is_free: bool) -> None:
        self.free = self.free.copy()
        self.free.flat[cells] = is_free & self._floor.flat[cells]
        self.areas = ndimage.label(self.free)[0].ravel()
        self._reroute()

    def avoid(self, cells: set[int]) -> None:
        """Routes round these cells from now on, where there is a way round."""
        if cells != self._avoided:
            self._avoided = cells
            self._reroute()

    def refresh_tables(self, robots: Robots, goals: np.ndarray) -> None:
        """Brings some outdated tables up to date.

        Robots that can see a change come first, and then the nearest, so that no step takes long.
        """
        tables = self._tables
        if tables.outdated.isdisjoint(goals.tolist()):
            self._steps_from_change[:] = np.inf
            return
        place = tables.rows(goals), robots.cells, robots.headings
        state, steps = State(*robots.state.T), self._steps_from_change[robots.cells]
        before = tables.values[place]
        is_urgent = (steps <= ROUTE_STEPS) | (before == NO_WAY) | (state.goal != goals + 1)
        waiting = (goal for goal in goals[np.argsort(steps)].tolist() if goal in tables.outdated)
        due = tables.outdated.intersection(goals[is_urgent].tolist())
        due.update(itertools.islice(waiting, 1 + _ENTRIES_PER_STEP // tables.values[0].size))
        for goal in due:
            tables.refresh(goal)
        # A robot must not count as stalled, or as advancing, because its table has changed.
        rise = tables.values[place] - np.maximum(before, 0)
        state.nearest[:] = np.maximum(state.nearest + rise, 0)

    def _reroute(self) -> None:
        guidance, free = self._tables.guidance, self.free.copy()
        for cell in self._avoided:
            free.flat[cell] = False
            if ndimage.label(free)[1] > self.areas.max():
                free.flat[cell] = True
        if (is_same := free == guidance.grid.free).all():
            return
        self._tables.change(dataclasses.replace(guidance, grid=Grid(free)))
        steps = ndimage.distance_transform_cdt(is_same, "taxicab").ravel()
        self._steps_from_change = np.minimum(steps, self._steps_from_change)
