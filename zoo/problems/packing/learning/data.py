"""Training data for packing: generated clusters, or the user's nodes and earlier pods."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from concurrent import futures

import gin
import numpy as np

from zoo.core import host
from zoo.core.learning import Draw, Setup, TrainingData, Validation
from zoo.core.network import copy_shared_weights
from zoo.core.splits import split_in_order
from zoo.errors import require, require_counts
from zoo.problems.packing import generator, workload
from zoo.problems.packing.generator import Mix, Population
from zoo.problems.packing.instances import Assignment, Instance
from zoo.problems.packing.learning.network import PackingPolicy, runs_on_host
from zoo.problems.packing.solvers import potential, simulation

_REPORT_STREAM = 7_081
_FEWEST_PODS, _TRAINING_END = 100, 0.8
_TEST_EPISODES, _MOST_TEST_NODES = 10, 400
# Where GPUs are the measure, pods without any still count this much, by their CPU and memory.
_OTHERS_WEIGHT = 0.1


@gin.register(module="zoo.packing")
class PackingData(TrainingData):
    """Episodes that start on an empty cluster, in which pods ask for all that it has.

    Args:
        setup: The user's pods and nodes. The last fifth of the pods is held out for the report.
        nodes: The range of a training cluster's size. A user's smaller cluster keeps its size.
        validation_nodes: The size of a validation cluster.
        validation_episodes: The number of validation episodes.
        mix: How often generated workloads are of each kind, as the fields of `generator.Mix`.
        drift: On the user's pods, each size of GPU request is made more or less common than the
            workload says, by a factor whose logarithm has this standard deviation. Without that,
            the model would count on the mix staying as it was.
    """

    def __init__(
        self,
        setup: Setup,
        nodes: tuple[int, int] = (50, 150),
        validation_nodes: int = 300,
        validation_episodes: int = 48,
        mix: Mapping[str, float] | None = None,
        drift: float = 1.0,
    ):
        require_counts(
            "PackingData",
            nodes=min(nodes),
            validation_nodes=validation_nodes,
            validation_episodes=validation_episodes,
        )
        self._nodes, self._own = sorted(nodes), []
        self._mix, self._drift = Mix(**mix or {}), drift
        self._threads = futures.ThreadPoolExecutor(os.cpu_count())
        rng, later = np.random.default_rng(_REPORT_STREAM), []
        for instance in setup.instances:
            pods = _in_order_of_arrival(instance)
            first, second = split_in_order(len(pods), _TRAINING_END)
            self._own.append(_population(instance, pods[first]))
            later.append(_population(instance, pods[second]))
        if later:
            drawn = (_from_own(later, _MOST_TEST_NODES, rng) for _ in range(_TEST_EPISODES))
            self.test = list(map(generator.named, drawn))
            self.test_description = "drawn from the last fifth of the pods"
        rng = generator.STREAMS.validation_rng()
        self._held_out = [self._episode(validation_nodes, rng) for _ in range(validation_episodes)]

    def initialize(self, model: PackingPolicy, start: PackingPolicy | None) -> None:
        if start is not None and start.width == model.width and not start.stack.levels:
            copy_shared_weights(start, model)  # The levels start with no effect.
        else:
            super().initialize(model, start)

    def sample(self, draw: Draw) -> list[Instance]:
        low, high = self._nodes
        return [self._episode(int(r.integers(low, high + 1)), r) for r in draw.row_rngs()]

    def returns(self, draw: Draw, candidates: Sequence[Sequence[list[np.ndarray]]]) -> np.ndarray:
        def play_all(instance: Instance, own: Sequence[list[np.ndarray]]) -> list[float]:
            known = workload.known(instance, workload.of_all_pods(instance))
            named = (dict(zip(potential.WEIGHT_NAMES, values, strict=False)) for values in own)
            return [_reward(instance, simulation.by_network(x, instance, known)) for x in named]

        return np.array(list(self._threads.map(play_all, self.sample(draw), candidates)))

    def validation(self, model: PackingPolicy) -> Validation:
        require(
            runs_on_host(model),
            f"{type(model).__name__} cannot be trained for packing, because episodes are played "
            "on the host, as PackingPolicy would play them. Subclass that, and do not add weights "
            "or change what call, waste or scores compute.",
        )

        def percent(instance: Instance, found: Assignment) -> float:
            return instance.placed_percent(found.node, instance.wants_gpus)

        def measure() -> np.ndarray:
            weights = host.live_weights(model)
            plans = self._threads.map(lambda x: simulation.by_network(weights, x), self._held_out)
            return np.array(list(map(percent, self._held_out, plans)))

        references = {
            name: float(np.mean([percent(x, simulation.by_rule(name, x)) for x in self._held_out]))
            for name in ("first_fit", "best_fit", "fgd")
        }
        return Validation("% placed", measure, True, references)

    def _episode(self, nodes: int, rng: np.random.Generator) -> Instance:
        if self._own:
            return _from_own(self._own, nodes, rng, self._drift)
        return generator.draw_episode(generator.random_population(rng, self._mix), nodes, rng)


def _reward(instance: Instance, found: Assignment) -> float:
    others = _OTHERS_WEIGHT * instance.placed_percent(found.node, False)
    return instance.placed_percent(found.node, instance.wants_gpus) + others


def _from_own(
    own: Sequence[Population], nodes: int, rng: np.random.Generator, drift: float = 0.0
) -> Instance:
    stated = actual = own[int(rng.integers(len(own)))]
    if drift:
        size = workload.gpu_size(stated.shapes)
        actual = stated._replace(counts=stated.counts * rng.lognormal(0, drift, 4)[size])
    episode = generator.draw_episode(actual, min(nodes, len(stated.nodes.cpu)), rng)
    return dataclasses.replace(episode, workload=stated.counts)


def _in_order_of_arrival(instance: Instance) -> np.ndarray:
    """Running pods are history too, and come first."""
    arrivals = instance.arrivals
    pods = np.r_[np.setdiff1d(np.arange(len(instance.shape)), arrivals), arrivals]
    count = len(pods := pods[~np.isin(pods, instance.daemons)])
    require(
        count >= _FEWEST_PODS,
        f"{count} pods are too few to train on and be judged on. Give at least {_FEWEST_PODS}, and "
        "thousands if you can; or use the shipped model.",
    )
    return pods


def _population(instance: Instance, pods: np.ndarray) -> Population:
    used, shape, counts = np.unique(instance.shape[pods], return_inverse=True, return_counts=True)
    lifetimes = None
    if instance.times is not None:
        start, end = instance.times[pods].T
        last = instance.times[np.isfinite(instance.times)].max()  # Some never end.
        lifetimes = np.bincount(shape, np.minimum(end, last) - start) / counts + 1e-9
    shapes = instance.shapes.take(used)
    return Population(instance.capacity, shapes, instance.allowed, counts, lifetimes)
