"""Prints how far training moves the weights, and how far two replicas end from one.

A script, because logical devices must be set up before TensorFlow starts.
"""

import functools

import keras
import numpy as np
import tensorflow as tf

from zoo.algorithms.minibatches import MinibatchUpdate
from zoo.algorithms.ppo import PPO
from zoo.algorithms.reinforce import Reinforce
from zoo.algorithms.reptile import Reptile
from zoo.algorithms.sources import Rollouts
from zoo.core.learning import Setup
from zoo.training.stages import BuiltStage, Stage

import knapsack
from helpers import flat_weights

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

# SGD, because Adam would hide a gradient of the wrong scale.
SGD = keras.optimizers.SGD
shared = {"source": Rollouts, "steps": 2, "optimizer": SGD, "learning_rate": 0.1}
meta = functools.partial(Reptile, tasks=2, inner_optimizer=SGD, inner_learning_rate=0.1)
STAGES = [
    Stage(objective=Reinforce, max_gradient_norm=0.01, **shared),
    Stage(objective=PPO, update=functools.partial(MinibatchUpdate, minibatches=2), **shared),
    Stage(objective=Reinforce, update=meta, **shared),
]


def train(strategy):
    keras.utils.set_random_seed(0)
    with strategy.scope():
        model, data = knapsack.Packer(), knapsack.RandomItems(Setup())
        stages = [BuiltStage(stage, model, data) for stage in STAGES]
    start = flat_weights(model)
    for stage in stages:
        for step in range(2):
            stage.step((0, 0), step)
    return flat_weights(model) - start


one = train(tf.distribute.get_strategy())
two = train(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
print(np.abs(one).max(), np.abs(one - two).max())
