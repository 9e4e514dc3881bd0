"""The classical planners, wrapped as methods. None of them needs a network."""

from collections.abc import Callable, Iterable

from zoo.core.methods import Budget, Method
from zoo.core.types import Json
from zoo.problems.pathfinding.instances import Scenario
from zoo.problems.pathfinding.solution import Plan, describe, describe_unplanned
from zoo.problems.pathfinding.solvers import lacam, replanning, search


def _first_plan(planner: Callable[[Scenario, Iterable[object], int], Plan]) -> Method:
    def method(scenario: Scenario, budget: Budget) -> Json:
        clock = search.Clock(budget)
        if not clock.allows_distances(scenario):
            return describe_unplanned(scenario)
        return describe(scenario, planner(scenario, clock.for_first_plan(), budget.seed))

    return method


METHODS: dict[str, Method] = {
    "pibt": lambda scenario, budget: describe(scenario, lacam.run_pibt(scenario, budget.seed)),
    "lacam": _first_plan(lacam.run_lacam),
    "prioritized": _first_plan(replanning.run_prioritized),
    "lns": search.solve,
}
