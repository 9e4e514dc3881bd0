"""Routing's learned methods and its export."""

import functools
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf

from zoo.core import interruptible, rollout
from zoo.core.dispatch import ByKind
from zoo.core.methods import Budget, Endpoint, Method, Methods, predictor
from zoo.core.task import LearnedMethods, Task
from zoo.core.types import Json, Nest
from zoo.problems.routing import signature
from zoo.problems.routing.generator import warm_up_mission
from zoo.problems.routing.instances.missions import Mission, Routes
from zoo.problems.routing.learning import data  # noqa: F401
from zoo.problems.routing.learning.decoding import QUERY_SPEC, Query, route
from zoo.problems.routing.learning.export import make_endpoints
from zoo.problems.routing.learning.network import RoutingPolicy
from zoo.problems.routing.learning.simulator import RoutingSimulator
from zoo.problems.routing.learning.tensors import arrange, stack
from zoo.problems.routing.solution.answers import describe
from zoo.problems.routing.solvers import search

_NETWORK_SHARE = 0.3
"""The share of the time limit that `best` may spend on the network's pass."""
_WARM_UP = warm_up_mission()


class RoutingMethods(LearnedMethods):
    def __init__(self, network: RoutingPolicy):
        one_pass = functools.partial(route, network, searches=False)
        self._network, self._router = network, tf.function(one_pass, [QUERY_SPEC], autograph=False)

    def policy(self) -> Method:
        self._routes(_WARM_UP)
        return lambda mission, _: describe(mission, self._routes(mission))

    def export(self) -> Method:
        predict = predictor(make_endpoints(self._network))

        def compiled(name: str) -> Method:
            predict(signature.make_request(name, [_WARM_UP]), name)
            return signature.by_export(predict)

        builders = {name: functools.partial(compiled, name) for name in signature.SIGNATURES}
        return ByKind(builders, signature.name_for)

    def best(self) -> Method:
        def best(mission: Mission, budget: Budget) -> Json:
            is_slow = signature.usual_seconds(*mission.size) > _NETWORK_SHARE * budget.time_limit
            if budget.iterations is None and is_slow:
                return search.solve(mission, budget) | {"start": "insertion"}
            return search.solve(mission, budget, self._routes) | {"start": "policy"}

        # TensorFlow optimises the graph on its first call, and Numba loads meanwhile.
        self._router.get_concrete_function()
        with ThreadPoolExecutor(1) as pool:
            first_call = pool.submit(self._routes, _WARM_UP)
            search.solve(_WARM_UP, Budget(iterations=1))
        first_call.result()
        return best

    def _routes(self, mission: Mission) -> Routes:
        query = Query(stack([mission], *mission.size), effort=0, seed=0)
        nodes, owner = (x.numpy() for x in interruptible.call(self._router, query))
        return [nodes[owner == vehicle][1:-1].tolist() for vehicle in range(len(mission.speeds))]


class RoutingTask(Task):
    def methods(self, network: RoutingPolicy) -> Methods:
        return RoutingMethods(network).by_name()

    def endpoints(self, network: RoutingPolicy) -> Mapping[str, Endpoint]:
        return make_endpoints(network)

    def network_inputs(self, network: RoutingPolicy, instance: Mission) -> Nest:
        given = tf.nest.map_structure(tf.constant, stack([instance], *instance.size))
        return rollout.first_inputs(RoutingSimulator(), arrange(given))


TASK = RoutingTask()
