"""A whole problem in one file: which items to pack. docs/adding-a-problem.md walks through it."""

import dataclasses

import gin
import keras
import numpy as np
import tensorflow as tf

from zoo.core import registry, rollout
from zoo.core.learning import TrainingData, Validation
from zoo.core.options import option
from zoo.core.policy import Decision, Policy, masked_categorical
from zoo.core.problem import Endpoint, Problem
from zoo.core.simulator import Simulator, Transition
from zoo.errors import require
from zoo.files import figures, text


@dataclasses.dataclass(frozen=True)
class Options:
    capacity: float = option(2.0, "The most weight that fits, in the items' unit.")


def generate(rngs, options):
    drawn = (rng.uniform(0.1, 1, (2, 10)).astype(np.float32) for rng in rngs)
    return [{"weight": w, "value": v, "capacity": options.capacity} for w, v in drawn]


def stack(instances):
    return {name: np.float32([each[name] for each in instances]) for name in instances[0]}


class Packing(Simulator):
    """Items come one by one. Action 1 packs the item, and is legal only if it fits."""

    def horizon(self, instance):
        return tf.shape(instance["weight"])[1]

    def reset(self, instance, keys):
        room = instance["capacity"][:, None] + tf.zeros_like(keys, tf.float32)
        return {"item": tf.zeros_like(keys, tf.int32), "room": room}

    def observe(self, instance, state):
        weight, value = self._item(instance, state)
        to_come = tf.cast(self.horizon(instance) - state["item"], tf.float32)
        gain = tf.math.asinh(4 * (value - weight))
        features = tf.stack([gain, weight, state["room"] - 1, to_come / 5 - 1], axis=-1)
        return features, tf.stack([tf.ones_like(weight, tf.bool), weight <= state["room"]], -1)

    def step(self, instance, state, action, keys):
        weight, value = self._item(instance, state)
        item, horizon = state["item"] + 1, self.horizon(instance)
        packed = tf.cast(action, tf.float32) * tf.cast(item <= horizon, tf.float32)
        step = Transition(action, packed * value, item <= horizon, item == horizon, item < 0)
        return {"item": item, "room": state["room"] - packed * weight}, step

    def _item(self, instance, state):
        item = tf.minimum(state["item"], self.horizon(instance) - 1)
        return [tf.gather(instance[name], item, batch_dims=1) for name in ("weight", "value")]


@gin.register
@keras.saving.register_keras_serializable(package="knapsack")
class Packer(Policy):
    def __init__(self, width=32):
        super().__init__()
        self.hidden, self.head = keras.layers.Dense(width, "tanh"), keras.layers.Dense(3)
        self.head(self.hidden(tf.zeros([1, 4])))  # Creates the weights.
        self.built = True

    def get_config(self):
        return {"width": self.hidden.units}

    def step(self, encoding, observation, memory):
        outputs, legal = self.head(self.hidden(observation[0])), observation[1]
        return Decision(masked_categorical(outputs[..., :2], legal), outputs[..., 2]), memory


def make_endpoint(policy):
    example = stack(generate(np.random.default_rng(0).spawn(2), Options()))
    spec = {name: tf.TensorSpec([None] * x.ndim, name=name) for name, x in example.items()}

    @tf.function(input_signature=[spec], autograph=False)
    def pack(request):
        keys = tf.zeros_like(request["capacity"], tf.uint64)[:, None]
        _, steps = rollout.play_greedily(policy, Packing(), request, keys)
        return {"packed": steps.executed[:, 0], "total": tf.reduce_sum(steps.reward, [1, 2])}

    return Endpoint(pack, spec, example)


@gin.register
class RandomItems(TrainingData):
    def __init__(self, setup):
        require(not setup.instances, "knapsack trains on generated items only. Leave out --input.")
        self.options = Options(**setup.options)

    def simulator(self):
        return Packing()

    def sample(self, draw):
        return stack(generate(draw.row_rngs(), self.options))

    def validation(self, model):
        cases = stack(generate(np.random.default_rng(1).spawn(200), self.options))
        pack = make_endpoint(model).function
        return Validation("value packed", lambda: pack(cases)["total"], higher_is_better=True)


class Knapsack(Problem):
    name, summary = "knapsack", "which items to pack"
    options, suffixes, metric, higher_is_better = Options, (".json",), "total", True

    def read(self, path, options):
        return self.parse(text.parse_json(text.read_text(path, max_bytes=1 << 20)), options)

    def parse(self, content, options):
        return text.fields(content, "the input", ("weight", "value")) | vars(options)

    def generate(self, count, seed, options):
        return generate(np.random.default_rng([seed, 2]).spawn(count), options)

    def baselines(self, model):
        def first_fit(instance, budget):
            room, packed = instance["capacity"], []
            for weight in instance["weight"]:
                packed.append(int(weight <= room))
                room = room - packed[-1] * weight
            return {"packed": packed, "total": float(np.dot(packed, instance["value"]))}

        return {"first_fit": lambda: first_fit}

    def endpoints(self, network):
        return {"serving_default": make_endpoint(network)}

    def served(self, arguments, predict):
        return lambda instance, _: {k: x[0].tolist() for k, x in predict(stack([instance])).items()}

    def learned(self, network):
        answer = self.served(network.get_config(), make_endpoint(network).predict)
        return dict.fromkeys(self.learned_methods, lambda: answer)

    def plot(self, instance, answer, figure):
        figure.subplots().scatter(instance["weight"], instance["value"], c=answer["packed"])
        figures.set_title(figure, answer, f"a value of {answer['total']:.3g}")


registry.register(Knapsack())
