"""Turns a plan into an answer. Every plan is checked here, by code that no planner shares."""

import gc
from typing import NamedTuple

import numpy as np

from zoo.core.types import Json
from zoo.errors import ZooError
from zoo.problems.pathfinding.instances import MOVES, Fleet, Scenario, Stream

SOLVED, IMPOSSIBLE = "solved", "impossible"
OUT_OF_TIME, OUT_OF_STEPS = "out_of_time", "out_of_steps"
WRITING_SECONDS_PER_POSITION = 6e-7
"""The time that checking a plan and writing its answer take, which a search must leave free."""


class Plan(NamedTuple):
    paths: np.ndarray
    """Each robot's cell at each step, from its start; `[A, T]`."""
    failure: str = OUT_OF_TIME
    """The status to report if some robot does not end at its goal."""
    proved: bool = False
    """Whether a search has ruled out every cheaper plan."""
    headings: np.ndarray | None = None
    """If robots turn, the way that each faces at each step; like `paths`."""


def is_solved(scenario: Scenario, plan: Plan) -> bool:
    return bool((plan.paths[:, -1] == scenario.goals).all())


def arrivals(scenario: Scenario, plan: Plan) -> np.ndarray:
    """Returns the step at which each robot reaches its goal for the last time."""
    is_away = plan.paths != scenario.goals[:, None]
    return (is_away * np.arange(1, is_away.shape[1] + 1)).max(axis=1)


def describe_unplanned(scenario: Scenario) -> Json:
    """Builds the answer for a timeout before distances are known. Its bound ignores walls."""
    ways = np.abs(scenario.points(scenario.starts) - scenario.points(scenario.goals)).sum(axis=1)
    return describe(scenario, Plan(scenario.starts[:, None]), int(ways.sum()))


def describe(scenario: Scenario, plan: Plan, bound: int | None = None) -> Json:
    """Builds the answer for a plan. An unsolved one has no costs, but is still collision-free."""
    bound = int(scenario.shortest.sum()) if bound is None else bound
    solved, costs = is_solved(scenario, plan), arrivals(scenario, plan)
    return {
        "solved": solved,
        "status": SOLVED if solved else plan.failure,
        "sum_of_costs": int(costs.sum()) if solved else None,
        "makespan": int(costs.max()) if solved else None,
        "lower_bound": bound,
        "optimal": solved and (plan.proved or int(costs.sum()) == bound),
        "robots_at_goal": int((plan.paths[:, -1] == scenario.goals).sum()),
        **_checked_paths(scenario, plan, costs.max() + 1),
    }


def describe_run(stream: Stream, plan: Plan, assigned: np.ndarray) -> Json:
    """Builds the answer for a stream. `assigned` is each robot's task during each step, or -1."""
    events, opened, longest = _replay_tasks(stream, plan.paths, assigned)
    steps, robots, tasks, done = events.T
    is_last, closed = done == stream.tasks.length(tasks), np.full(len(opened), stream.steps)
    finished, closed[tasks[is_last]] = int(is_last.sum()), steps[is_last]
    changes = np.diff(assigned, prepend=-2) != 0
    firsts, lengths = (f(np.arange(len(opened))) for f in (stream.tasks.first, stream.tasks.length))
    points = stream.points(stream.tasks.cells)
    return {
        "throughput": finished / stream.steps,
        "tasks_finished": finished,
        "goals_reached": len(events),
        "steps": stream.steps,
        "longest_wait": longest,
        "longest_open": int((closed - opened)[opened >= 0].max()),
        "goals_by_robot": np.bincount(robots, minlength=len(assigned)).tolist(),
        **_checked_paths(stream, plan, stream.steps + 1),
        "tasks": [
            {"task": task, "opened": step, "errands": points[first : first + length].tolist()}
            for task, (step, first, length) in enumerate(
                np.column_stack([opened, firsts, lengths]).tolist()
            )
            if step >= 0
        ],
        "schedule": [
            np.column_stack([np.flatnonzero(changed), own[changed]]).tolist()
            for own, changed in zip(assigned, changes, strict=True)
        ],
        "events": events.tolist(),
    }


