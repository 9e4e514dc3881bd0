"""The ways to answer an instance with the network."""

from zoo.core.policy import Policy
from zoo.core.problem import Budget, LearnedMethods, Method
from zoo.core.types import Json
from zoo.problems.offloading import baselines, decoding, search, serving
from zoo.problems.offloading.generator import generate_graph
from zoo.problems.offloading.instances import Instance, Platform
from zoo.problems.offloading.requests import by_export, make_request
from zoo.problems.offloading.schedule import Plan, describe

# On a larger graph, one pass of the network would leave the search too little of the time limit.
_TASKS_PER_SECOND = 700


class OffloadingMethods(LearnedMethods):
    def __init__(self, network: Policy):
        self._network = network
        self._one_pass = decoding.compile_one_pass(network)

    def policy(self) -> Method:
        return _compiled(lambda instance, _: describe(instance, self._plan(instance)))

    def best(self) -> Method:
        def best(instance: Instance, budget: Budget) -> Json:
            rounds = budget.rounds()
            starts = [baselines.eft(instance)]
            affordable = _TASKS_PER_SECOND * max(budget.time_limit, 1.0)
            if budget.iterations is not None or len(instance.graph) <= affordable:
                starts.insert(0, self._plan(instance))
            return describe(instance, search.improve(instance, starts, rounds, budget.seed))

        search.compile_kernels()
        return _compiled(best)

    def export(self) -> Method:
        return _compiled(by_export(serving.make_endpoint(self._network).predict))

    def _plan(self, instance: Instance) -> Plan:
        offloaded = self._one_pass(make_request([instance]))["offloaded"]
        return Plan(instance.rank_order, offloaded.numpy()[0].tolist())


def _compiled(method: Method) -> Method:
    method(Instance(generate_graph(2), Platform()), Budget(iterations=0))
    return method
