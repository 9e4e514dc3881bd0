"""Offloading's learned methods and its export."""

from collections.abc import Mapping

from zoo.core import interruptible, rollout
from zoo.core.methods import Budget, Endpoint, Method, Methods
from zoo.core.task import LearnedMethods, Task
from zoo.core.types import Json, Nest
from zoo.errors import require
from zoo.problems.offloading.generator import generate_app
from zoo.problems.offloading.instances import Instance, Sweep
from zoo.problems.offloading.learning import (
    data,  # noqa: F401
    export,
)
from zoo.problems.offloading.learning.network import OffloadingPolicy
from zoo.problems.offloading.learning.one_pass import compile_one_pass, simulator_for
from zoo.problems.offloading.learning.tensors import to_graphs
from zoo.problems.offloading.options import Platform
from zoo.problems.offloading.signature import GENERAL, by_export
from zoo.problems.offloading.solution import Plan, describe
from zoo.problems.offloading.solvers import search
from zoo.problems.offloading.solvers.dispatch import for_any_input

# A pass may take this share of the time limit, going by its usual speed on one core.
_NETWORK_SHARE, _SECONDS_PER_TASK, _SECONDS_PER_TASK_AND_EDGE = 0.5, 1.4e-3, 1e-7


class OffloadingMethods(LearnedMethods):
    def __init__(self, policy: OffloadingPolicy):
        self._policy, self._one_pass = policy, compile_one_pass(policy)
        self._tiny = Instance(generate_app(2), Platform())

    def policy(self) -> Method:
        return self._warmed_up(lambda instance, _: describe(instance, self._plan(instance)))

    def best(self) -> Method:
        def best(instance: Instance, budget: Budget) -> Json:
            rounds = budget.rounds()
            starts = search.rule_plans(instance)
            tasks, edges = len(instance.graph), len(instance.graph.edges)
            seconds = tasks * (_SECONDS_PER_TASK + _SECONDS_PER_TASK_AND_EDGE * edges)
            if budget.iterations is not None or seconds <= _NETWORK_SHARE * budget.time_limit:
                starts.insert(0, self._plan(instance))
            return describe(instance, search.improve(instance, starts, rounds, budget.seed))

        return self._warmed_up(best, searches=True)

    def export(self) -> Method:
        general = export.make_endpoints(self._policy)[GENERAL]
        return self._warmed_up(
            by_export(lambda request, _: general.predict(request), GENERAL), searches=True
        )

    def _warmed_up(self, method: Method, searches: bool = False) -> Method:
        method(self._tiny, Budget(iterations=1))
        return for_any_input(method, searches)

    def _plan(self, instance: Instance) -> Plan:
        def one_pass() -> Plan:
            order, offloaded, _ = self._one_pass(to_graphs([instance]))
            return Plan(order.numpy()[0].tolist(), offloaded.numpy()[0].tolist())

        plan: Plan = interruptible.call(one_pass)
        return plan


class OffloadingTask(Task):
    def methods(self, network: OffloadingPolicy) -> Methods:
        return OffloadingMethods(network).by_name()

    def endpoints(self, network: OffloadingPolicy) -> Mapping[str, Endpoint]:
        return export.make_endpoints(network)

    def network_inputs(self, network: OffloadingPolicy, instance: Instance) -> Nest:
        require(not isinstance(instance, Sweep), "Only solve takes several uplink rates. Give one.")
        return rollout.first_inputs(simulator_for(network), to_graphs([instance]))


TASK = OffloadingTask()
