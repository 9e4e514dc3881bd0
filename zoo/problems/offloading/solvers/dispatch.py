"""Makes one method serve every input: graphs of either kind, at one uplink rate or at several."""

import dataclasses
import functools
from collections.abc import Callable
from itertools import pairwise

from zoo.core.dispatch import ByKind
from zoo.core.methods import Budget, Method
from zoo.core.types import Json
from zoo.errors import require
from zoo.problems.offloading.generator import generate_app, generate_graph
from zoo.problems.offloading.instances import DataflowInstance, Instance, Platform, Sweep
from zoo.problems.offloading.solution import describe, read_plan
from zoo.problems.offloading.solvers import rules


def for_any_input(
    method: Method,
    warm_up: Callable[[Instance], object] | None = None,
    searches: bool = False,
    knows_dataflow: bool = True,
) -> Method:
    """Extends a method for one instance to sweeps, and compiles it apart for each set of rules.

    Args:
        method: Answers one instance.
        warm_up: Compiles the method. It is given a tiny instance under the rules in question.
        searches: Whether, in a sweep, a plan found at one rate may replace that of another.
        knows_dataflow: False for a network that lacks the inputs of the dataflow rules.
    """

    def answer(instance: Instance | Sweep, budget: Budget) -> Json:
        if isinstance(instance, Sweep):
            return {"plans": _sweep(method, instance.instances, budget, searches)}
        return method(instance, budget)

    def build(dataflow: bool) -> Method:
        if warm_up:
            app, graph = generate_app(2), generate_graph(2)
            warm_up(DataflowInstance(app, Platform()) if dataflow else Instance(graph, Platform()))
        return answer

    def is_dataflow(given: Instance | Sweep) -> bool:
        instance = given.instances[0] if isinstance(given, Sweep) else given
        require_rules(instance, knows_dataflow)
        return isinstance(instance, DataflowInstance)

    kinds = (False, True) if knows_dataflow else (False,)
    return ByKind({kind: functools.partial(build, kind) for kind in kinds}, is_dataflow)


def _sweep(method: Method, instances: list[Instance], budget: Budget, searches: bool) -> list[Json]:
    budget = dataclasses.replace(budget, time_limit=budget.time_limit / len(instances))
    answers = [method(instance, budget) for instance in instances]
    if searches:
        indices = range(len(answers))
        for lender, index in (*pairwise(indices), *pairwise(reversed(indices))):
            borrowed = describe(instances[index], read_plan(instances[index], answers[lender]))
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
