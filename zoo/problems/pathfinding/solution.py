"""From a plan to an answer. Every plan is checked here, by code that no planner shares."""

import gc
from typing import NamedTuple

import numpy as np

from zoo.core.types import Json
from zoo.errors import ZooError
from zoo.problems.pathfinding.instances import Scenario

SOLVED, IMPOSSIBLE, OUT_OF_TIME, OUT_OF_STEPS = (
    "solved",
    "impossible",
    "out_of_time",
    "out_of_steps",
)


class Plan(NamedTuple):
    paths: np.ndarray
    """Each robot's cell at each step, from its start; `[A, T]`."""
    failure: str = OUT_OF_TIME
    """Why not all robots end at their goals, if they do not."""
    proved: bool = False
    """Whether a search has ruled out every cheaper plan."""


def is_solved(scenario: Scenario, plan: Plan) -> bool:
    return bool((plan.paths[:, -1] == scenario.goals).all())


def arrivals(scenario: Scenario, plan: Plan) -> np.ndarray:
    """When each robot reaches its goal for the last time."""
    is_away = plan.paths != scenario.goals[:, None]
    return (is_away * np.arange(1, is_away.shape[1] + 1)).max(axis=1)


def describe_unplanned(scenario: Scenario) -> Json:
    """The answer when time runs out before all distances are known. Walls are then ignored."""
    ways = np.abs(scenario.points(scenario.starts) - scenario.points(scenario.goals)).sum(axis=1)
    return _describe(scenario, Plan(scenario.starts[:, None]), int(ways.sum()))


def describe(scenario: Scenario, plan: Plan) -> Json:
    """An unsolved instance has no costs. Its paths are safe as far as they go."""
    return _describe(scenario, plan, int(scenario.shortest.sum()))


def _describe(scenario: Scenario, plan: Plan, bound: int) -> Json:
    solved, costs = is_solved(scenario, plan), arrivals(scenario, plan)
    paths = scenario.points(plan.paths[:, : costs.max() + 1])
    if fault := find_fault(scenario.free, scenario.points(scenario.starts), paths):
        raise ZooError(f"The plan is not safe: {fault}.")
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


def _as_lists(paths: np.ndarray) -> list[list[list[int]]]:
    """Making a million small lists sets the garbage collector off for longer than it takes."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        return [path.tolist() for path in paths]  # One call for all would delay Ctrl-C.
    finally:
        if was_on:
            gc.enable()


def find_fault(free: np.ndarray, starts: np.ndarray, paths: np.ndarray) -> str | None:
    """The first rule that paths `[A, T, 2]` of x and y break."""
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
    """One line a step, as Kei18/mapf-visualizer reads it."""
    steps = enumerate(zip(*answer["paths"], strict=True))
    return "".join(f"{t}:{''.join(f'({x},{y}),' for x, y in cells)}\n" for t, cells in steps)
