"""Path finding's learned methods and its export."""

import functools
import itertools
from collections.abc import Mapping, Sequence

from zoo.core import rollout
from zoo.core.dispatch import ByKind
from zoo.core.methods import Budget, Endpoint, Method, Methods, predictor
from zoo.core.model import TrainedModel
from zoo.core.task import LearnedMethods, Task
from zoo.core.types import Json, Nest
from zoo.errors import UserError, warn_once
from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.problems.pathfinding import signature
from zoo.problems.pathfinding.instances import Scenario, Stream
from zoo.problems.pathfinding.learning import data  # noqa: F401
from zoo.problems.pathfinding.learning.decoding import Player
from zoo.problems.pathfinding.learning.export import make_endpoints
from zoo.problems.pathfinding.learning.lifelong.data import as_worlds
from zoo.problems.pathfinding.learning.lifelong.export import on_any_map, on_fixed_map
from zoo.problems.pathfinding.learning.lifelong.fixing import with_fixed_map
from zoo.problems.pathfinding.learning.lifelong.simulator import StreamSimulator
from zoo.problems.pathfinding.learning.network import PathfindingPolicy
from zoo.problems.pathfinding.learning.simulator import GridSimulator
from zoo.problems.pathfinding.learning.tensors import stack
from zoo.problems.pathfinding.solution import describe
from zoo.problems.pathfinding.solvers import search
from zoo.problems.pathfinding.solvers.lifelong import runs


class PathfindingMethods(LearnedMethods):
    def __init__(self, network: PathfindingPolicy):
        self._network, self._knows_streams = network, hasattr(network, "lifelong")

    def policy(self) -> Method:
        return ByKind({Scenario: self._policy, Stream: lambda: self._for_streams})

    def export(self) -> Method:
        return ByKind({Scenario: self._export, Stream: lambda: self._for_streams})

    def best(self) -> Method:
        return ByKind({Scenario: self._best, Stream: self._best_for_streams})

    def _best_for_streams(self) -> Method:
        return self._for_streams if self._knows_streams else _guided_instead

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

    @functools.cached_property
    def _for_streams(self) -> Method:
        predict = predictor(TASK.endpoints(self._network))
        method = signature.stream_by_export(self._network.get_config(), predict)
        return runs.warmed_up(method) if self._knows_streams else method


def _guided_instead(stream: Stream, budget: Budget) -> Json:
    warn_once("This model was not trained for streams of goals, so guided PIBT answers instead.")
    return runs.METHODS["guided"](stream, budget) | {"method": "guided"}


class PathfindingTask(Task):
    def methods(self, network: PathfindingPolicy) -> Methods:
        return PathfindingMethods(network).by_name()

    def endpoints(self, network: PathfindingPolicy) -> Mapping[str, Endpoint]:
        endpoints = make_endpoints(network)
        if hasattr(network, "lifelong"):
            endpoints[signature.ON_ANY_MAP] = on_any_map(network.lifelong)
        if hasattr(network, "map_tables"):
            endpoints[signature.ON_FIXED_MAP] = on_fixed_map(network.lifelong, network.map_tables)
        return endpoints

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
        signature.require_lifelong(model.record.arguments)
        return with_fixed_map(model.network, stream), {}

    def network_inputs(self, network: PathfindingPolicy, instance: Scenario | Stream) -> Nest:
        if isinstance(instance, Stream):
            signature.require_lifelong(network.get_config())
            return rollout.first_inputs(StreamSimulator(), as_worlds(instance))
        return rollout.first_inputs(GridSimulator(), stack([instance]))


TASK = PathfindingTask()
