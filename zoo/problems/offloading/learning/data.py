"""Training data for offloading: generated task graphs, or the user's own."""

import dataclasses
import functools
import logging
from collections import defaultdict
from collections.abc import Sequence

import gin
import numpy as np

from zoo.core.learning import Draw, Setup, TrainingData, Validation
from zoo.core.options import make_options
from zoo.core.policy import Policy
from zoo.core.splits import split_at_random
from zoo.errors import require, require_counts
from zoo.evaluation.statistics import gaps_in_percent
from zoo.problems.offloading.generator import STREAMS, GraphMix
from zoo.problems.offloading.instances import DATAFLOW, DataflowInstance, Instance, Platform
from zoo.problems.offloading.judge import GENERATED_APPS
from zoo.problems.offloading.learning import decoding
from zoo.problems.offloading.learning.flows import to_graphs
from zoo.problems.offloading.learning.network import knows_dataflow
from zoo.problems.offloading.learning.simulator import OffloadingSimulator
from zoo.problems.offloading.learning.tensors import Graphs
from zoo.problems.offloading.solution import describe
from zoo.problems.offloading.solvers import search
from zoo.problems.offloading.solvers.dispatch import require_rules

_log = logging.getLogger(__name__)

# The memory of a training step grows with the square of the task count.
MAX_TRAINING_TASKS = 500
_FEWEST_TO_SPLIT = 10
_HELD_OUT_SHARE = 0.15
_REPORT_STREAM = 7_003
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
        test_apps: The number of apps to generate for the report, if `mix` has the dataflow rules.
    """

    def __init__(
        self,
        setup: Setup,
        mix: GraphMix | None = None,
        validation_graphs: int = 400,
        expert_rounds: int = 1,
        test_apps: int = 60,
    ):
        require_counts(
            "OffloadingData",
            validation_graphs=validation_graphs,
            expert_rounds=expert_rounds,
            test_apps=test_apps,
        )
        instances, self._options = setup.instances, setup.options
        platform = make_options(Platform, self._options)
        platform.require_one_uplink()
        self._mix, self._expert_rounds = mix or GraphMix(), expert_rounds
        if rules_given := self._options.get("rules"):
            self._mix = dataclasses.replace(self._mix, rules=[rules_given] * len(self._mix.rules))
        sizes = [len(each.graph) for each in instances] or [most for _, most in self._mix.sizes]
        require(
            max(sizes) <= MAX_TRAINING_TASKS,
            f"Training takes graphs of up to {MAX_TRAINING_TASKS} tasks, and one has {max(sizes)}. "
            "Train on smaller ones: the model then solves larger graphs too.",
        )
        self._own: list[Instance] = []
        self._counts = validation_graphs, test_apps
        if instances:
            self._own, self._held_out, self.test, self.test_description = split_at_random(
                instances,
                STREAMS.validation_rng(),
                _FEWEST_TO_SPLIT,
                _HELD_OUT_SHARE,
                _HELD_OUT_SHARE,
            )
            self._has_flows = any(each.rules == DATAFLOW for each in instances)
        else:
            self._generate_held_out()
        self._own_by_size = _by_padded_size(self._own)
        require(
            self._has_flows or platform.rtt_ms == 0,
            "--rtt_ms counts only under the dataflow rules, which this run does not train on.",
        )
        if self._has_flows and (instances or rules_given) and not setup.start:
            self.model_arguments = {"dataflow": True}

    def initialize(self, model: Policy, start: Policy | None) -> None:
        super().initialize(model, start)
        others = [rules for rules in self._mix.rules if rules != DATAFLOW]
        if self._has_flows and not knows_dataflow(model) and not self._own and others:
            _log.warning(
                "This network lacks the inputs for the dataflow rules (OffloadingPolicy.dataflow), "
                "so it is trained under the papers' rules alone."
            )
            self._mix = dataclasses.replace(self._mix, rules=others)
            self._generate_held_out()

    def simulator(self) -> OffloadingSimulator:
        return OffloadingSimulator()

    def sample(self, draw: Draw) -> Graphs:
        return to_graphs(*self._pick(draw), self._has_flows)

    def demonstrate(self, draw: Draw) -> tuple[Graphs, np.ndarray]:
        batch, tasks = self._pick(draw)
        sides = np.zeros((len(batch), tasks), np.int32)
        for row, instance in zip(sides, batch, strict=True):
            plan = search.best_sides(instance, self._expert_rounds)
            row[plan.order] = plan.offload
        graphs = to_graphs(batch, tasks, self._has_flows)
        return graphs, np.take_along_axis(sides, graphs.order.numpy(), axis=1)

    def validation(self, model: Policy) -> Validation:
        for instance in (*self._own, *self._held_out):
            require_rules(instance, knows_dataflow(model))
        batches, best, by_rule = self._validation_set
        one_pass = decoding.compile_one_pass(model)

        def measure() -> np.ndarray:
            costs = np.concatenate([one_pass(graphs).cost for graphs in batches])
            return gaps_in_percent(costs, best)

        name = "best rule" if self._has_flows else "eft"
        references = {name: float(gaps_in_percent(by_rule, best).mean())}
        return Validation("% above search", measure, references=references)

    @functools.cached_property
    def _validation_set(self) -> tuple[list[Graphs], np.ndarray, np.ndarray]:
        """Returns the batched graphs, and each one's cost by search and by the best rule."""
        batches, best, by_rule = [], [], []
        for tasks, group in _by_padded_size(self._held_out).items():
            size = max(1, 2**20 // tasks**2)
            parts = (group[first : first + size] for first in range(0, len(group), size))
            batches += [to_graphs(part, tasks, self._has_flows) for part in parts]
            for instance in group:
                starts = search.rule_plans(instance)
                found = search.improve(instance, starts, range(_VALIDATION_ROUNDS))
                best.append(describe(instance, found)["cost"])
                by_rule.append(min(describe(instance, start)["cost"] for start in starts))
        return batches, np.array(best), np.array(by_rule)

    def _generate_held_out(self) -> None:
        """Generates the validation graphs and, under the dataflow rules, the apps to report on."""
        (validation_graphs, test_apps), sizes = self._counts, self._mix.sizes
        rng = STREAMS.validation_rng()
        self._held_out = [
            self._generate(sizes[n % len(sizes)], rng, rng) for n in range(validation_graphs)
        ]
        self._has_flows = DATAFLOW in self._mix.rules
        rng = np.random.default_rng(_REPORT_STREAM)
        apps = dataclasses.replace(self._mix, rules=[DATAFLOW])
        count = test_apps if self._has_flows else 0
        self.test = [self._generate((10, 30), rng, rng, apps) for _ in range(count)]
        self.test_description = GENERATED_APPS if self._has_flows else ""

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
        self,
        sizes: tuple[int, int],
        family_rng: np.random.Generator,
        rng: np.random.Generator,
        mix: GraphMix | None = None,
    ) -> Instance:
        family = (mix or self._mix).family(family_rng)
        graph = family.graph(int(rng.integers(*sizes, endpoint=True)), seed=rng)
        kind = DataflowInstance if family.platform.rules == DATAFLOW else Instance
        return kind(graph, dataclasses.replace(family.platform, **self._options))


def _padded_size(instance: Instance) -> int:
    """Rounds the size up to 10, 15, 20, 30, 40, 60, ...; above 10, under a third is padding."""
    sizes = (base << doubling for doubling in range(8) for base in (10, 15))
    return next(size for size in sizes if size >= len(instance.graph))


def _by_padded_size(instances: Sequence[Instance]) -> dict[int, list[Instance]]:
    groups = defaultdict(list)
    for instance in instances:
        groups[_padded_size(instance)].append(instance)
    return groups
