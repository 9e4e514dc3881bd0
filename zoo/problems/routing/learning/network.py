"""The network: tasks and vehicles are encoded once, and a pointer picks a leg for each task."""

from typing import Any, NamedTuple

import gin
import keras
import tensorflow as tf

from zoo.core.policy import Decision, MaskedCategorical, Policy, Scores
from zoo.core.types import Nest, Tensor
from zoo.errors import require, require_counts
from zoo.layers.attention import UNRELATED, RelationalBlock
from zoo.layers.mlp import MLP
from zoo.problems.routing.learning.constraint_features import CONSTRAINT_SIZE
from zoo.problems.routing.learning.features import CANDIDATE_SIZE, View
from zoo.problems.routing.learning.objective_features import OBJECTIVE_SIZE
from zoo.problems.routing.learning.tensors import Missions, single

_LOGIT_SCALE = 6.0
_HEADS, _GLIMPSE_SIZE = 2, 8
# In the encoder, a task attends to those within these multiples of its radius, and to vehicles.
_RINGS = (0.3, 0.6, 0.999, 1.5, 2.5)
_TO_VEHICLE, _FROM_VEHICLE, _RELATIONS = range(len(_RINGS) + 1, len(_RINGS) + 4)


class Encoding(NamedTuple):
    tasks: Tensor
    vehicles: Tensor
    keys: Tensor
    values: Tensor
    """The keys and values through which the decoder's vehicles attend to the tasks."""
    is_limited: Tensor
    has_costs: Tensor
    """1 if distance or vehicles count, or else 0; `[B, 1, 1, 1, 1]`, like `is_limited`."""


