"""Turns a plan into an answer. Every plan is checked here, by code that no planner shares."""

import gc
from typing import NamedTuple

import numpy as np

from zoo.core.types import Json
from zoo.errors import ZooError
from zoo.problems.pathfinding.instances import Scenario, Stream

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
    paths = _checked_points(scenario, plan.paths[:, : costs.max() + 1])
    return {
        "solved": solved,
        "status": SOLVED if solved else plan.failure,
        "sum_of_costs": int(costs.sum()) if solved else None,
        "makespan": int(costs.max()) if solved else None,
        "lower_bound": bound,
        "optimal": solved and (plan.proved or int(costs.sum()) == bound),
        "robots_at_goal": int((plan.paths[:, -1] == scenario.goals).sum()),
        "paths": _as_lists(paths),
    }


def describe_run(stream: Stream, paths: np.ndarray) -> Json:
    """Builds the answer for a stream. The goals reached are counted again, from the paths alone."""
    points = _checked_points(stream, paths)
    reached, waited, longest = np.zeros((3, len(paths)), int)
    for cells in paths.T[1:]:
        is_there = cells == stream.goals(reached)
        longest = np.maximum(longest, waited + 1)
        reached, waited = reached + is_there, np.where(is_there, 0, waited + 1)
    return {
        "throughput": int(reached.sum()) / stream.steps,
        "goals_reached": int(reached.sum()),
        "steps": stream.steps,
        "longest_wait": int(longest.max()),
        "goals_by_robot": reached.tolist(),
        "paths": _as_lists(points),
    }


def _checked_points(instance: Scenario | Stream, paths: np.ndarray) -> np.ndarray:
    points = instance.points(paths)
    if fault := find_fault(instance.free, instance.points(instance.starts), points):
        raise ZooError(f"The plan is not safe: {fault}.")
    return points


def _as_lists(paths: np.ndarray) -> list[list[list[int]]]:
    """Converts paths to lists with garbage collection paused, since it would dominate the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        return [path.tolist() for path in paths]  # One call for all would delay Ctrl-C.
    finally:
        if was_on:
            gc.enable()


def find_fault(free: np.ndarray, starts: np.ndarray, paths: np.ndarray) -> str | None:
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
    return None


def as_visualizer_text(answer: Json) -> str:
    """Formats an answer for Kei18/mapf-visualizer, with one line per step."""
    steps = enumerate(zip(*answer["paths"], strict=True))
    return "".join(f"{t}:{''.join(f'({x},{y}),' for x, y in cells)}\n" for t, cells in steps)
