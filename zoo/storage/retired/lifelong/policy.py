"""Path finding's model with that network, and what it offers for a stream of goals."""

from collections.abc import Callable
from typing import Any

import gin
import keras
import numpy as np

from zoo.core import rollout
from zoo.core.dispatch import ByKind
from zoo.core.methods import Endpoint, Method, predictor
from zoo.core.network import copy_shared_weights
from zoo.core.policy import Decision, Scores
from zoo.core.types import Nest, Tensor
from zoo.problems.pathfinding.fleet.guidance import NO_GOAL
from zoo.problems.pathfinding.instances import Stream
from zoo.problems.pathfinding.learning.fleet.fixed_map import goals_to_build_in
from zoo.problems.pathfinding.learning.fleet.steering import Steering, steering_of
from zoo.problems.pathfinding.learning.network import PathfindingPolicy
from zoo.problems.pathfinding.signature import ON_FIXED_MAP
from zoo.storage.retired.lifelong import export, signature
from zoo.storage.retired.lifelong.data import as_worlds
from zoo.storage.retired.lifelong.network import FixedMap, LifelongNetwork
from zoo.storage.retired.lifelong.simulator import StreamSimulator, Worlds


@gin.register(module="zoo.pathfinding")
@keras.saving.register_keras_serializable(package="zoo")
class MoveRankingPolicy(PathfindingPolicy):
    """Once it has been given today's network for fleets too, that one steers."""

    def __init__(
        self,
        width: int = 40,
        memory_size: int = 24,
        remembers: bool = True,
        rule_prior: float = 3.0,
        lifelong_width: int = 24,
        fixed_map: Any = None,
        fleet_width: int = 0,
        **kwargs: Any,
    ):
        todays_map = fixed_map if fleet_width else None
        self._unbuilt = lifelong_width, None if fleet_width else fixed_map
        super().__init__(
            width, memory_size, remembers, rule_prior, fleet_width, todays_map, **kwargs
        )

    def finish_building(self) -> None:
        width, fixed_map = self._unbuilt
        self.lifelong = LifelongNetwork(width, name="lifelong")
        if fixed_map:
            self.map_tables = FixedMap(*fixed_map, name="map_tables")
        super().finish_building()

    def first_memory(self, encoding: Nest, keys: Tensor) -> Nest:
        return () if isinstance(encoding, Worlds) else super().first_memory(encoding, keys)

    def step(self, encoding: Nest, observation: Nest, memory: Nest) -> tuple[Decision, Nest]:
        if isinstance(encoding, Worlds):
            return self.lifelong.decide(observation), memory
        return super().step(encoding, observation, memory)

    def score(self, encoding: Nest, observations: Nest, actions: Tensor, memory: Nest) -> Any:
        if isinstance(encoding, Worlds):
            return Scores.of(self.lifelong.decide(observations), actions)
        return super().score(encoding, observations, actions, memory)


class _MoveRanking(Steering):
    """A fleet that it cannot steer is treated as by a model without a network for fleets."""

    def policy(self) -> Method:
        return self._or_else(super().policy)

    def best(self) -> Method:
        return self._or_else(super().best)

    def endpoints(self) -> dict[str, Endpoint]:
        lifelong = self.network.lifelong
        endpoints = {signature.ON_ANY_MAP: export.on_any_map(lifelong)}
        if self.arguments["fixed_map"]:
            endpoints[ON_FIXED_MAP] = export.on_fixed_map(lifelong, self.network.map_tables)
        return endpoints

    def with_fixed_map(self, stream: Stream) -> PathfindingPolicy:
        if not signature.can_steer(stream):
            return super().with_fixed_map(stream)
        goals, tables = goals_to_build_in(stream), signature.tables_for(stream)
        size = [*stream.free.shape, len(goals)]
        fixed: PathfindingPolicy = self.network.from_config(self.arguments | {"fixed_map": size})
        copy_shared_weights(self.network, fixed)
        rows, row_of_goal = tables.rows(np.r_[NO_GOAL, goals]), np.zeros(stream.free.size, np.int32)
        row_of_goal[goals] = 1 + np.arange(len(goals))
        fixed.map_tables.to_go.assign(tables.values[rows].ravel())
        fixed.map_tables.row_of_goal.assign(row_of_goal)
        fixed.map_tables.costs.assign(tables.guidance.costs)
        return fixed

    def network_inputs(self, stream: Stream) -> Nest:
        if signature.can_steer(stream):
            return rollout.first_inputs(StreamSimulator(), as_worlds(stream))
        return super().network_inputs(stream)

    def _or_else(self, other: Callable[[], Method]) -> Method:
        def own() -> Method:
            return signature.steering(predictor(self.endpoints()))

        return ByKind({True: own, False: other}, signature.can_steer)


@steering_of.register
def _steering_of(network: MoveRankingPolicy) -> Steering:
    return Steering(network) if hasattr(network, "steering") else _MoveRanking(network)
