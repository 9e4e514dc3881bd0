"""The ways to answer a scenario with the network."""

import functools
import itertools

import numpy as np

from zoo.core.policy import Policy
from zoo.core.problem import Budget, LearnedMethods, Method
from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.problems.pathfinding.instances import Scenario
from zoo.problems.pathfinding.learning import requests
from zoo.problems.pathfinding.learning.decoding import Player
from zoo.problems.pathfinding.learning.export import make_endpoints
from zoo.problems.pathfinding.solution import describe
from zoo.problems.pathfinding.solvers import search

_TINY = Scenario(np.ones((2, 2), bool), np.array([0, 1]), np.array([1, 0]), max_steps=2)


class PathfindingMethods(LearnedMethods):
    def __init__(self, network: Policy):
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
