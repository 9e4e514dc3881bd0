"""Training data for offloading: generated task graphs, or the user's own."""

import dataclasses
import functools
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
from zoo.problems.offloading.instances import Instance
from zoo.problems.offloading.judge import GENERATED_APPS
from zoo.problems.offloading.learning.one_pass import compile_one_pass, simulator_for
from zoo.problems.offloading.learning.simulator import OffloadingSimulator
from zoo.problems.offloading.learning.state import CANDIDATES
from zoo.problems.offloading.learning.tensors import Graphs, to_graphs
from zoo.problems.offloading.options import DATAFLOW, Platform
from zoo.problems.offloading.solution import Plan, describe
from zoo.problems.offloading.solvers import search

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
        platform.refuse_flags_of_solve()
        require(platform.link_trace is None, "Only evaluate takes --link_trace.")
        self._mix, self._expert_rounds = mix or GraphMix(), expert_rounds
        if rules_given := self._options.get("rules"):
            self._mix = dataclasses.replace(self._mix, rules=[rules_given] * len(self._mix.rules))
        self._own: list[Instance] = []
        if instances:
            self._own, self._held_out, self.test, self.test_description = split_at_random(
                instances,
                STREAMS.validation_rng(),
                _FEWEST_TO_SPLIT,
                _HELD_OUT_SHARE,
                _HELD_OUT_SHARE,
            )
        else:
            self._generate_held_out(validation_graphs, test_apps)
            require(
                DATAFLOW in self._mix.rules or platform.rtt_ms == 0,
                "--rtt_ms counts only under the dataflow rules, which this run does not train on.",
            )
        self._own_by_size = _by_padded_size(self._own)
        self._simulator = OffloadingSimulator()

    def initialize(self, model: Policy, start: Policy | None) -> None:
        super().initialize(model, start)
        self._simulator = simulator_for(model)

    def simulator(self) -> OffloadingSimulator:
        return self._simulator

    def sample(self, draw: Draw) -> Graphs:
        return to_graphs(*self._pick(draw))

    def demonstrate(self, draw: Draw) -> tuple[Graphs, np.ndarray]:
        batch, tasks = self._pick(draw)
        actions = np.zeros((len(batch), tasks), np.int32)
        for row, instance in zip(actions, batch, strict=True):
            plan = search.demonstrate(instance, self._expert_rounds, self._simulator.reorders)
            row[: len(instance.graph)] = as_actions(instance, plan)
        return to_graphs(batch, tasks), actions

    def validation(self, model: Policy) -> Validation:
        batches, best, by_rule = self._validation_set
        one_pass = compile_one_pass(model)

        def measure() -> np.ndarray:
            costs = np.concatenate([one_pass(graphs).cost for graphs in batches])
            return gaps_in_percent(costs, best)

        references = {"best rule": float(gaps_in_percent(by_rule, best).mean())}
        return Validation("% above search", measure, references=references)

    @functools.cached_property
    def _validation_set(self) -> tuple[list[Graphs], np.ndarray, np.ndarray]:
        """Returns the batched graphs, and each one's cost by search and by the best rule."""
        batches, best, by_rule = [], [], []
        for tasks, group in _by_padded_size(self._held_out).items():
            size = max(1, 2**14 // tasks)
            parts = (group[first : first + size] for first in range(0, len(group), size))
            batches += [to_graphs(part, tasks) for part in parts]
            for instance in group:
                starts = search.rule_plans(instance)
                found = search.improve(instance, starts, range(_VALIDATION_ROUNDS))
                best.append(describe(instance, found)["cost"])
                by_rule.append(min(describe(instance, start)["cost"] for start in starts))
        return batches, np.array(best), np.array(by_rule)

    def _generate_held_out(self, validation_graphs: int, test_apps: int) -> None:
        """Generates the validation graphs and, under the dataflow rules, the apps to report on."""
        sizes, rng = self._mix.sizes, STREAMS.validation_rng()
        self._held_out = [
            self._generate(sizes[n % len(sizes)], rng, rng) for n in range(validation_graphs)
        ]
        if DATAFLOW in self._mix.rules:
            rng = np.random.default_rng(_REPORT_STREAM)
            apps = dataclasses.replace(self._mix, rules=[DATAFLOW])
            self.test = [self._generate((10, 30), rng, rng, apps) for _ in range(test_apps)]
            self.test_description = GENERATED_APPS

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
        return Instance(graph, dataclasses.replace(family.platform, **self._options))


def as_actions(instance: Instance, plan: Plan) -> list[int]:
    """Returns the actions that come nearest to a plan, whose next task may be no candidate."""
    ranked = np.argsort(instance.rank_order)
    turn = dict(zip(ranked[list(plan.order)].tolist(), enumerate(plan.offload), strict=True))
    edges = ranked[instance.graph.edges]
    waiting = np.bincount(edges[:, 1], minlength=len(ranked))
    ready, actions = np.flatnonzero(waiting == 0).tolist(), []
    while ready:
        task = min(ready[:CANDIDATES], key=turn.__getitem__)
        actions.append(2 * ready.index(task) + turn[task][1])
        children = edges[edges[:, 0] == task, 1]
        waiting[children] -= 1
        ready = sorted({*ready, *children[waiting[children] == 0].tolist()} - {task})
    return actions


def _padded_size(instance: Instance) -> int:
    """Rounds the size up to 10, 15, 20, 30, 40, 60, ...; above 10, under a third is padding."""
    sizes = (base << doubling for doubling in range(9) for base in (10, 15))
    return next(size for size in sizes if size >= len(instance.graph))


def _by_padded_size(instances: Sequence[Instance]) -> dict[int, list[Instance]]:
    groups = defaultdict(list)
    for instance in instances:
        groups[_padded_size(instance)].append(instance)
    return groups
