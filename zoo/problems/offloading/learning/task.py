"""Offloading's learned methods and its export."""

import functools
from collections.abc import Mapping

from zoo.core import interruptible, rollout
from zoo.core.methods import Budget, Endpoint, Method, Methods
from zoo.core.task import LearnedMethods, Task
from zoo.core.types import Arrays, Json, Nest
from zoo.errors import require
from zoo.problems.offloading.instances import DataflowInstance, Instance, Sweep
from zoo.problems.offloading.learning import (
    data,  # noqa: F401
    decoding,
    export,
)
from zoo.problems.offloading.learning.flows import to_graphs
from zoo.problems.offloading.learning.network import OffloadingPolicy, knows_dataflow
from zoo.problems.offloading.learning.simulator import OffloadingSimulator
from zoo.problems.offloading.signature import DATAFLOW_SIGNATURE, by_export
from zoo.problems.offloading.solution import Plan, describe
from zoo.problems.offloading.solvers import search
from zoo.problems.offloading.solvers.dispatch import for_any_input, require_rules

# A pass may take this share of the time limit, going by its usual speed on one core.
_NETWORK_SHARE, _SECONDS_PER_TASK, _SECONDS_PER_TASK_AND_EDGE = 0.5, 1.4e-3, 5e-8
_DATAFLOW_SLOWDOWN = 2


class OffloadingMethods(LearnedMethods):
    def __init__(self, network: OffloadingPolicy):
        self._network = network
        self._one_pass = decoding.compile_one_pass(network)

    def policy(self) -> Method:
        return self._warmed_up(lambda instance, _: describe(instance, self._plan(instance)))

    def best(self) -> Method:
        def best(instance: Instance, budget: Budget) -> Json:
            rounds = budget.rounds()
            starts = search.rule_plans(instance)
            tasks, edges = len(instance.graph), len(instance.graph.edges)
            seconds = tasks * (_SECONDS_PER_TASK + _SECONDS_PER_TASK_AND_EDGE * edges)
            seconds *= _DATAFLOW_SLOWDOWN if isinstance(instance, DataflowInstance) else 1
            if budget.iterations is not None or seconds <= _NETWORK_SHARE * budget.time_limit:
                starts.insert(0, self._plan(instance))
            return describe(instance, search.improve(instance, starts, rounds, budget.seed))

        return self._warmed_up(best, searches=True)

    def export(self) -> Method:
        endpoint = functools.cache(functools.partial(export.make_endpoint, self._network))

        def predict(request: Arrays, signature: str = "") -> Arrays:
            return endpoint(signature == DATAFLOW_SIGNATURE).predict(request)

        return self._warmed_up(by_export(predict))

    def _warmed_up(self, method: Method, searches: bool = False) -> Method:
        def warm_up(tiny: Instance) -> None:
            if searches:
                search.compile_kernels(tiny)
            method(tiny, Budget(iterations=0))

        return for_any_input(method, warm_up, searches, knows_dataflow(self._network))

    def _plan(self, instance: Instance) -> Plan:
        def one_pass() -> Plan:
            graphs = to_graphs([instance])
            offloaded = self._one_pass(graphs).offloaded
            return Plan(graphs.order.numpy()[0].tolist(), offloaded.numpy()[0].tolist())

        plan: Plan = interruptible.call(one_pass)
        return plan


class OffloadingTask(Task):
    def methods(self, network: OffloadingPolicy) -> Methods:
        return OffloadingMethods(network).by_name()

    def endpoints(self, network: OffloadingPolicy) -> Mapping[str, Endpoint]:
        endpoints = {"serving_default": export.make_endpoint(network, False)}
        if knows_dataflow(network):
            endpoints[DATAFLOW_SIGNATURE] = export.make_endpoint(network, True)
        return endpoints

    def network_inputs(self, network: OffloadingPolicy, instance: Instance) -> Nest:
        require(not isinstance(instance, Sweep), "Only solve takes several uplink rates. Give one.")
        require_rules(instance, knows_dataflow(network))
        return rollout.first_inputs(OffloadingSimulator(), to_graphs([instance]))


TASK = OffloadingTask()
