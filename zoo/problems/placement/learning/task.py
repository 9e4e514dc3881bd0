"""Placement's learned methods and its export."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from zoo.core import interruptible, rollout
from zoo.core.methods import Endpoint, Method, Methods
from zoo.core.model import TrainedModel
from zoo.core.task import LearnedMethods, Task
from zoo.core.types import Nest
from zoo.problems.placement.instances import Cluster, empty_cluster
from zoo.problems.placement.learning import data, decoding, export, fitting  # noqa: F401
from zoo.problems.placement.learning.network import PlacementPolicy
from zoo.problems.placement.learning.simulator import PlacementSimulator
from zoo.problems.placement.learning.tensors import arrange
from zoo.problems.placement.signature import ask, make_request
from zoo.problems.placement.solvers import search

_COMPILING_SECONDS = 3.0


class PlacementMethods(LearnedMethods):
    def __init__(self, network: PlacementPolicy):
        self._network, self._rates = network, network.throughput.on_host()
        self._one_pass = decoding.compile_one_pass(network, rows=1)

    def policy(self) -> Method:
        return search.in_one_pass(self._compiled(self.place), self._rates)

    def best(self) -> Method:
        # Where mixes can be listed the network is seldom called, so it is not worth compiling.
        if self._rates.can_list:
            return search.with_search(self.place, self._rates, start_up=_COMPILING_SECONDS)
        return search.with_search(self._compiled(self.place), self._rates)

    def export(self) -> Method:
        predict = export.make_endpoint(self._network).predict
        place = self._compiled(lambda cluster: ask(predict, cluster)[0])
        return search.in_one_pass(place, self._rates)

    def place(self, cluster: Cluster) -> np.ndarray:
        placed = interruptible.call(self._one_pass, make_request([cluster]))
        counts: np.ndarray = placed.numpy()[0].astype(int)
        return counts

    def _compiled(self, place: search.Placer) -> search.Placer:
        apps = self._network.apps
        place(empty_cluster(apps, self._network.slots, 1, np.zeros(len(apps), int)))
        return place


class PlacementTask(Task):
    def methods(self, network: PlacementPolicy) -> Methods:
        return PlacementMethods(network).by_name()

    def placer(self, network: PlacementPolicy) -> search.Placer:
        return PlacementMethods(network).place

    def endpoints(self, network: PlacementPolicy) -> Mapping[str, Endpoint]:
        return {"serving_default": export.make_endpoint(network)}

    def untrained(self, model: TrainedModel, seed: int) -> PlacementPolicy:
        """Keeps the trained throughput model, so that only the scheduler is compared."""
        network: PlacementPolicy = model.untrained_network(seed)
        network.throughput.set_weights(model.network.throughput.get_weights())
        return network

    def network_inputs(self, network: PlacementPolicy, instance: Cluster) -> Nest:
        request = {name: tf.constant(rows) for name, rows in make_request([instance]).items()}
        clusters = arrange(request, network.slots)
        return rollout.first_inputs(PlacementSimulator(network.throughput), clusters)


TASK = PlacementTask()