@gin.register(module="zoo.routing")
@keras.saving.register_keras_serializable(package="zoo")
class RoutingPolicy(Policy):
    """Builds routes by inserting one task at a time, for any numbers of tasks and vehicles.

    Args:
        width: The size of the decoder's hidden layers.
        encoder_width: The size of a task's or a vehicle's embedding.
        attends: Whether to use attention. Without it, the decoder sees only plain embeddings.
        rule_prior: The weight of an insertion rule. With 1, the untrained policy is that rule.
        cost_width: The size of the hidden layer that sees the cost of distance and of vehicles.
    """

    def __init__(
        self,
        width: int = 64,
        encoder_width: int = 16,
        attends: bool = True,
        rule_prior: float = 1.0,
        cost_width: int = 64,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        require_counts(
            "RoutingPolicy", width=width, encoder_width=encoder_width, cost_width=cost_width
        )
        require(encoder_width % _HEADS == 0, "RoutingPolicy.encoder_width must be even.")
        self.width, self.encoder_width = width, encoder_width
        self.attends, self.rule_prior = attends, rule_prior
        self.task_encoder = MLP(4, encoder_width, encoder_width, name="task_encoder")
        self.vehicle_encoder = MLP(4, encoder_width, encoder_width, name="vehicle_encoder")
        self.from_task = MLP(encoder_width, width, name="from_task")
        self.from_vehicle = MLP(encoder_width, width, name="from_vehicle")
        if attends:
            self.block = RelationalBlock(encoder_width, _HEADS, _RELATIONS, name="block")
            self.key_value = MLP(encoder_width, 2 * _GLIMPSE_SIZE, name="key_value")
            self.ask = MLP(width, _GLIMPSE_SIZE, name="ask")
            self.from_glimpse = MLP(_GLIMPSE_SIZE, width, name="from_glimpse")
        self.candidate = MLP(CANDIDATE_SIZE, width, name="candidate")
        self.mix = MLP(width, width, name="mix")
        self.fleet = MLP(2 * width, width, name="fleet")
        self.key = MLP(width, width // 2 + 1, name="key")
        self.query = MLP(2 * width, width // 2 + 1, starts_at_zero=True, name="query")
        self._build_context(cost_width)
        self.finish_building()

    def _build_context(self, cost_width: int) -> None:
        width, features = self.width, CANDIDATE_SIZE + CONSTRAINT_SIZE + OBJECTIVE_SIZE + 1
        self.from_constraints = MLP(CONSTRAINT_SIZE, width, width, name="from_constraints")
        self.from_rule = MLP(1, width, name="from_rule")
        self.trust = MLP(2 * width, 1, starts_at_zero=True, name="trust")
        self.from_costs = MLP(features, cost_width, width, starts_at_zero=True, name="from_costs")

    def encode(self, instance: Missions) -> Encoding:
        tasks = self.task_encoder(_task_features(instance))
        vehicles = self.vehicle_encoder(_vehicle_features(instance))
        keys = values = tasks
        if self.attends:
            both = self.block(tf.concat([tasks, vehicles], axis=1), _relations(instance))
            tasks, vehicles = both[:, : instance.size[0]], both[:, instance.size[0] :]
            keys, values = tf.split(self.key_value(tasks), 2, axis=-1)
        has_costs = instance.by_distance | (instance.vehicle_cost > 0)
        gates = (single(x)[..., None, None] for x in (instance.is_limited, has_costs))
        return Encoding(self.from_task(tasks), self.from_vehicle(vehicles), keys, values, *gates)

    def step(self, encoding: Encoding, observation: View, memory: Nest) -> tuple[Decision, Nest]:
        task = tf.gather(encoding.tasks, observation.task, batch_dims=1)
        context = task[:, :, None] + encoding.vehicles[:, None]
        hidden = self.candidate(observation.candidates) + context[:, :, :, None]
        hidden = tf.nn.relu(hidden + self._context(encoding, observation))
        # A vehicle is seen through its cheapest leg.
        vehicles, is_offered = hidden[:, :, :, 0], observation.legal[..., :1]
        seen = tf.where(is_offered, vehicles, 0.0)
        count = tf.maximum(tf.reduce_sum(tf.cast(is_offered, tf.float32), axis=2), 1.0)
        fleet = tf.concat([tf.reduce_sum(seen, axis=2) / count, tf.reduce_max(seen, axis=2)], -1)
        context = self.fleet(fleet)[:, :, None]
        if self.attends:
            context += self.from_glimpse(self._glimpse(encoding, vehicles, observation.claims))
        keys = tf.nn.relu(self.key(tf.nn.relu(self.mix(hidden) + context[:, :, :, None])))
        query = self.query(fleet)[:, :, None, None] / 8
        logits = tf.reduce_sum(keys * query, -1) - self.rule_prior * self._prior(observation, fleet)
        flat = tf.concat([tf.shape(observation.task), [-1]], axis=0)
        logits, legal = tf.reshape(_LOGIT_SCALE * logits, flat), tf.reshape(observation.legal, flat)
        return Decision(MaskedCategorical(logits, legal), tf.zeros_like(count[..., 0])), memory

    def score(self, encoding: Nest, observations: View, actions: Tensor, memory: Nest) -> Scores:
        """Scores all steps in one pass. With no memory, each can be treated as a rollout."""
        shape = tf.shape(actions)

        def merged(x: Tensor) -> Tensor:
            return tf.reshape(x, [shape[0], -1, *tf.unstack(tf.shape(x))[3:]])

        observations, actions = tf.nest.map_structure(merged, (observations, actions))
        scores = Scores.of(self.step(encoding, observations, memory)[0], actions)
        return Scores(*(tf.reshape(x, shape) for x in scores))

    def _context(self, encoding: Encoding, view: View) -> Tensor:
        """Embeds what the rule, the constraints and the objective say about each candidate."""
        rule = view.rule[..., None]
        features = tf.concat([view.candidates, view.constraints, view.objective, rule], axis=-1)
        limits = encoding.is_limited * self.from_constraints(view.constraints)
        return self.from_rule(rule) + limits + encoding.has_costs * self.from_costs(features)

    def _prior(self, view: View, fleet: Tensor) -> Tensor:
        return view.rule * 2 * tf.sigmoid(self.trust(fleet))[..., None]

    def _glimpse(self, encoding: Encoding, vehicles: Tensor, claims: Tensor) -> Tensor:
        """Each vehicle attends to the tasks to come, in so far as they are likely to be its own."""
        logits = tf.einsum("brmd,bnd->brmn", self.ask(vehicles), encoding.keys)
        weights = claims * (1 + tf.nn.softsign(logits))
        total = tf.reduce_sum(weights, axis=-1, keepdims=True) + 1
        return tf.einsum("brmn,bnd->brmd", weights, encoding.values) / total


def _task_features(instance: Missions) -> Tensor:
    radius, reach = instance.radius, instance.reach
    share = tf.math.divide_no_nan(reach, tf.reduce_max(reach, axis=1, keepdims=True))
    fineness = tf.math.divide_no_nan(radius, radius[:, :1])
    return tf.stack([tf.sqrt(radius), reach, share, fineness], axis=-1)


def _vehicle_features(instance: Missions) -> Tensor:
    tasks, vehicles = instance.size
    is_task = tf.cast(instance.is_task, tf.float32)[:, None]
    ways = instance.legs[:, tasks : tasks + vehicles, :tasks]
    mean_way = tf.reduce_sum(ways * is_task, axis=-1) / (tf.reduce_sum(is_task, axis=-1) + 1e-9)
    twins = tf.reduce_any(instance.earlier_twins, axis=1) | tf.reduce_any(instance.earlier_twins, 2)
    flags = (tf.cast(x, tf.float32) for x in (instance.has_end, twins & instance.is_vehicle))
    return tf.stack([instance.speed, tf.tanh(mean_way), *flags], axis=-1)


def _relations(instance: Missions) -> Tensor:
    """Relates the tasks and starts, `[B, N + M, N + M]`. Vehicles see only the coarse tasks."""
    tasks, vehicles = instance.size
    radius = tf.pad(instance.radius, [[0, 0], [0, vehicles]])
    apart = instance.legs[:, : tasks + vehicles, : tasks + vehicles]
    ring = sum(tf.cast(apart <= ring * radius[..., None], tf.int32) for ring in _RINGS)
    is_start = tf.range(tasks + vehicles) >= tasks
    is_coarse = radius >= 0.3 * radius[:, :1]
    from_start = tf.where(is_coarse[:, None], _FROM_VEHICLE, UNRELATED)
    relation = tf.where(is_start, _TO_VEHICLE, tf.where(is_start[:, None], from_start, ring))
    is_real = tf.concat([instance.is_task, instance.is_vehicle], axis=1)
    return tf.where(is_real[:, None], relation, UNRELATED)
