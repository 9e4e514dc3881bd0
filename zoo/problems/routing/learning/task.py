"""Routing's learned methods and its export."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf

from zoo.core import interruptible, rollout
from zoo.core.methods import Budget, Endpoint, Method, Methods, predictor
from zoo.core.task import LearnedMethods, Task
from zoo.core.types import Json, Nest
from zoo.problems.routing import signature
from zoo.problems.routing.instances.missions import Mission, Routes
from zoo.problems.routing.learning import data  # noqa: F401
from zoo.problems.routing.learning.decoding import Query, compile_router
from zoo.problems.routing.learning.export import make_endpoints
from zoo.problems.routing.learning.network import RoutingPolicy
from zoo.problems.routing.learning.simulator import RoutingSimulator
from zoo.problems.routing.learning.tensors import arrange, stack
from zoo.problems.routing.solution.answers import describe
from zoo.problems.routing.solvers import search
from zoo.problems.routing.solvers.dispatch import warmed_up

_NETWORK_SHARE = 0.3
"""The share of the time limit that `best` may spend on the network's pass."""


class RoutingMethods(LearnedMethods):
    def __init__(self, network: RoutingPolicy):
        # A network of a user's own class need not have the attribute.
        self._network, self._knows_constraints = network, getattr(network, "constrained", False)
        self._routers = {
            kind: compile_router(network, constrained=kind, searches=False)
            for kind in (False, True)
        }

    def policy(self) -> Method:
        return warmed_up(
            lambda mission, _: describe(mission, self._routes(mission)), self._one_pass
        )

    def export(self) -> Method:
        predict = predictor(make_endpoints(self._network))
        export = signature.by_export(predict, self._knows_constraints)
        return warmed_up(export, lambda mission: export(mission, Budget(iterations=0)))

    def best(self) -> Method:
        def best(mission: Mission, budget: Budget) -> Json:
            is_slow = signature.pass_seconds(mission) > _NETWORK_SHARE * budget.time_limit
            if budget.iterations is None and is_slow:
                return search.solve(mission, budget) | {"start": "insertion"}
            return search.solve(mission, budget, self._routes) | {"start": "policy"}

        def warm_up(mission: Mission) -> None:
            # TensorFlow optimises the graph on its first call, and Numba loads meanwhile.
            self._routers[bool(mission.constraints)].get_concrete_function()  # type: ignore[attr-defined]
            with ThreadPoolExecutor(1) as pool:
                first_call = pool.submit(self._one_pass, mission)
                search.compile_kernels(mission)
            first_call.result()

        return warmed_up(best, warm_up)

    def _routes(self, mission: Mission) -> Routes:
        signature.warn_if_untrained_for(mission, self._knows_constraints)
        return self._one_pass(mission)

    def _one_pass(self, mission: Mission) -> Routes:
        query = Query(stack([mission], *mission.size), samples=1, effort=0, seed=0)
        tour = interruptible.call(self._routers[bool(mission.constraints)], query)
        nodes, owner = (x.numpy() for x in tour)
        return [nodes[owner == vehicle][1:-1].tolist() for vehicle in range(len(mission.speeds))]


class RoutingTask(Task):
    def methods(self, network: RoutingPolicy) -> Methods:
        return RoutingMethods(network).by_name()

    def endpoints(self, network: RoutingPolicy) -> Mapping[str, Endpoint]:
        return make_endpoints(network)

    def network_inputs(self, network: RoutingPolicy, instance: Mission) -> Nest:
        given = tf.nest.map_structure(tf.constant, stack([instance], *instance.size))
        return rollout.first_inputs(RoutingSimulator(), arrange(given, bool(instance.constraints)))


TASK = RoutingTask()
