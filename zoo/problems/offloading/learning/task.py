"""Offloading's learned methods and its export."""

from collections.abc import Mapping

import tensorflow as tf

from zoo.core import interruptible, rollout
from zoo.core.problem import Budget, Endpoint, Method, Methods
from zoo.core.task import LearnedMethods, Task
from zoo.core.types import Json, Nest
from zoo.problems.offloading.generator import generate_graph
from zoo.problems.offloading.instances import Instance, Platform
from zoo.problems.offloading.learning import (
    data,  # noqa: F401
    decoding,
    export,
)
from zoo.problems.offloading.learning.network import OffloadingPolicy
from zoo.problems.offloading.learning.requests import by_export, make_request
from zoo.problems.offloading.learning.simulator import OffloadingSimulator
from zoo.problems.offloading.learning.tensors import arrange
from zoo.problems.offloading.solution import Plan, describe
from zoo.problems.offloading.solvers import rules, search

# A pass may take this share of the time limit, going by its usual speed on one core.
_NETWORK_SHARE, _SECONDS_PER_TASK, _SECONDS_PER_TASK_AND_EDGE = 0.5, 1.4e-3, 5e-8


class OffloadingMethods(LearnedMethods):
    def __init__(self, network: OffloadingPolicy):
        self._network = network
        self._one_pass = decoding.compile_one_pass(network)

    def policy(self) -> Method:
        return _compiled(lambda instance, _: describe(instance, self._plan(instance)))

    def best(self) -> Method:
        def best(instance: Instance, budget: Budget) -> Json:
            rounds = budget.rounds()
            starts = [rules.eft(instance)]
            tasks, edges = len(instance.graph), len(instance.graph.edges)
            seconds = tasks * (_SECONDS_PER_TASK + _SECONDS_PER_TASK_AND_EDGE * edges)
            if budget.iterations is not None or seconds <= _NETWORK_SHARE * budget.time_limit:
                starts.insert(0, self._plan(instance))
            return describe(instance, search.improve(instance, starts, rounds, budget.seed))

        search.compile_kernels()
        return _compiled(best)

    def export(self) -> Method:
        return _compiled(by_export(export.make_endpoint(self._network).predict))

    def _plan(self, instance: Instance) -> Plan:
        offloaded = interruptible.call(self._one_pass, make_request([instance]))["offloaded"]
        return Plan(instance.rank_order, offloaded.numpy()[0].tolist())


def _compiled(method: Method) -> Method:
    method(Instance(generate_graph(2), Platform()), Budget(iterations=0))
    return method


class OffloadingTask(Task):
    def methods(self, network: OffloadingPolicy) -> Methods:
        return OffloadingMethods(network).by_name()

    def endpoints(self, network: OffloadingPolicy) -> Mapping[str, Endpoint]:
        return {"serving_default": export.make_endpoint(network)}

    def network_inputs(self, network: OffloadingPolicy, instance: Instance) -> Nest:
        request = {name: tf.constant(rows) for name, rows in make_request([instance]).items()}
        return rollout.first_inputs(OffloadingSimulator(), arrange(request))


TASK = OffloadingTask()
