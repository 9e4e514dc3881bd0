"""A whole problem in one file: which items to pack. docs/adding-a-problem.md walks through it.

An instance is a dict with the items' `weight` and `value`, and the knapsack's `capacity`. In
shapes, B counts instances, R counts the rollouts of one instance, and N counts items.
"""

import dataclasses

import gin
import keras
import numpy as np
import tensorflow as tf

from zoo.core import registry, rollout
from zoo.core.learning import TrainingData, Validation
from zoo.core.options import option
from zoo.core.policy import Decision, MaskedCategorical, Policy
from zoo.core.problem import Problem
from zoo.core.simulator import Simulator, Transition
from zoo.core.task import Task
from zoo.errors import require
from zoo.exporting import rows
from zoo.exporting.schema import Input, Signature
from zoo.files import figures, text

ITEMS, FEATURES = 10, 4
VALIDATION_SEED, TEST_STREAM = 1, 2
PER_ITEM = Input(np.float32, (None,))
SIGNATURE = Signature({"weight": PER_ITEM, "value": PER_ITEM, "capacity": Input(np.float32)})
stack = SIGNATURE.request  # Joins instances into one batch, which is also a request to the export.


@dataclasses.dataclass(frozen=True)
class Options:
    """Each field becomes a flag of `train`, `evaluate` and `solve`."""

    capacity: float = option(2.0, "The most weight that fits, in the items' unit.")


def generate(rngs, options):
    """Draws one random instance from each generator."""
    instances = []
    for rng in rngs:
        weight, value = rng.uniform(0.1, 1, (2, ITEMS)).astype(np.float32)
        instances.append({"weight": weight, "value": value, "capacity": options.capacity})
    return instances


class Packing(Simulator):
    """Offers the items one by one. Action 1 packs the item, and is legal only if it fits."""

    def horizon(self, instance):
        return tf.shape(instance["weight"])[1]

    def reset(self, instance, keys):
        """The state is the number of the item on offer and the room that is left, both [B, R]."""
        room = instance["capacity"][:, None] + tf.zeros_like(keys, tf.float32)
        return {"item": tf.zeros_like(keys, tf.int32), "room": room}

    def observe(self, instance, state):
        """Returns the features, each scaled to about -1 to 1, and the mask of legal actions."""
        weight, value = self._item_on_offer(instance, state)
        to_come = tf.cast(self.horizon(instance) - state["item"], tf.float32)
        gain = tf.math.asinh(4 * (value - weight))
        features = tf.stack([gain, weight, state["room"] - 1, to_come / 5 - 1], axis=-1)
        may_skip, may_pack = tf.ones_like(weight, tf.bool), weight <= state["room"]
        return features, tf.stack([may_skip, may_pack], axis=-1)

    def step(self, instance, state, action, keys):
        weight, value = self._item_on_offer(instance, state)
        item, horizon = state["item"] + 1, self.horizon(instance)
        # A finished episode may be stepped again, and must then change nothing.
        is_running = item <= horizon
        packed = tf.cast(action, tf.float32) * tf.cast(is_running, tf.float32)
        transition = Transition(
            executed=action,
            reward=packed * value,
            valid=is_running,
            terminated=item == horizon,
            truncated=tf.zeros_like(is_running),
        )
        return {"item": item, "room": state["room"] - packed * weight}, transition

    def _item_on_offer(self, instance, state):
        item = tf.minimum(state["item"], self.horizon(instance) - 1)
        return [tf.gather(instance[name], item, batch_dims=1) for name in ("weight", "value")]


@gin.register
@keras.saving.register_keras_serializable(package="knapsack")
class Packer(Policy):
    """One hidden layer that gives the logits of skipping and packing, and the critic's value."""

    def __init__(self, width=32, **kwargs):
        super().__init__(**kwargs)
        self.hidden = keras.layers.Dense(width, "tanh", name="hidden")
        self.head = keras.layers.Dense(3, name="head")
        self.hidden.build((None, FEATURES))
        self.head.build((None, width))
        self.finish_building()

    def step(self, encoding, observation, memory):
        features, legal = observation
        outputs = self.head(self.hidden(features))
        return Decision(MaskedCategorical(outputs[..., :2], legal), outputs[..., 2]), memory


def make_endpoint(policy):
    """Builds the export's endpoint, which plays one greedy episode inside the graph."""

    def pack(batch):
        # One rollout for each instance. Greedy play draws nothing, so any keys will do.
        keys = tf.zeros_like(batch["capacity"], tf.uint64)[:, None]
        _, steps = rollout.play_greedily(policy, Packing(), dict(batch), keys)
        return {"packed": steps.executed[:, 0], "total": tf.reduce_sum(steps.reward, [1, 2])}

    example = stack(generate(np.random.default_rng(0).spawn(2), Options()))
    return rows.all_at_once(SIGNATURE, pack, example)


def ask_export(predict):
    """Returns a method that sends an instance to the export, here or on a server."""

    def method(instance, budget):
        reply = predict(stack([instance]))
        return {name: values[0].tolist() for name, values in reply.items()}

    return method


@gin.register
class RandomItems(TrainingData):
    """Draws fresh instances for every batch, and validates on 200 fixed ones."""

    def __init__(self, setup):
        require(not setup.instances, "knapsack trains on generated items only. Leave out --input.")
        self.options = Options(**setup.options)

    def simulator(self):
        return Packing()

    def sample(self, draw):
        return stack(generate(draw.row_rngs(), self.options))

    def validation(self, model):
        cases = stack(generate(np.random.default_rng(VALIDATION_SEED).spawn(200), self.options))
        pack = make_endpoint(model).function
        return Validation("value packed", lambda: pack(cases)["total"], higher_is_better=True)


class KnapsackTask(Task):
    """The half of the problem that needs TensorFlow."""

    def methods(self, network):
        """There is no search here, so `policy`, `export` and `best` are the same."""
        method = ask_export(make_endpoint(network).predict)
        return dict.fromkeys(Knapsack.learned_methods, lambda: method)

    def endpoints(self, network):
        return {"serving_default": make_endpoint(network)}

    def network_inputs(self, network, instance):
        return rollout.first_inputs(Packing(), stack([instance]))


def first_fit(instance, budget):
    """The classical rule to compare with, which packs every item that still fits."""
    room, packed = instance["capacity"], []
    for weight in instance["weight"]:
        packed.append(int(weight <= room))
        room = room - packed[-1] * weight
    return {"packed": packed, "total": float(np.dot(packed, instance["value"]))}


class Knapsack(Problem):
    name = "knapsack"
    summary = "which items to pack"
    options = Options
    metric, higher_is_better = "total", True

    def load_task(self):
        return KnapsackTask()

    def read(self, path, options):
        return self.parse(text.parse_json(text.read_text(path, max_bytes=1 << 20)), options)

    def parse(self, content, options):
        return text.fields(content, "the input", ("weight", "value")) | vars(options)

    def generate(self, count, seed, options):
        return generate(np.random.default_rng([seed, TEST_STREAM]).spawn(count), options)

    def solvers(self, model):
        return {"first_fit": lambda: first_fit}

    def served(self, arguments, predict):
        return ask_export(predict)

    def plot(self, instance, answer, figure):
        axes = figure.subplots()
        axes.scatter(instance["weight"], instance["value"], c=answer["packed"])
        axes.set(xlabel="weight", ylabel="value")
        figures.set_title(figure, answer, f"a value of {answer['total']:.3g}")


registry.register(Knapsack())
