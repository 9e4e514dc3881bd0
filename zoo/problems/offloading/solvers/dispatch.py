"""Makes one method serve every input: graphs of either kind, at one uplink rate or at several."""

import dataclasses
import functools
from collections.abc import Callable

from zoo.core.problem import Budget, LazyMethod, Method
from zoo.core.types import Json
from zoo.errors import require
from zoo.problems.offloading.instances import DataflowInstance, Instance, Sweep
from zoo.problems.offloading.solution import describe, read_plan
from zoo.problems.offloading.solvers import rules


class Dispatch(LazyMethod):
    """A method that is built separately, on first use, for the papers' and the dataflow rules.

    Args:
        build: Returns the method for one instance. Its argument is True for the dataflow rules.
        searches: Whether, in a sweep, a plan found at one rate may replace that of another.
        knows_dataflow: False for a network that lacks the inputs of the dataflow rules.
    """

    def __init__(
        self, build: Callable[[bool], Method], searches: bool = False, knows_dataflow: bool = True
    ):
        self._build, self._searches = functools.cache(build), searches
        self._knows_dataflow = knows_dataflow

    def prepare(self, instance: Instance | Sweep | None) -> None:
        if instance is None:
            for is_dataflow in {False, self._knows_dataflow}:
                self._build(is_dataflow)
        else:
            self._method(instance.instances[0] if isinstance(instance, Sweep) else instance)

    def __call__(self, instance: Instance | Sweep, budget: Budget) -> Json:
        if isinstance(instance, Sweep):
            return {"plans": self._sweep(instance.instances, budget)}
        return self._method(instance)(instance, budget)

    def _method(self, instance: Instance) -> Method:
        require_rules(instance, self._knows_dataflow)
        return self._build(isinstance(instance, DataflowInstance))

    def _sweep(self, instances: list[Instance], budget: Budget) -> list[Json]:
        budget = dataclasses.replace(budget, time_limit=budget.time_limit / len(instances))
        answers = [self(instance, budget) for instance in instances]
        if self._searches:
            upwards = [(index, index - 1) for index in range(1, len(answers))]
            for index, neighbour in (*upwards, *(pair[::-1] for pair in upwards[::-1])):
                borrowed = describe(
                    instances[index], read_plan(instances[index], answers[neighbour])
                )
                if borrowed["cost"] < answers[index]["cost"] * (1 - 1e-9):
                    answers[index] = borrowed
        return [
            {
                "uplink_mbps": instance.platform.uplink_mbps,
                "all_local_latency": describe(instance, rules.all_local(instance))["latency"],
                "all_remote_latency": describe(instance, rules.all_remote(instance))["latency"],
                **answer,
            }
            for instance, answer in zip(instances, answers, strict=True)
        ]


def require_rules(instance: Instance, knows_dataflow: bool) -> None:
    require(
        knows_dataflow or not isinstance(instance, DataflowInstance),
        "This model predates the dataflow rules, or was trained without them, so its network "
        "cannot plan tasks that give seconds. Use --method=exact, which needs no network, or the "
        "shipped model, --model=offloading.",
    )
