"""Training data for control: a TensorFlow version of the task if there is one, else Gymnasium."""

import dataclasses
import logging

import gin
import numpy as np

from zoo.core.learning import Draw, Setup, TrainingData, Validation
from zoo.core.methods import Budget
from zoo.core.options import make_options
from zoo.core.simulator import Simulator
from zoo.errors import require, require_counts
from zoo.problems.control import environments, signature
from zoo.problems.control.environments.checking import check
from zoo.problems.control.instances import STREAMS, Episodes, Options
from zoo.problems.control.learning import export
from zoo.problems.control.learning.network import ControlPolicy
from zoo.problems.control.learning.simulator import TASKS, ControlSimulator
from zoo.problems.control.spaces import MASK, Spaces

_log = logging.getLogger(__name__)

_WANDERING_STEPS = 2_000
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
        require_counts("ControlData", steps=steps, validation_episodes=validation_episodes)
        self.options, self.steps = make_options(Options, setup.options), steps
        self.task = TASKS.get(self.options.env) if simulate else None
        self._anywhere_share = anywhere_share
        self._held_out = Episodes.drawn(self.options, validation_episodes, STREAMS.validation)
        with environments.make(self.options) as env:
            spaces = environments.spaces_of(env, self.options.env)
            may_mask = action_masks and bool(spaces.action_ranges)
            rows, rewards = environments.wander(env, _WANDERING_STEPS, may_mask)
            is_masked = may_mask and env.has_given_mask
        self._wandered, masks = np.split(rows.reshape(len(rows), -1), [spaces.observation_size], 1)
        require(
            not is_masked or masks.sum(axis=1).max() > len(spaces.action_ranges),
            f"The action mask of {self.options.env} never leaves a choice. For MultiBinary, give "
            "two values for each switch: whether it may be off, and whether it may be on.",
        )
        require(
            bool(np.isfinite(self._wandered).all() and np.isfinite(rewards).all()),
            f"{self.options.env} gives observations or rewards that are not finite.",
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
        check(self.options)
        _log.info(
            "%s is played in %s.", self.options.env, "TensorFlow" if self.task else "Gymnasium"
        )

    def initialize(self, model: ControlPolicy, start: ControlPolicy | None) -> None:
        model.normalize_like(self._wandered)
        super().initialize(model, start)

    def simulator(self) -> Simulator:
        if self.task is None:
            return super().simulator()
        return ControlSimulator(self.task, self.steps, self.reward_scale)

    def sample(self, draw: Draw) -> np.ndarray:
        return draw.row_keys() / 2.0**64 < self._anywhere_share

    def validation(self, model: ControlPolicy) -> Validation:
        play = signature.by_export(export.make_endpoint(model).predict, model.spaces)
        return Validation("return", lambda: play(self._held_out, Budget())["returns"], True)
