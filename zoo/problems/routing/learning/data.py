"""Training data for routing: generated missions, or variations of the user's."""

import functools
from collections.abc import Callable
from typing import Any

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
from zoo.problems.routing.instances.options import Options
from zoo.problems.routing.learning import plans
from zoo.problems.routing.learning.simulator import RoutingSimulator
from zoo.problems.routing.learning.tensors import GIVEN_SPEC, Given, Missions, arrange, stack
from zoo.problems.routing.solution.answers import rank
from zoo.problems.routing.solvers import rules

_VALIDATION_BATCH = 50
_HELD_OUT_SHARE, _FEWEST_TO_HOLD_OUT = 0.2, 5
_PERCENT_PER_UNSERVED = 20

_Kind = tuple[int, int, bool]
"""A batch's most tasks, its most vehicles, and whether its missions have constraints."""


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
        require(
            all(len(m.tasks) for m in self._own),
            "A mission has no tasks, so it cannot be used for training.",
        )
        if self._own:
            self._own, _, self.test, self.test_description = split_at_random(
                self._own, STREAMS.validation_rng(), _FEWEST_TO_HOLD_OUT, _HELD_OUT_SHARE
            )
        self._arrange = _compile(arrange)

    def simulator(self) -> RoutingSimulator:
        return RoutingSimulator()

    def sample(self, draw: Draw) -> Missions:
        kinds = self._kinds()
        kind = kinds[int(draw.batch_rng().integers(len(kinds)))]
        missions = [self._mission(kind, rng) for rng in draw.row_rngs()]
        tasks, vehicles, is_constrained = kind
        arranged: Missions = self._arrange[is_constrained](stack(missions, tasks, vehicles))
        return arranged

    def validation(self, model: Policy) -> Validation:
        """Compares with `insertion`. Each more unserved task counts as 20% of that rule's time."""
        rng, kinds = STREAMS.validation_rng(), self._kinds()
        count, missions = self._validation_missions, []
        batches: list[tuple[bool, Given]] = []
        for first in range(0, count, _VALIDATION_BATCH):
            tasks, vehicles, is_constrained = kind = kinds[len(batches) % len(kinds)]
            size = min(_VALIDATION_BATCH, count - first)
            missions += [self._mission(kind, rng) for _ in range(size)]
            batches.append((is_constrained, stack(missions[first:], tasks, vehicles)))
        units = [(mission.legs.max() or 1) / mission.speeds.max() for mission in missions]
        origins = [mission.limits.available.min() for mission in missions]
        left_out, by_rule, _ = np.array([rank(m, rules.insertion(m)) for m in missions]).T

        @_compile
        def play(given: Given, constrained: bool) -> Tensor:
            arranged = arrange(given, constrained)
            keys = tf.zeros_like(given.task_count[:, None], tf.uint64)
            plan = rollout.play_greedily(model, RoutingSimulator(), arranged, keys)[0].plan
            longest = tf.reduce_max(plan.duration[:, 0] * arranged.unit, axis=1)
            return tf.stack([plans.unserved(arranged, plan)[:, 0], longest])

        def measure() -> np.ndarray:
            unserved, times = np.concatenate([play[kind](batch) for kind, batch in batches], axis=1)
            share = (times * units + 1e-30) / (by_rule - origins + 1e-30)
            return np.asarray(100 * share + _PERCENT_PER_UNSERVED * (unserved - left_out))

        return Validation("% of insertion's time", measure, False, {"insertion": 100.0})

    def _kinds(self) -> list[_Kind]:
        mix, speeds = self._mix, self._options.fleet_speeds()
        if self._own:
            tasks, vehicles = np.max([mission.size for mission in self._own], axis=0).tolist()
            is_constrained = any(mission.constraints for mission in self._own)
            sizes = (is_constrained and mix.constrained_sizes) or mix.sizes or mix.constrained_sizes
            return sorted({(min(most, tasks), vehicles, is_constrained) for most, _ in sizes})
        return [
            (most, own if speeds is None else len(speeds), is_constrained)
            for sizes, is_constrained in ((mix.sizes, False), (mix.constrained_sizes, True))
            for most, own in sizes
        ]

    def _mission(self, kind: _Kind, rng: np.random.Generator) -> Mission:
        tasks, vehicles, is_constrained = kind
        if not self._own:
            mission = flagged_mission(self._mix, (tasks, vehicles), self._options, rng)
            return with_constraints(mission, rng) if is_constrained else mission
        mission = self._own[rng.integers(len(self._own))]
        count = int(np.ceil(min(tasks, len(mission.tasks)) * rng.uniform(0.6, 1)))
        return mission.with_tasks(rng.choice(len(mission.tasks), count, replace=False))


def _compile(function: Callable[..., Any]) -> dict[bool, Callable[[Given], Any]]:
    """Compiles a function for batches of any size, once for each value of `constrained`."""
    trace = functools.partial(tf.function, input_signature=[GIVEN_SPEC], autograph=False)
    return {kind: trace(functools.partial(function, constrained=kind)) for kind in (False, True)}
