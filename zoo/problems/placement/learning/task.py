"""The ways to answer with the network."""

import numpy as np

from zoo.core import interruptible
from zoo.core.problem import LearnedMethods, Method
from zoo.problems.placement.instances import Cluster, empty_cluster
from zoo.problems.placement.learning import decoding, export
from zoo.problems.placement.learning.network import PlacementPolicy
from zoo.problems.placement.learning.requests import ask, make_request
from zoo.problems.placement.solvers import search

_COMPILING_SECONDS = 3.0


class PlacementMethods(LearnedMethods):
    def __init__(self, network: PlacementPolicy):
        self._network, self._rates = network, network.throughput.on_host()
        self._one_pass = decoding.compile_one_pass(network, rows=1)

    def policy(self) -> Method:
        return search.in_one_pass(self._compiled(self._place), self._rates)

    def best(self) -> Method:
        # Where mixes can be listed the network is seldom called, so it is not worth compiling.
        if self._rates.can_list:
            return search.with_search(self._place, self._rates, start_up=_COMPILING_SECONDS)
        return search.with_search(self._compiled(self._place), self._rates)

    def export(self) -> Method:
        predict = export.make_endpoint(self._network).predict
        place = self._compiled(lambda cluster: ask(predict, cluster)[0])
        return search.in_one_pass(place, self._rates)

    def _place(self, cluster: Cluster) -> np.ndarray:
        placed = interruptible.call(self._one_pass, make_request([cluster]))
        counts: np.ndarray = placed.numpy()[0].astype(int)
        return counts

    def _compiled(self, place: search.Placer) -> search.Placer:
        apps = self._network.apps
        place(empty_cluster(apps, self._network.slots, 1, np.zeros(len(apps), int)))
        return place
