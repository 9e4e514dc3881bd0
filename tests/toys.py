"""The smallest parts that stand where later problems will: a table, and an outside environment."""

import dataclasses

import keras
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from zoo.core import noise, replicas
from zoo.core.learning import Objective, Source, TrainingData, Validation
from zoo.core.policy import Decision, Policy
from zoo.core.rollout import Trajectory
from zoo.training.checkpoints import Checkpoints
from zoo.training.monitor import Monitor
from zoo.training.stages import BuiltStage
from zoo.training.trainer import Trainer


def train(model, data, stages, folder, seed=0):
    folder.mkdir(exist_ok=True)
    built = [BuiltStage(stage, model, data) for stage in stages]
    checkpoints = Checkpoints(folder / "checkpoints")
    Trainer(model, built, seed, checkpoints, Monitor(folder, built), lambda: None).run()
    return checkpoints.load()[0].history


class Steering(Policy):
    """A continuous action from a position, and a linear model that a table can fit."""

    def __init__(self):
        super().__init__()
        self.line, self.control = (
            keras.layers.Dense(units, kernel_initializer="zeros") for units in (1, 2)
        )
        self.line.build((None, 2))
        self.control.build((None, 1))
        self.built = True

    def step(self, encoding, observation, memory):
        mean, value = tf.unstack(self.control(observation[..., None]), axis=-1)
        return Decision(tfp.distributions.Normal(mean, 0.3), value), memory


class Table(TrainingData):
    """y = 2 a - b."""

    def __init__(self):
        self.x = np.random.default_rng(0).normal(size=(500, 2)).astype(np.float32)
        self.y = self.x @ np.float32([2, -1])

    def sample(self, draw):
        rows = [rng.integers(400) for rng in draw.row_rngs()]
        return self.x[rows], self.y[rows]

    def validation(self, model):
        return Validation("error", lambda: (model.line(self.x[400:])[:, 0] - self.y[400:]) ** 2)


@dataclasses.dataclass
class Regression(Objective):
    """Squared error over a running scale, so that it has state for a checkpoint to keep."""

    model: Steering

    def __post_init__(self):
        self.variables = [keras.Variable(10.0, trainable=False, aggregation="only_first_replica")]

    def prepare(self, batch):
        x, y = batch
        weights = replicas.mean_weights(tf.ones_like(y, tf.bool))
        power = replicas.total(replicas.weighted_sum(y**2, weights))
        self.variables[0].assign(0.9 * self.variables[0] + 0.1 * power)
        return (x, y, weights), {}

    def loss(self, prepared, progress):
        x, y, weights = prepared
        error = replicas.weighted_sum((self.model.line(x)[:, 0] - y) ** 2, weights)
        return error / self.variables[0], {}


class Drift(Source):
    """An environment in NumPy that runs on between batches: steer a drifting point to 0."""

    batch_size, length = 16, 8

    def __init__(self, model, data):
        self.position = np.linspace(-1, 1, self.batch_size, dtype=np.float32)[:, None]

        @tf.function
        def act(position, keys):
            decision, _ = model.step((), position, ())
            action = noise.sample(decision.distribution, keys)
            return action, decision.distribution.log_prob(action), decision.value

        self.act = act

    def fetch(self, draw):
        rng, keys, steps = draw.batch_rng(), draw.row_keys()[:, None], []
        for time in range(self.length + 1):
            seen = self.position
            action, log_prob, value = map(np.array, self.act(seen, noise.fold(keys, time)))
            executed = np.clip(action, -1.5, 1.5)
            steps.append((seen, action, log_prob, value, executed, -((seen + executed) ** 2)))
            self.position = np.float32((seen + executed) / 2 + rng.normal(0, 0.5, seen.shape))
        stacked = [np.stack(column, axis=2) for column in zip(*steps, strict=True)]
        seen, action, log_prob, value, executed, reward = (x[:, :, :-1] for x in stacked)
        never = np.zeros_like(reward, bool)
        flags = ~never, never, never | (np.arange(self.length) == self.length - 1)
        next_value = stacked[3][:, :, 1:]
        return Trajectory(
            (), (), seen, action, log_prob, value, next_value, executed, reward, *flags
        )

    def get_state(self):
        return {"position": self.position}

    def set_state(self, state):
        self.position = state["position"]


def steering_validation(model, data):
    start = tf.linspace(-1.0, 1.0, 21)
    return Validation(
        "miss", lambda: (start + model.step((), start, ())[0].distribution.mode()) ** 2
    )
