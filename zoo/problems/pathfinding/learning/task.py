"""Path finding's learned methods and its export."""

import functools
import itertools
from collections.abc import Mapping, Sequence

from zoo.core import rollout
from zoo.core.methods import Budget, Endpoint, Method, Methods
from zoo.core.model import TrainedModel
from zoo.core.task import LearnedMethods, Task
from zoo.core.types import Json, Nest
from zoo.errors import UserError
from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.problems.pathfinding import signature
from zoo.problems.pathfinding.instances import Scenario, Stream
from zoo.problems.pathfinding.learning import data  # noqa: F401
from zoo.problems.pathfinding.learning.decoding import Player
from zoo.problems.pathfinding.learning.export import make_endpoints
from zoo.problems.pathfinding.learning.fleet import data as fleet_data  # noqa: F401
from zoo.problems.pathfinding.learning.fleet.steering import steering_of
from zoo.problems.pathfinding.learning.network import PathfindingPolicy
from zoo.problems.pathfinding.learning.simulator import GridSimulator
from zoo.problems.pathfinding.learning.tensors import stack
from zoo.problems.pathfinding.problem import by_kind
from zoo.problems.pathfinding.solution import describe
from zoo.problems.pathfinding.solvers import search


class PathfindingMethods(LearnedMethods):
    def __init__(self, network: PathfindingPolicy):
        self._network, self._steering = network, steering_of(network)

    def policy(self) -> Method:
        return by_kind(self._policy, self._steering.policy)

    def export(self) -> Method:
        return by_kind(self._export, self._steering.policy)

    def best(self) -> Method:
        return by_kind(self._best, self._steering.best)

    def _policy(self) -> Method:
        play = self._player
        return lambda scenario, budget: describe(
            scenario, play(scenario, itertools.count(), budget.seed)
        )

    def _export(self) -> Method:
        export = signature.by_export(make_endpoints(self._network)[DEFAULT_SIGNATURE].predict)
        export(search.WARM_UP, Budget())
        return export

    def _best(self) -> Method:
        search.compile_kernels()
        return functools.partial(search.solve, play_policy=self._player)

    @functools.cached_property
    def _player(self) -> Player:
        player = Player(self._network)
        player(search.WARM_UP, range(1), 0)
        return player


class PathfindingTask(Task):
    def methods(self, network: PathfindingPolicy) -> Methods:
        return PathfindingMethods(network).by_name()

    def endpoints(self, network: PathfindingPolicy) -> Mapping[str, Endpoint]:
        return make_endpoints(network) | steering_of(network).endpoints()

    def adapt(
        self, model: TrainedModel, given: Json, instances: Sequence[Scenario | Stream]
    ) -> tuple[PathfindingPolicy, Json]:
        """Builds the map of a stream into the export, with guidance for its fleet and tasks."""
        stream = instances[0] if len(instances) == 1 else None
        if not isinstance(stream, Stream):
            raise UserError(
                "To build a map into the export, give one --input with a stream of goals. Nothing "
                "else changes an export of pathfinding."
            )
        return steering_of(model.network).with_fixed_map(stream), {}

    def network_inputs(self, network: PathfindingPolicy, instance: Scenario | Stream) -> Nest:
        if isinstance(instance, Scenario):
            return rollout.first_inputs(GridSimulator(), stack([instance]))
        return steering_of(network).network_inputs(instance)


TASK = PathfindingTask()
