"""Routing's learned methods and its export."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from zoo.core import interruptible, rollout
from zoo.core.problem import Budget, Endpoint, Method, Methods, predictor
from zoo.core.task import LearnedMethods, Task
from zoo.core.types import Json, Nest
from zoo.problems.routing.generator import depot_mission
from zoo.problems.routing.instances import Mission, Routes
from zoo.problems.routing.learning import (
    data,  # noqa: F401
    requests,
)
from zoo.problems.routing.learning.decoding import compile_router
from zoo.problems.routing.learning.export import make_endpoints
from zoo.problems.routing.learning.network import RoutingPolicy
from zoo.problems.routing.learning.simulator import RoutingSimulator
from zoo.problems.routing.learning.tensors import arrange, stack
from zoo.problems.routing.solution import describe
from zoo.problems.routing.solvers import rules, search

# A pass may take this share of the time limit, going by its usual speed on one core.
_NETWORK_SHARE, _SECONDS_PER_TASK, _SECONDS_PER_LOOK_AHEAD = 0.3, 7e-4, 5e-8


class RoutingMethods(LearnedMethods):
    def __init__(self, network: RoutingPolicy):
        self._network, self._route = network, compile_router(network)

    def policy(self) -> Method:
        return self._compiled(lambda mission, _: describe(mission, self._one_pass(mission)))

    def export(self) -> Method:
        return self._compiled(requests.by_export(predictor(make_endpoints(self._network))))

    def best(self) -> Method:
        def best(mission: Mission, budget: Budget) -> Json:
            tasks, vehicles = mission.size
            seconds = tasks * (_SECONDS_PER_TASK + _SECONDS_PER_LOOK_AHEAD * tasks * vehicles)
            if budget.iterations is None and seconds > _NETWORK_SHARE * budget.time_limit:
                return search.solve(mission, budget, rules.farthest) | {"start": "insertion"}
            return search.solve(mission, budget, self._one_pass) | {"start": "policy"}

        # TensorFlow optimises the graph on its first call, and Numba loads meanwhile.
        self._route.get_concrete_function()  # type: ignore[attr-defined]
        with ThreadPoolExecutor(1) as pool:
            first_call = pool.submit(self._one_pass, depot_mission(np.eye(2), np.ones(1)))
            search.compile_kernels()
        first_call.result()
        return best

    def _one_pass(self, mission: Mission) -> Routes:
        found = interruptible.call(self._route, mission.legs, mission.speeds, mission.has_end, 1, 0)
        return requests.split_routes(found["order"].numpy(), found["route_sizes"].numpy())

    def _compiled(self, method: Method) -> Method:
        method(depot_mission(np.eye(2), np.ones(1)), Budget(iterations=0))
        return method


class RoutingTask(Task):
    def methods(self, network: RoutingPolicy) -> Methods:
        return RoutingMethods(network).by_name()

    def endpoints(self, network: RoutingPolicy) -> Mapping[str, Endpoint]:
        return make_endpoints(network)

    def network_inputs(self, network: RoutingPolicy, instance: Mission) -> Nest:
        given = tf.nest.map_structure(tf.constant, stack([instance], *instance.size))
        return rollout.first_inputs(RoutingSimulator(), arrange(given))


TASK = RoutingTask()
