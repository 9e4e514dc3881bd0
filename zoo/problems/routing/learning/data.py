"""Training data for routing: generated missions, or variations of the user's."""

from collections.abc import Callable
from typing import NamedTuple

import gin
import numpy as np
import tensorflow as tf

from zoo.core import rollout
from zoo.core.learning import Draw, Setup, TrainingData, Validation
from zoo.core.options import make_options
from zoo.core.policy import Policy
from zoo.core.splits import split_at_random
from zoo.core.types import Tensor
from zoo.errors import require, require_counts
from zoo.problems.routing.generator import STREAMS, MissionMix, flagged_mission, with_constraints
from zoo.problems.routing.instances.missions import Mission
from zoo.problems.routing.instances.objectives import Objective
from zoo.problems.routing.instances.options import Options
from zoo.problems.routing.learning.plans import Score
from zoo.problems.routing.learning.simulator import RoutingSimulator
from zoo.problems.routing.learning.tensors import GIVEN_SPEC, Given, Missions, arrange, stack
from zoo.problems.routing.solution.answers import rank
from zoo.problems.routing.solvers import rules

_VALIDATION_BATCH = 50
_HELD_OUT_SHARE, _FEWEST_TO_HOLD_OUT = 0.2, 5
_PERCENT_PER_UNSERVED = 20


class _Kind(NamedTuple):
    """A batch's most tasks and vehicles, and what draws one of its missions."""

    size: tuple[int, int]
    draw: Callable[[tuple[int, int], np.random.Generator], Mission]


@gin.register(module="zoo.routing")
class RoutingData(TrainingData):
    """Draws batches of generated missions, or of random subsets of the tasks in the user's.

    Args:
        setup: The run's missions and options. If it has no missions, flags can fix the fleet and
            the objective of the generated ones.
        mix: The distribution of generated missions. Its `sizes` also cap the subsets of tasks.
        validation_missions: The number of missions to validate on.
    """

    def __init__(self, setup: Setup, mix: MissionMix | None = None, validation_missions: int = 256):
        require_counts("RoutingData", validation_missions=validation_missions)
        self._mix, self._options = mix or MissionMix(), make_options(Options, setup.options)
        self._own, self._validation_missions = list(setup.instances), validation_missions
        require(
            all(len(m.tasks) for m in self._own),
            "A mission has no tasks, so it cannot be used for training.",
        )
        if self._own:
            self._own, _, self.test, self.test_description = split_at_random(
                self._own, STREAMS.validation_rng(), _FEWEST_TO_HOLD_OUT, _HELD_OUT_SHARE
            )
        self._arrange = tf.function(arrange, input_signature=[GIVEN_SPEC], autograph=False)

    def simulator(self) -> RoutingSimulator:
        return RoutingSimulator()

    def sample(self, draw: Draw) -> Missions:
        kinds = self._kinds()
        size, make = kinds[int(draw.batch_rng().integers(len(kinds)))]
        missions = [make(size, rng) for rng in draw.row_rngs()]
        arranged: Missions = self._arrange(stack(missions, *size))
        return arranged

    def validation(self, model: Policy) -> Validation:
        """Compares with `insertion`. Each more unserved task counts as 20% of that rule's cost."""
        rng, kinds = STREAMS.validation_rng(), self._kinds()
        count, missions = self._validation_missions, []
        batches: list[Given] = []
        for first in range(0, count, _VALIDATION_BATCH):
            size, make = kinds[len(batches) % len(kinds)]
            missions += [make(size, rng) for _ in range(min(_VALIDATION_BATCH, count - first))]
            batches.append(stack(missions[first:], *size))
        left_out, by_rule, _ = np.array([rank(m, rules.insertion(m)) for m in missions]).T
        by_rule -= [0 if m.objective.by_distance else m.limits.available.min() for m in missions]

        @tf.function(input_signature=[GIVEN_SPEC], autograph=False)
        def play(given: Given) -> Tensor:
            arranged, keys = arrange(given), tf.zeros_like(given.task_count[:, None], tf.uint64)
            plan = rollout.play_greedily(model, RoutingSimulator(), arranged, keys)[0].plan
            score, top_speed = Score.of(arranged, plan), tf.reduce_max(given.speed, axis=1)
            unit = arranged.unit[:, 0] * tf.where(given.by_distance, top_speed, 1)
            return tf.stack([score.unserved[:, 0], score.cost(arranged)[:, 0] * unit])

        def measure() -> np.ndarray:
            unserved, costs = np.concatenate([play(batch) for batch in batches], axis=1)
            share = (costs + 1e-30) / (by_rule + 1e-30)
            return np.asarray(100 * share + _PERCENT_PER_UNSERVED * (unserved - left_out))

        return Validation("% of insertion's cost", measure, False, {"insertion": 100.0})

    def _kinds(self) -> list[_Kind]:
        mix, speeds = self._mix, self._options.fleet_speeds()
        if self._own:
            tasks, vehicles = np.max([mission.size for mission in self._own], axis=0).tolist()
            is_limited = any(mission.limits.stated for mission in self._own)
            sizes = (is_limited and mix.constrained_sizes) or mix.sizes or mix.constrained_sizes
            largest = sorted({min(most, tasks) for most, _ in sizes or mix.delivery_sizes})
            return [_Kind((most, vehicles), self._subset) for most in largest]
        kinds = [_Kind(size, self._free) for size in mix.sizes]
        kinds += [_Kind(size, self._constrained) for size in mix.constrained_sizes]
        if speeds is not None:
            return [_Kind((tasks, len(speeds)), make) for (tasks, _), make in kinds]
        make = mix.delivery if self._options.goal() == Objective() else self._free
        return kinds + [_Kind(size, make) for size in mix.delivery_sizes]

    def _free(self, size: tuple[int, int], rng: np.random.Generator) -> Mission:
        return flagged_mission(self._mix, size, self._options, rng)

    def _constrained(self, size: tuple[int, int], rng: np.random.Generator) -> Mission:
        return with_constraints(self._free(size, rng), rng)

    def _subset(self, size: tuple[int, int], rng: np.random.Generator) -> Mission:
        mission = self._own[rng.integers(len(self._own))]
        count = int(np.ceil(min(size[0], len(mission.tasks)) * rng.uniform(0.6, 1)))
        return mission.with_tasks(rng.choice(len(mission.tasks), count, replace=False))
