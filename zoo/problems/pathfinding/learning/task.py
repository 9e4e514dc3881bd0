"""Path finding's learned methods and its export."""

import functools
import itertools
from collections.abc import Mapping

import numpy as np

from zoo.core import rollout
from zoo.core.problem import Budget, Endpoint, Method, Methods
from zoo.core.task import LearnedMethods, Task
from zoo.core.types import Nest
from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.problems.pathfinding.instances import Scenario
from zoo.problems.pathfinding.learning import (
    data,  # noqa: F401
    requests,
)
from zoo.problems.pathfinding.learning.decoding import Player
from zoo.problems.pathfinding.learning.export import make_endpoints
from zoo.problems.pathfinding.learning.network import PathfindingPolicy
from zoo.problems.pathfinding.learning.simulator import GridSimulator
from zoo.problems.pathfinding.learning.tensors import stack
from zoo.problems.pathfinding.solution import describe
from zoo.problems.pathfinding.solvers import search

_TINY = Scenario(np.ones((2, 2), bool), np.array([0, 1]), np.array([1, 0]), max_steps=2)


class PathfindingMethods(LearnedMethods):
    def __init__(self, network: PathfindingPolicy):
        self._network = network

    def policy(self) -> Method:
        play = self._player
        return lambda scenario, budget: describe(
            scenario, play(scenario, itertools.count(), budget.seed)
        )

    def export(self) -> Method:
        export = requests.by_export(make_endpoints(self._network)[DEFAULT_SIGNATURE].predict)
        export(_TINY, Budget())
        return export

    def best(self) -> Method:
        search.compile_kernels()
        return functools.partial(search.solve, play_policy=self._player)

    @functools.cached_property
    def _player(self) -> Player:
        player = Player(self._network)
        player(_TINY, range(1), 0)
        return player


class PathfindingTask(Task):
    def methods(self, network: PathfindingPolicy) -> Methods:
        return PathfindingMethods(network).by_name()

    def endpoints(self, network: PathfindingPolicy) -> Mapping[str, Endpoint]:
        return make_endpoints(network)

    def network_inputs(self, network: PathfindingPolicy, instance: Scenario) -> Nest:
        return rollout.first_inputs(GridSimulator(), stack([instance]))


TASK = PathfindingTask()