def _replay_tasks(
    stream: Stream, paths: np.ndarray, assigned: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """Works out from the paths which errands were done, and checks the assignment on the way.

    Returns:
        The step, robot, task and number of each errand that was done; the step at which each task
        was opened, or -1; and the most steps that a robot spent on one errand.
    """
    tasks, robots = stream.tasks, np.arange(len(paths))
    finished, done, stood, waited = np.zeros((4, len(paths)), int)
    opened = np.full(max(assigned.max() + 1, stream.open_tasks or 0), -1)
    is_closed, before, events, longest = np.zeros(len(opened) + 1, bool), robots, [], 0
    for step, (task, cells) in enumerate(zip(assigned.T, paths.T[1:], strict=True)):
        own = task[task >= 0]
        if stream.open_tasks:
            is_open = (own < finished.sum() + stream.open_tasks).all() and not is_closed[own].any()
            seen = np.arange(min(finished.sum() + stream.open_tasks, len(opened)))
        else:
            is_open, seen = (task == finished * len(robots) + robots).all(), own
        if not is_open or len(set(own)) < len(own) or (task != before)[done > 0].any():
            raise ZooError(f"The tasks of step {step} are not assigned by the rules.")
        opened[seen[opened[seen] < 0]] = step
        errand = tasks.first(task) + done
        is_there = (task >= 0) & (cells == tasks.cells[errand])
        stood = is_there * (1 + stood * (task == before))
        waited = (waited + 1) * (task >= 0)
        longest, is_done = max(longest, int(waited.max())), stood > tasks.dwell[errand]
        done, stood[is_done], waited[is_done] = done + is_done, 0, 0
        events.append(np.column_stack([0 * robots + step + 1, robots, task, done])[is_done])
        ends = is_done & (done == tasks.length(task))
        finished, before, done[ends], is_closed[task[ends]] = finished + ends, task, 0, True
    return np.concatenate(events), opened, longest


def _checked_paths(fleet: Fleet, plan: Plan, length: int) -> Json:
    points, answer = fleet.points(plan.paths[:, :length]), {}
    fault = find_fault(fleet.free, fleet.points(fleet.starts), points, fleet.keep_gap)
    if fleet.headings is not None:
        headings = np.asarray(plan.headings)[:, :length]
        fault = fault or find_illegal_turn(fleet.headings, points, headings)
        answer["headings"] = headings.tolist()
    if fault:
        raise ZooError(f"The plan is not safe: {fault}.")
    if fleet.ignored:
        answer["ignored"] = list(fleet.ignored)
    return {"paths": _as_lists(points), **answer}


def _as_lists(paths: np.ndarray) -> list[list[list[int]]]:
    """Converts paths to lists with garbage collection paused, since it would dominate the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        return [path.tolist() for path in paths]  # One call for all would delay Ctrl-C.
    finally:
        if was_on:
            gc.enable()


def find_fault(
    free: np.ndarray, starts: np.ndarray, paths: np.ndarray, keep_gap: bool = False
) -> str | None:
    """Describes the first rule broken by `paths`, `[A, T, 2]` of x and y, or returns None."""
    x, y = paths[..., 0], paths[..., 1]
    if (paths[:, 0] != starts).any():
        return "a robot does not begin at its start"
    if paths.min() < 0 or x.max() >= free.shape[1] or y.max() >= len(free) or not free[y, x].all():
        return "a robot leaves the free cells"
    if (np.abs(np.diff(x)) + np.abs(np.diff(y)) > 1).any():
        return "a robot jumps"
    cells = y.astype(np.int64) * free.shape[1] + x
    # Two robots that swap cells share an edge.
    before, after = cells[:, :-1], cells[:, 1:]
    edges = np.minimum(before, after) * free.size + np.maximum(before, after)
    for name, used in (("share a cell", cells), ("swap cells", edges)):
        if (np.diff(np.sort(used, axis=0), axis=0) == 0).any():
            return f"two robots {name}"
    # A robot that waits has only one cell, so a number that is no cell stands in for the other.
    left = np.where(before == after, -1 - before, before)
    if keep_gap and (np.diff(np.sort(np.r_[left, after], axis=0), axis=0) == 0).any():
        return "a robot enters a cell while another leaves it"
    return None


def find_illegal_turn(first: np.ndarray, paths: np.ndarray, headings: np.ndarray) -> str | None:
    """Describes the first rule of turning that `headings`, `[A, T]`, breaks, or returns None."""
    if (headings[:, 0] != first).any() or not np.isin(headings, range(4)).all():
        return "a robot does not begin with its heading, or has none"
    steps, turns = np.diff(paths, axis=1), np.diff(headings) % 4
    is_ahead = (steps == MOVES[headings[:, :-1] + 1, ::-1]).all(axis=-1) & (turns == 0)
    if (steps.any(axis=-1) & ~is_ahead).any():
        return "a robot does not drive straight ahead"
    return "a robot turns more than a quarter" if (turns == 2).any() else None
