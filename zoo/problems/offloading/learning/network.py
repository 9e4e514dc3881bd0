"""The sequence-to-sequence policy: a graph encoder, and a recurrent decoder with attention."""

from typing import Any, NamedTuple

import gin
import keras
import tensorflow as tf

from zoo.core.policy import Decision, MaskedCategorical, Policy, Scores
from zoo.core.types import Tensor
from zoo.errors import require, require_counts
from zoo.layers.attention import UNRELATED, Memory, RelationalAttention, RelationalBlock
from zoo.layers.mlp import dense
from zoo.problems.offloading.instances import DEVICE_WATTS, DOWNLOAD, LOCAL
from zoo.problems.offloading.learning.cuts import CUTS
from zoo.problems.offloading.learning.simulator import FEATURES, WINDOW, Observation
from zoo.problems.offloading.learning.tensors import Graphs, scaled
from zoo.problems.offloading.learning.transfers import FLOW_FEATURES

# A task attends to its parents, its children and the tasks this near in rank order. What it sees
# then looks the same in a graph of any size.
_REACH = 12
_OFFSETS = 2 * _REACH + 1
_RELATIONS = 1 + 2 * _OFFSETS
_TASK_FEATURES = 20 + 4 * WINDOW
_TASK_FLOW_FEATURES = 13 + 2 * CUTS
_HEADS = 4
_CONTEXT = 32
# Lets the logit grow from zero as quickly as the prior needs correcting.
_LOGIT_GAIN = 4.0


class Encoding(NamedTuple):
    tasks: Tensor
    """`[B, N, width]`."""
    memory: Memory | None
    relation: Tensor
    """The relation of each task to itself and to the later tasks, `[B, N, N]`."""


