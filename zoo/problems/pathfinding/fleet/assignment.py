"""Gives tasks to robots, and follows each robot through its task's errands."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from zoo.problems.pathfinding.fleet.guidance import NO_GOAL, STEP_COST, GoalTables, Guidance
from zoo.problems.pathfinding.instances import Stream

NO_TASK = -1
_LENGTH_WEIGHT = 0.5
"""Short tasks are preferred, but a step towards a task costs more, since it does no work."""
_AGE_WEIGHT = 0.02 * STEP_COST
"""What each step of waiting takes off a task's cost, so that no task is left for ever."""
_LOYALTY = 2 * STEP_COST
"""What a robot must save to give up its task, or it might change its mind at every step."""
_MOST_REASSIGNED = 300


class Assignment:
    """Tasks are numbered from 0 in the order in which they open, also when the list repeats."""

    def __init__(self, stream: Stream, guidance: Guidance):
        self._tasks, self._open_count, robots = stream.tasks, stream.open_tasks, len(stream.starts)
        self.task = np.full(robots, NO_TASK) if stream.open_tasks else np.arange(robots)
        self._done, self._stood = np.zeros((2, robots), int)
        self._tables = GoalTables(Guidance(guidance.grid, guidance.costs))
        self._unstarted: dict[int, float] = {}
        """The part of its cost that is the same for every robot, for each task not yet begun."""
        self._opened, self._step = 0, 0
        self._open(stream.open_tasks or 0, stream.starts)

    @property
    def goals(self) -> np.ndarray:
        return np.where(self.task == NO_TASK, NO_GOAL, self._tasks.cells[self._errand])

    @property
    def is_loading(self) -> np.ndarray:
        """Whether each robot is at its errand, and must stay there."""
        return self._stood > 0

    def advance(self, cells: np.ndarray) -> None:
        """Takes note of where a step has brought the robots."""
        self._step += 1
        self._stood = (self._stood + 1) * (cells == self.goals)
        for task in self.task[self.is_loading].tolist():
            self._unstarted.pop(task, None)
        is_done = self._stood > self._tasks.dwell[self._errand]
        self._done += is_done
        ends = self._done == self._tasks.length(self.task)
        self._stood[is_done], self._done[ends] = 0, 0
        if self._open_count:
            self.task = np.where(ends, NO_TASK, self.task)
            self._open(int(ends.sum()), cells)
        else:
            self.task = self.task + len(cells) * ends

    @property
    def _errand(self) -> np.ndarray:
        return self._tasks.first(self.task) + self._done

    def _open(self, count: int, cells: np.ndarray) -> None:
        new = np.arange(self._opened, self._opened + count)
        for task, first, errand_count in np.c_[
            new, self._tasks.first(new), self._tasks.length(new)
        ]:
            errands = slice(first, first + errand_count)
            stops, length = self._tasks.cells[errands], STEP_COST * self._tasks.dwell[errands].sum()
            for leg in range(1, len(stops)):
                (row,) = self._tables.rows(stops[leg : leg + 1])
                length += self._tables.values[row, stops[leg - 1], 0]
            self._unstarted[int(task)] = _LENGTH_WEIGHT * length + _AGE_WEIGHT * self._step
        self._opened += count
        if count:
            self._match(cells)

    def _match(self, cells: np.ndarray) -> None:
        """Finds the cheapest pairs of a robot and a task that has not been begun."""
        tasks = np.array(list(self._unstarted))
        robots = np.flatnonzero((self._done == 0) & ~self.is_loading)
        if len(robots) > _MOST_REASSIGNED:  # The time grows with the cube of their number.
            robots = robots[self.task[robots] == NO_TASK]
            tasks = np.setdiff1d(tasks, self.task)
        rows = self._tables.rows(self._tasks.cells[self._tasks.first(tasks)])
        costs = self._tables.values[rows, cells[robots, None], 0].astype(np.float32)
        costs += np.array([self._unstarted[task] for task in tasks.tolist()], np.float32)
        costs[self.task[robots, None] == tasks] -= _LOYALTY
        matched, picked = linear_sum_assignment(costs)
        self.task[robots] = NO_TASK
        self.task[robots[matched]] = tasks[picked]
