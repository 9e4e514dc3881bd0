"""Training data for offloading: generated task graphs, or the user's own."""

import dataclasses
import functools
import logging
from collections import defaultdict
from collections.abc import Sequence

import gin
import numpy as np

from zoo.core.learning import Draw, Setup, TrainingData, Validation
from zoo.core.policy import Policy
from zoo.core.types import Json
from zoo.errors import require, require_counts
from zoo.evaluation.statistics import gaps_in_percent
from zoo.problems.offloading.generator import GraphMix
from zoo.problems.offloading.instances import Instance
from zoo.problems.offloading.learning import decoding
from zoo.problems.offloading.learning.requests import make_request
from zoo.problems.offloading.learning.simulator import OffloadingSimulator
from zoo.problems.offloading.learning.tensors import Graphs, arrange
from zoo.problems.offloading.solution import describe
from zoo.problems.offloading.solvers import rules, search

_log = logging.getLogger(__name__)

# The memory of a training step grows with the square of the task count.
MAX_TRAINING_TASKS = 500
_FEWEST_TO_SPLIT = 10
_HELD_OUT_SHARE = 0.15
_VALIDATION_STREAM = 7_001
_VALIDATION_ROUNDS = 3


@gin.register(module="zoo.offloading")
class OffloadingData(TrainingData):
    """Generates graphs from `mix`, or splits the user's into training, validation and test sets.

    Args:
        setup: The run's instances and options. Its platform flags also apply to every generated
            graph. The held-out graphs do not depend on the seed, so that runs are comparable.
        mix: The distribution of generated instances.
        validation_graphs: The number of graphs to generate for validation.
        expert_rounds: The number of search rounds that produce each demonstration.
    """

    def __init__(
        self,
        setup: Setup,
        mix: GraphMix | None = None,
        validation_graphs: int = 400,
        expert_rounds: int = 1,
    ):
        require_counts(
            "OffloadingData", validation_graphs=validation_graphs, expert_rounds=expert_rounds
        )
        instances, self._options = setup.instances, setup.options
        self._mix, self._expert_rounds = mix or GraphMix(), expert_rounds
        sizes = [len(each.graph) for each in instances] or [most for _, most in self._mix.sizes]
        require(
            max(sizes) <= MAX_TRAINING_TASKS,
            f"Training takes graphs of up to {MAX_TRAINING_TASKS} tasks, and one has {max(sizes)}. "
            "Train on smaller ones: the model then solves larger graphs too.",
        )
        rng = np.random.default_rng(_VALIDATION_STREAM)
        if instances:
            self._own, self._held_out = self._split(instances, rng)
        else:
            self._own = []
            self._held_out = [
                self._generate(self._mix.sizes[n % len(sizes)], rng, rng)
                for n in range(validation_graphs)
            ]
        self._own_by_size = _by_padded_size(self._own)

    def simulator(self) -> OffloadingSimulator:
        return OffloadingSimulator()

    def sample(self, draw: Draw) -> Graphs:
        graphs: Graphs = arrange(make_request(*self._pick(draw)))
        return graphs

    def demonstrate(self, draw: Draw) -> tuple[Graphs, np.ndarray]:
        batch, tasks = self._pick(draw)
        actions = np.zeros((len(batch), tasks), np.int32)
        for row, instance in zip(actions, batch, strict=True):
            plan = search.improve(instance, [rules.eft(instance)], range(self._expert_rounds))
            row[: len(plan.offload)] = plan.offload
        return arrange(make_request(batch, tasks)), actions

    def validation(self, model: Policy) -> Validation:
        requests, best, by_rule = self._validation_set
        one_pass = decoding.compile_one_pass(model)

        def measure() -> np.ndarray:
            costs = np.concatenate([one_pass(request)["cost"] for request in requests])
            return gaps_in_percent(costs, best)

        references = {"eft": float(gaps_in_percent(by_rule, best).mean())}
        return Validation("% above search", measure, references=references)

    @functools.cached_property
    def _validation_set(self) -> tuple[list[Json], np.ndarray, np.ndarray]:
        """Returns the batched requests, and each graph's cost by search and by the EFT rule."""
        requests, best, by_rule = [], [], []
        for tasks, group in _by_padded_size(self._held_out).items():
            size = max(1, 2**20 // tasks**2)
            requests += [make_request(group[n : n + size]) for n in range(0, len(group), size)]
            for instance in group:
                start = rules.eft(instance)
                found = search.improve(instance, [start], range(_VALIDATION_ROUNDS))
                best.append(describe(instance, found)["cost"])
                by_rule.append(describe(instance, start)["cost"])
        return requests, np.array(best), np.array(by_rule)

    def _pick(self, draw: Draw) -> tuple[list[Instance], int]:
        """Returns a batch of instances of similar size, and the task count to pad them to.

        In meta-learning, a task is one family of generated graphs, or the user's graphs of one
        padded size.
        """

        def task_rng(otherwise: np.random.Generator) -> np.random.Generator:
            return otherwise if draw.task is None else np.random.default_rng([*draw.task, 4])

        rng = task_rng(draw.batch_rng())
        if self._own:
            tasks = _padded_size(self._own[rng.integers(len(self._own))])
            group = self._own_by_size[tasks]
            return [group[row.integers(len(group))] for row in draw.row_rngs()], tasks
        sizes = self._mix.sizes[int(rng.integers(len(self._mix.sizes)))]
        return [self._generate(sizes, task_rng(row), row) for row in draw.row_rngs()], sizes[1]

    def _generate(
        self, sizes: tuple[int, int], family_rng: np.random.Generator, rng: np.random.Generator
    ) -> Instance:
        family = self._mix.family(family_rng)
        graph = family.graph(int(rng.integers(*sizes, endpoint=True)), rng)
        return Instance(graph, dataclasses.replace(family.platform, **self._options))

    def _split(
        self, instances: Sequence[Instance], rng: np.random.Generator
    ) -> tuple[list[Instance], list[Instance]]:
        """Stores the test graphs in `self.test`, and returns the training and validation graphs."""
        if len(instances) < _FEWEST_TO_SPLIT:
            _log.warning(
                "With fewer than %d graphs none is held out, so the report says nothing about "
                "other graphs.",
                _FEWEST_TO_SPLIT,
            )
            self.test, self.test_description = instances, "the very graphs that were trained on"
            return list(instances), list(instances)
        shuffled = [instances[index] for index in rng.permutation(len(instances))]
        held = round(_HELD_OUT_SHARE * len(shuffled))
        self.test, self.test_description = shuffled[:held], "held out from the input"
        return shuffled[2 * held :], shuffled[held : 2 * held]


def _padded_size(instance: Instance) -> int:
    """Rounds the size up to 10, 15, 20, 30, 40, 60, ...; above 10, under a third is padding."""
    sizes = (base << doubling for doubling in range(8) for base in (10, 15))
    return next(size for size in sizes if size >= len(instance.graph))


def _by_padded_size(instances: Sequence[Instance]) -> dict[int, list[Instance]]:
    groups = defaultdict(list)
    for instance in instances:
        groups[_padded_size(instance)].append(instance)
    return groups
