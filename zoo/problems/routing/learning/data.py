"""Training data for routing: generated missions, or variations of the user's."""

import dataclasses

import gin
import numpy as np
import tensorflow as tf

from zoo.core import rollout
from zoo.core.learning import Draw, Setup, TrainingData, Validation
from zoo.core.options import make_options
from zoo.core.policy import Policy
from zoo.core.types import Tensor
from zoo.errors import require, require_counts
from zoo.problems.routing import solution
from zoo.problems.routing.generator import MissionMix, flagged_mission
from zoo.problems.routing.instances import Mission, Options
from zoo.problems.routing.learning.simulator import RoutingSimulator
from zoo.problems.routing.learning.tensors import (
    UNARRANGED_SPEC,
    Missions,
    Unarranged,
    arrange,
    stack,
)
from zoo.problems.routing.solvers import rules

_VALIDATION_STREAM, _VALIDATION_BATCH = 7_030, 50
_HELD_OUT_SHARE, _FEWEST_TO_HOLD_OUT = 0.2, 5


@gin.register(module="zoo.routing")
class RoutingData(TrainingData):
    """Draws batches of generated missions, or of random subsets of the tasks in the user's.

    Args:
        setup: The run's missions and options. If it has no missions, `--vehicles`, `--speeds` and
            `--open_routes` can fix the fleet of the generated ones.
        mix: The distribution of generated missions. Its `sizes` also cap the subsets of tasks.
        validation_missions: The number of missions to validate on.
    """

    def __init__(self, setup: Setup, mix: MissionMix | None = None, validation_missions: int = 256):
        require_counts("RoutingData", validation_missions=validation_missions)
        self._mix, self._options = mix or MissionMix(), make_options(Options, setup.options)
        self._own, self._validation_missions = list(setup.instances), validation_missions
        require(all(len(m.tasks) for m in self._own), "A mission with no task teaches nothing.")
        if len(self._own) >= _FEWEST_TO_HOLD_OUT:
            order = np.random.default_rng(_VALIDATION_STREAM).permutation(len(self._own))
            held = round(_HELD_OUT_SHARE * len(order))
            self.test, self._own = (
                [self._own[n] for n in part] for part in np.split(order, [held])
            )
            self.test_description = "held out of the input"
        elif self._own:
            self.test, self.test_description = self._own, "the input, whose tasks were trained on"
        self._arrange = tf.function(arrange, input_signature=[UNARRANGED_SPEC], autograph=False)

    def simulator(self) -> RoutingSimulator:
        return RoutingSimulator()

    def sample(self, draw: Draw) -> Missions:
        sizes = self._sizes()
        size = sizes[int(draw.batch_rng().integers(len(sizes)))]
        return self._arrange(stack([self._mission(size, rng) for rng in draw.row_rngs()], *size))

    def validation(self, model: Policy) -> Validation:
        rng, sizes = np.random.default_rng(_VALIDATION_STREAM), self._sizes()
        count, missions = self._validation_missions, []
        batches: list[Unarranged] = []
        for first in range(0, count, _VALIDATION_BATCH):
            size = sizes[len(batches) % len(sizes)]
            missions += [self._mission(size, rng) for _ in range(count)[first:][:_VALIDATION_BATCH]]
            batches.append(stack(missions[first:], *size))
        units = [mission.legs.max() / mission.speeds.max() for mission in missions]
        by_rule = np.array([solution.durations(m, rules.insertion(m)).max() for m in missions])

        @tf.function(input_signature=[UNARRANGED_SPEC], autograph=False)
        def longest(given: Unarranged) -> Tensor:
            arranged, keys = arrange(given), tf.zeros_like(given.task_count[:, None], tf.uint64)
            state, _ = rollout.play_greedily(model, RoutingSimulator(), arranged, keys)
            return tf.reduce_max(state.duration[:, 0] * arranged.unit, axis=1)

        def measure() -> np.ndarray:
            times = np.concatenate(list(map(longest, batches))) * units
            return 100 * (times + 1e-30) / (by_rule + 1e-30)

        return Validation("% of insertion's time", measure, False, {"insertion": 100.0})

    def _sizes(self) -> list[tuple[int, int]]:
        if self._own:
            tasks, vehicles = np.max([mission.size for mission in self._own], axis=0).tolist()
            return sorted({(min(most, tasks), vehicles) for most, _ in self._mix.sizes})
        speeds = self._options.fleet_speeds()
        return [(most, own if speeds is None else len(speeds)) for most, own in self._mix.sizes]

    def _mission(self, size: tuple[int, int], rng: np.random.Generator) -> Mission:
        if not self._own:
            return flagged_mission(self._mix, size, self._options, rng)
        mission = self._own[rng.integers(len(self._own))]
        count = int(np.ceil(min(size[0], len(mission.tasks)) * rng.uniform(0.6, 1)))
        return dataclasses.replace(mission, tasks=rng.choice(mission.tasks, count, replace=False))
