"""What a model offers for a fleet that is steered step by step."""

import dataclasses
import functools

import numpy as np

from zoo.core import host
from zoo.core.methods import Budget, Endpoint, Method
from zoo.core.network import copy_shared_weights
from zoo.core.types import Json, Nest
from zoo.errors import warn_once
from zoo.layers.mlp import MLP
from zoo.problems.pathfinding import signature
from zoo.problems.pathfinding.fleet import networks, priorities, runs
from zoo.problems.pathfinding.instances import Stream
from zoo.problems.pathfinding.learning.fleet import export
from zoo.problems.pathfinding.learning.fleet.fixed_map import goals_to_build_in
from zoo.problems.pathfinding.learning.network import PathfindingPolicy


class Steering:
    def __init__(self, network: PathfindingPolicy):
        self.network, self.arguments = network, network.get_config()

    def policy(self) -> Method:
        return runs.with_network(self._on_host())

    def best(self) -> Method:
        return self.policy() if self.arguments.get("fleet_width") else guided_instead()

    def endpoints(self) -> dict[str, Endpoint]:
        endpoints = {}
        if hasattr(self.network, "steering"):
            endpoints[signature.ON_ANY_MAP] = export.on_any_map(self.network.steering)
            if self.arguments.get("fixed_map"):
                site = self.network.map_tables
                endpoints[signature.ON_FIXED_MAP] = export.on_fixed_map(self.network.steering, site)
        return endpoints

    def with_fixed_map(self, stream: Stream) -> PathfindingPolicy:
        """Returns a copy of the network that holds the stream's map, for `export --input`."""
        tables = runs.guided(stream, Budget(), self._on_host()).tables
        goals, (height, width) = goals_to_build_in(stream), stream.free.shape
        site = {"height": height, "width": width, "goals": len(goals)}
        site |= {"turning": stream.turning, "keep_gap": stream.keep_gap}
        fixed: PathfindingPolicy = self.network.from_config(self.arguments | {"fixed_map": site})
        copy_shared_weights(self.network, fixed)
        fixed.map_tables.fill(tables, goals)
        return fixed

    def network_inputs(self, stream: Stream) -> Nest:
        """Returns the features of the first step."""
        network, inputs = self._on_host(), {}

        def record(features: np.ndarray) -> np.ndarray:
            inputs["features"] = features[None]
            return network(features)

        runs.with_network(record)(dataclasses.replace(stream, steps=1), Budget())
        return inputs

    def _on_host(self) -> priorities.Network:
        networks.require_network(self.arguments)
        if type(self.network.steering) is MLP:
            return host.HostMLP.of(host.live_weights(self.network), "steering")
        # A user's subclass has put a layer of its own there.
        return lambda features: np.asarray(self.network.steering(features))


@functools.singledispatch
def steering_of(network: PathfindingPolicy) -> Steering:
    """A network that steers in another way registers its own subclass of `Steering` here."""
    return Steering(network)


def guided_instead() -> Method:
    guided = runs.as_method(runs.guided)

    def method(stream: Stream, budget: Budget) -> Json:
        warn_once(f"{networks.NO_NETWORK}, so 'guided' answers. {networks.HOW_TO_GET_ONE}")
        return guided(stream, budget) | {"method": "guided"}

    return method
