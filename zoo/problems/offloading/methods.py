"""The ways to answer an instance with the network."""

from zoo.core.policy import Policy
from zoo.core.problem import Budget, Method
from zoo.core.types import Json
from zoo.errors import require
from zoo.problems.offloading import baselines, decoding, search, serving
from zoo.problems.offloading.generator import generate_graph
from zoo.problems.offloading.instances import Instance, Platform
from zoo.problems.offloading.schedule import Plan, describe
from zoo.problems.offloading.tensors import make_request

# On a larger graph, one pass of the network would leave the search too little of the time limit.
_TASKS_PER_SECOND = 700


class LearnedMethods:
    """Methods are returned compiled, so that time limits hold from the first call."""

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
        serve = serving.make_endpoint(self._network).function

        def export(instance: Instance, _: Budget) -> Json:
            reply = {key: rows.numpy()[0] for key, rows in serve(make_request([instance])).items()}
            require(reply["status"] == b"ok", f"The export refuses it: {reply['status'].decode()}.")
            order = reply["order"].tolist()
            return describe(instance, Plan(order, reply["offloaded"][order].tolist()))

        return _compiled(export)

    def _plan(self, instance: Instance) -> Plan:
        offloaded = self._one_pass(make_request([instance]))["offloaded"]
        return Plan(instance.rank_order, offloaded.numpy()[0].tolist())


def _compiled(method: Method) -> Method:
    method(Instance(generate_graph(2), Platform()), Budget(iterations=0))
    return method
