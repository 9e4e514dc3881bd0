"""Training data for control: a TensorFlow version of the task if there is one, else Gymnasium."""

import logging

import gin
import numpy as np

from zoo.core.learning import Draw, Setup, TrainingData, Validation
from zoo.core.options import make_options
from zoo.core.problem import Budget
from zoo.core.simulator import Simulator
from zoo.errors import require, require_counts
from zoo.problems.control import environments
from zoo.problems.control.instances import Episodes, Options, Spaces
from zoo.problems.control.learning import export, requests
from zoo.problems.control.learning.network import ControlPolicy
from zoo.problems.control.learning.simulator import TASKS, ControlSimulator

_log = logging.getLogger(__name__)

_VALIDATION_STREAM = 7_030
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
    """

    def __init__(
        self,
        setup: Setup,
        steps: int = 200,
        simulate: bool = True,
        anywhere_share: float = 0.5,
        validation_episodes: int = 64,
    ):
        require(not setup.instances, "Control learns by playing. Give --env, and no --input.")
        require_counts("ControlData", steps=steps, validation_episodes=validation_episodes)
        self.options, self.steps = make_options(Options, setup.options), steps
        self.task = TASKS.get(self.options.env) if simulate else None
        self._anywhere_share = anywhere_share
        self._held_out = Episodes.drawn(self.options, validation_episodes, _VALIDATION_STREAM)
        with environments.make(self.options) as env:
            spaces = environments.spaces_of(env, self.options.env)
            self._wandered, rewards = environments.wander(env, _WANDERING_STEPS)
        require(
            bool(np.isfinite(self._wandered).all() and np.isfinite(rewards).all()),
            f"{self.options.env} gives observations or rewards that are not finite.",
        )
        require(
            setup.start is None or Spaces.of(setup.start.record.arguments) == spaces,
            f"--init is for an environment with other spaces than {self.options.env}.",
        )
        self.reward_scale = _STEPS_PER_UNIT * float(np.sqrt(np.mean(rewards**2))) or 1.0
        self.model_arguments = {"spaces": vars(spaces)}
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
        play = requests.by_export(export.make_endpoint(model).predict)
        return Validation("return", lambda: play(self._held_out, Budget())["returns"], True)
