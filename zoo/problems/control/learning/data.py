"""Training data for control: a TensorFlow version of the task if there is one, else Gymnasium."""

import dataclasses
import logging

import gin
import numpy as np

from zoo.core.learning import Draw, Setup, StepBudget, TrainingData, Validation
from zoo.core.methods import Budget
from zoo.core.options import make_options
from zoo.core.simulator import Simulator
from zoo.errors import require, require_counts, require_whole
from zoo.problems.control import environments
from zoo.problems.control.environments.checking import check
from zoo.problems.control.environments.controllers import new_controller
from zoo.problems.control.instances import STREAMS, Episodes, Options, draw_seeds
from zoo.problems.control.learning import export
from zoo.problems.control.learning.base import ControlNetwork
from zoo.problems.control.learning.simulator import TASKS, ControlSimulator
from zoo.problems.control.spaces import MASK, Spaces

_log = logging.getLogger(__name__)

_WANDERING_STEPS = 100, 2_000
# The shares of --total_steps for random play, and for the report. The report gets more, up to its
# second share, if a whole episode for each method would not fit otherwise.
_WANDERING_SHARE, _REPORT_SHARES = 0.02, (0.05, 0.2)
_REPORT_EPISODES = 100
# Rewards are scaled so that this many typical rewards sum to 1.
_STEPS_PER_UNIT = 20


@gin.register(module="zoo.control")
class ControlData(TrainingData):
    """A Gymnasium environment to train in. Random play first fixes observation and reward scales.

    Args:
        setup: Its `env` flag names the environment.
        steps: The number of steps that each copy of the environment takes per batch.
        simulate: Whether to use the TensorFlow version of a task that has one.
        anywhere_share: In the TensorFlow version, the fraction of episodes that start from a random
            state, which helps the policy find distant goals.
        validation_episodes: The number of validation episodes, always played in Gymnasium itself.
            With 0, `--total_steps` or `--copies=1`, the episodes of training serve instead.
        action_masks: Whether to honour the environment's action mask, if it gives one.
    """

    def __init__(
        self,
        setup: Setup,
        steps: int = 200,
        simulate: bool = True,
        anywhere_share: float = 0.5,
        validation_episodes: int = 64,
        action_masks: bool = False,
    ):
        require(not setup.instances, "Control learns by playing. Give --env, and no --input.")
        require_counts("ControlData", steps=steps)
        require_whole("ControlData.validation_episodes", validation_episodes, low=0)
        self.options = options = make_options(Options, setup.options)
        self.steps, self._anywhere_share, total = steps, anywhere_share, options.total_steps
        wandering = int(np.clip(_WANDERING_SHARE * (total or np.inf), *_WANDERING_STEPS))
        with environments.make(options) as env:
            spaces = environments.spaces_of(env, options.env)
            may_mask = action_masks and bool(spaces.action_ranges)
            rows, rewards, self.is_slow = environments.wander(env, wandering, may_mask)
            is_masked, time_limit = may_mask and env.has_given_mask, env.time_limit
            if options.baseline:  # A faulty one should not wait for the report to be found.
                env.begin(0)
                new_controller(env)()
        self._wandered, masks = np.split(rows, [spaces.observation_size], axis=1)
        require(
            not is_masked or masks.sum(axis=1).max() > len(spaces.action_ranges),
            f"The action mask of {self.options.env} never leaves a choice. For MultiBinary, give "
            "two values for each switch: whether it may be off, and whether it may be on.",
        )
        require(
            setup.start is None or not spaces.differs_in(Spaces.of(setup.start.record.arguments)),
            f"--init is for an environment with other spaces than {self.options.env}.",
        )
        self.reward_scale = _STEPS_PER_UNIT * float(np.sqrt(np.mean(rewards**2))) or 1.0
        spaces = dataclasses.replace(spaces, is_masked=is_masked or None)
        require(
            not is_masked
            or all(x.size == spaces.mask_size for x in spaces.inputs if x.name == MASK),
            f"The observation's {MASK} must hold {spaces.mask_size} values, one for each choice.",
        )
        self.model_arguments = {"spaces": spaces.as_json()}
        spent = wandering + check(options)
        if total:
            self._ration(total, spent, time_limit, fine_tunes=setup.start is not None)
        if total or options.copies == 1:  # Validation would need steps, or a second copy.
            validation_episodes = 0
        seeds = draw_seeds(validation_episodes, STREAMS.validation)
        self._held_out = Episodes(options, seeds, is_slow=self.is_slow)
        self.task = TASKS.get(options.env) if simulate and seeds and not options.copies else None
        self.validates_by_training = not seeds
        self.ended: dict[int, list[float]] = {}
        """The returns of each copy's training episodes since the last validation."""
        _log.info("%s is played in %s.", options.env, "TensorFlow" if self.task else "Gymnasium")

    def initialize(self, model: ControlNetwork, start: ControlNetwork | None) -> None:
        model.normalize_like(self._wandered)
        model.is_pretrained = start is not None
        super().initialize(model, start)

    def simulator(self) -> Simulator:
        if self.task is None:
            return super().simulator()
        return ControlSimulator(self.task, self.steps, self.reward_scale)

    def sample(self, draw: Draw) -> np.ndarray:
        return draw.row_keys() / 2.0**64 < self._anywhere_share

    def validation(self, model: ControlNetwork) -> Validation:
        if self.validates_by_training:
            return Validation("return", self._take_ended, True, is_fixed=False)
        play = export.make_method(model)
        return Validation("return", lambda: play(self._held_out, Budget())["returns"], True)

    def _take_ended(self) -> np.ndarray:
        returns = [total for copy in sorted(self.ended) for total in self.ended[copy]]
        self.ended.clear()
        return np.array(returns)

    def _ration(self, total: int, spent: int, time_limit: int, fine_tunes: bool) -> None:
        """Sets steps aside for the report, which plays the policy, `random` and any others."""
        methods = 2 + bool(self.options.baseline) + fine_tunes
        usual, most = (int(share * total / methods) for share in _REPORT_SHARES)
        each = min(max(usual // time_limit, 1) * time_limit, most)
        self.budget = StepBudget(total, spent, methods * each)
        options = dataclasses.replace(self.options, max_steps=min(time_limit, each))
        seeds = draw_seeds(_REPORT_EPISODES, STREAMS.test, 0)
        self.test = [Episodes(options, seeds, is_slow=self.is_slow, most_steps=each)]