@gin.register(module="zoo.offloading")
@keras.saving.register_keras_serializable(package="zoo")
class OffloadingPolicy(Policy):
    """Decides task by task, in rank order, whether to offload.

    Args:
        width: The size of the decoder's hidden layers.
        encoder_width: The size of a task's encoding; a multiple of 4.
        encoder_layers: Rounds of attention between tasks.
        memory_size: The size of the decoder's GRU.
        attend: Whether the decoder attends to the tasks still to come.
        rule_prior: The weight of a rule's margin in the logit. The network's own part starts at
            zero, so with any weight above 0 an untrained policy is that rule: EFT under the
            papers' rules, and an estimated minimum cut under the dataflow rules.
        dataflow: Whether the network has the further inputs that the dataflow rules need.
    """

    def __init__(
        self,
        width: int = 128,
        encoder_width: int = 64,
        encoder_layers: int = 2,
        memory_size: int = 32,
        attend: bool = True,
        rule_prior: float = 1.0,
        dataflow: bool = False,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        require_counts(
            "OffloadingPolicy", width=width, encoder_width=encoder_width, memory_size=memory_size
        )
        require(encoder_width % _HEADS == 0, "OffloadingPolicy.encoder_width must divide by 4.")
        self.width, self.encoder_width, self.memory_size = width, encoder_width, memory_size
        self.attend, self.rule_prior, self.dataflow = attend, rule_prior, dataflow

        self.embed = dense(_TASK_FEATURES, encoder_width, name="embed")
        self.blocks = [
            RelationalBlock(encoder_width, _HEADS, _RELATIONS, name=f"block_{n}")
            for n in range(encoder_layers)
        ]
        self.from_task = dense(encoder_width + _TASK_FEATURES, width, name="from_task")
        self.from_clocks = dense(FEATURES, width, name="from_clocks")
        self.summarize = dense(width, memory_size, name="summarize")
        self.recurrence = keras.layers.GRU(memory_size, return_sequences=True, name="recurrence")
        self.recurrence.build((None, None, memory_size))
        if attend:
            self.to_items = dense(encoder_width, memory_size, "relu", name="to_items")
            self.attention = RelationalAttention(
                memory_size, 2, _CONTEXT // 2, _RELATIONS, name="attention"
            )
        self.hidden = dense(width + memory_size + _CONTEXT * attend, width, "relu", name="hidden")
        self.deeper = dense(width, width // 2, "relu", name="deeper")
        self.head = dense(width // 2, 2, kernel_initializer="zeros", name="head")
        if dataflow:
            # These inputs are zero under the papers' rules. With no bias, those can skip them.
            self.embed_flows = dense(
                _TASK_FLOW_FEATURES, encoder_width + width, use_bias=False, name="embed_flows"
            )
            self.from_flows = dense(FLOW_FEATURES, width, use_bias=False, name="from_flows")
        self.finish_building()

    def encode(self, instance: Graphs) -> Encoding:
        features = _task_features(instance)
        relation, ahead = _relations(instance)
        tasks, direct = self.embed(features), 0.0
        if instance.flows:
            flows = self.embed_flows(_task_flow_features(instance))
            tasks += flows[..., : self.encoder_width]
            direct = flows[..., self.encoder_width :]
        for block in self.blocks:
            tasks = block(tasks, relation)
        return Encoding(
            self.from_task(tf.concat([tasks, features], axis=-1)) + direct,
            self.attention.project(self.to_items(tasks)) if self.attend else None,
            tf.where(ahead, relation, UNRELATED),
        )

    def initial_memory(self, batch_shape: Tensor) -> Tensor:
        return tf.zeros([batch_shape[0], batch_shape[1], self.memory_size])

    def step(
        self, encoding: Encoding, observation: Observation, memory: Tensor
    ) -> tuple[Decision, Tensor]:
        one_step = tf.nest.map_structure(lambda x: x[:, :, None], observation)
        logit, value, memories = self._decode(encoding, one_step, memory)
        return _decision(logit[:, :, 0], value[:, :, 0], observation), memories[:, :, 0]

    def score(
        self, encoding: Encoding, observations: Observation, actions: Tensor, memory: Tensor
    ) -> Scores:
        logit, value, _ = self._decode(encoding, observations, memory)
        return Scores.of(_decision(logit, value, observations), actions)

    def _decode(
        self, encoding: Encoding, observations: Observation, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the logit of offloading, the value and the memory, each `[B, R, T, ...]`."""
        positions = tf.minimum(observations.position[:, 0], tf.shape(encoding.tasks)[1] - 1)
        task = tf.gather(encoding.tasks, positions, batch_dims=1)[:, None]
        situation = task + self.from_clocks(observations.features)
        if observations.flows:
            situation += self.from_flows(observations.flows.features)
        situation = tf.nn.relu(situation)
        memories = self._recall(self.summarize(situation), memory)
        known = [situation, memories]
        if self.attend:
            relation = tf.gather(encoding.relation, positions, batch_dims=1)
            known.append(self.attention(memories, encoding.memory, relation))
        hidden = self.hidden(tf.concat(known, axis=-1))
        logit, value = tf.unstack(self.head(self.deeper(hidden)), axis=-1)
        return _LOGIT_GAIN * logit + self.rule_prior * observations.margin, value, memories

    def _recall(self, inputs: Tensor, memory: Tensor) -> Tensor:
        shape = tf.shape(inputs)
        sequences = tf.reshape(inputs, [-1, shape[2], self.memory_size])
        memory = tf.reshape(memory, [-1, self.memory_size])
        if inputs.shape[2] == 1:  # One step needs no loop.
            memories, _ = self.recurrence.cell(sequences[:, 0], [memory])
        else:
            memories = self.recurrence(sequences, initial_state=[memory])
        return tf.reshape(memories, [shape[0], shape[1], shape[2], self.memory_size])


def knows_dataflow(network: Policy) -> bool:
    """Whether a network, which may be of a user's own class, can plan under the dataflow rules."""
    return bool(getattr(network, "dataflow", False))


def _decision(logit: Tensor, value: Tensor, observation: Observation) -> Decision:
    logits = tf.stack([tf.zeros_like(logit), logit], axis=-1)
    legal = observation.flows.legal if observation.flows else None
    return Decision(MaskedCategorical(logits, legal), value)


def _relations(graphs: Graphs) -> tuple[Tensor, Tensor]:
    """Returns each pair's relation, `[B, N, N]`, and whether its second task is yet to come."""
    positions = tf.range(tf.shape(graphs.real)[1])
    offset = positions - positions[:, None]
    linked = graphs.children | tf.transpose(graphs.children, [0, 2, 1])
    kind = 1 + _REACH + tf.clip_by_value(offset, -_REACH, _REACH) + tf.where(linked, _OFFSETS, 0)
    visible = graphs.real[:, None] & (linked | (tf.abs(offset) <= _REACH))
    return tf.where(visible, kind, UNRELATED), offset >= 0


def _task_features(graphs: Graphs) -> Tensor:
    """Returns what is known of each task before any is placed, `[B, N, _TASK_FEATURES]`."""
    unit = graphs.unit[:, None, None]
    weight = graphs.energy_weight[:, None]
    saving = weight * (graphs.joules[..., 0] - graphs.joules[..., 1]) / DEVICE_WATTS
    own = scaled(graphs.seconds, unit)
    left = scaled(tf.cumsum(graphs.seconds, axis=1, exclusive=True, reverse=True), 8 * unit)
    ahead = tf.stack([saving, graphs.path_after, graphs.work_left[:, 1:]], axis=-1)

    children = tf.cast(graphs.children, tf.float32)
    real = tf.cast(graphs.real, tf.float32)
    to_go = tf.cumsum(real, axis=1, reverse=True)
    positions = tf.range(tf.shape(real)[1])
    distance = tf.cast(tf.maximum(positions - positions[:, None], 1), tf.float32)
    plain = [
        tf.math.log1p(tf.reduce_sum(children, axis=1)),
        tf.math.log1p(tf.reduce_sum(children, axis=2)),
        tf.reduce_max(children / distance, axis=2),
        tf.math.divide_no_nan(1.0, to_go),
        tf.minimum(to_go / 16, 2.0),
        graphs.holds_uplink,
        graphs.strict[:, None],
        weight,
        4 * graphs.device_share[:, None] - 2,
    ]
    plain = [tf.cast(feature, tf.float32) * real for feature in plain]

    # The coming tasks: their device and download times, and whether they are children or roots.
    coming = positions[:, None] + 1 + tf.range(WINDOW)
    frees_uplink = real * tf.cast(~graphs.holds_uplink, tf.float32)
    described = tf.stack([own[..., LOCAL], own[..., DOWNLOAD], frees_uplink], axis=-1)
    described = tf.gather(tf.pad(described, [[0, 0], [0, WINDOW], [0, 0]]), coming, axis=1)
    is_child = tf.gather(
        tf.pad(children, [[0, 0], [0, 0], [0, WINDOW]]),
        coming + tf.zeros_like(graphs.order)[..., None],
        batch_dims=2,
    )
    window = [*tf.unstack(described, axis=-1), is_child]
    features = tf.concat([own, left, scaled(ahead, unit), tf.stack(plain, -1), *window], axis=-1)
    return tf.ensure_shape(features, [None, None, _TASK_FEATURES])


def _task_flow_features(graphs: Graphs) -> Tensor:
    """Returns what the dataflow rules add to a task's features, `[B, N, _TASK_FLOW_FEATURES]`."""
    flows, unit = graphs.flows, graphs.unit[:, None, None]
    times = [
        flows.gain,
        flows.tail / 4,
        flows.tail[..., :1] - flows.tail[..., 1:],
        tf.reduce_sum(flows.incoming, axis=3),
        tf.transpose(tf.reduce_max(flows.incoming, axis=1), [0, 2, 1]),
        flows.delay[:, None, None] + tf.zeros_like(flows.tail[..., :1]),
    ]
    shares = tf.reduce_any(flows.is_shared, axis=1)
    switches = [flows.cut, flows.barred, tf.stack([flows.is_last, shares, graphs.real], axis=-1)]
    features = [scaled(tf.concat(times, -1), unit), tf.cast(tf.concat(switches, -1), tf.float32)]
    features = tf.where(flows.active[:, None, None], tf.concat(features, axis=-1), 0.0)
    return tf.ensure_shape(features, [None, None, _TASK_FLOW_FEATURES])
