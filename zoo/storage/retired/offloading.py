"""Offloading's network as it was when it chose only sides, for tasks that come in rank order.

It derives its own inputs from the state of today's simulator. They relate every pair of tasks, so
its memory grows with the square of their number.
"""

from typing import Any, NamedTuple

import gin
import keras
import tensorflow as tf

from zoo.core.policy import Decision, MaskedCategorical, Policy
from zoo.core.types import Nest, Tensor
from zoo.layers.attention import UNRELATED, RelationalAttention, RelationalBlock
from zoo.layers.mlp import dense
from zoo.problems.offloading.instances import DEVICE, DOWNLINK, UPLINK, WATTS
from zoo.problems.offloading.learning.cuts import ESTIMATES
from zoo.problems.offloading.learning.simulator import OffloadingSimulator
from zoo.problems.offloading.learning.state import State
from zoo.problems.offloading.learning.tensors import Graphs, at, blend

_WINDOW, _REACH, _HEADS, _CONTEXT, _LOGIT_GAIN = 6, 12, 4, 32, 4.0
_OFFSETS = 2 * _REACH + 1
_RELATIONS = 1 + 2 * _OFFSETS
_FEATURES, _FLOW_FEATURES = 2 * (9 + 2 * _WINDOW), 17 + 6 * ESTIMATES
_TASK_FEATURES, _TASK_FLOW_FEATURES = 20 + 4 * _WINDOW, 13 + 2 * ESTIMATES


class _WholeState(OffloadingSimulator):
    reorders = False

    def observe(self, instance: Graphs, state: State) -> Any:
        return state


class _Dense(NamedTuple):
    """Graphs with their edges as matrices, at `[b, child, parent]`."""

    graphs: Graphs
    parents: Tensor
    is_shared: Tensor
    seconds: Tensor
    ties: Tensor
    """What it would cost to send an earlier task's data to a side for this task, for all later
    tasks, and for this task's children, in units; `[B, task, side, earlier task, 3]`."""
    work_left: Tensor
    unit: Tensor


@gin.register(module="zoo.offloading")
@keras.saving.register_keras_serializable(package="zoo")
class RankOrderPolicy(Policy):
    """Always takes the first candidate, so it has only the actions 0 (keep) and 1 (offload)."""

    simulator = _WholeState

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
        self.encoder_width, self.memory_size = encoder_width, memory_size
        self.attend, self.rule_prior, self.dataflow = attend, rule_prior, dataflow

        self.embed = dense(_TASK_FEATURES, encoder_width, name="embed")
        self.blocks = [
            RelationalBlock(encoder_width, _HEADS, _RELATIONS, name=f"block_{n}")
            for n in range(encoder_layers)
        ]
        self.from_task = dense(encoder_width + _TASK_FEATURES, width, name="from_task")
        self.from_clocks = dense(_FEATURES, width, name="from_clocks")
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
            self.embed_flows = dense(
                _TASK_FLOW_FEATURES, encoder_width + width, use_bias=False, name="embed_flows"
            )
            self.from_flows = dense(_FLOW_FEATURES, width, use_bias=False, name="from_flows")
        self.finish_building()

    def encode(self, instance: Graphs) -> Nest:
        graphs = _dense(instance)
        features, positions = _task_features(graphs), tf.range(tf.shape(instance.real)[1])
        offset = positions - positions[:, None]
        linked = graphs.parents + tf.transpose(graphs.parents, [0, 2, 1]) > 0
        kind = (
            1 + _REACH + tf.clip_by_value(offset, -_REACH, _REACH) + tf.where(linked, _OFFSETS, 0)
        )
        visible = instance.real[:, None] & (linked | (tf.abs(offset) <= _REACH))
        relation, tasks, direct = tf.where(visible, kind, UNRELATED), self.embed(features), 0.0
        if self.dataflow:
            flows = self.embed_flows(_task_flow_features(graphs))
            tasks += flows[..., : self.encoder_width]
            direct = flows[..., self.encoder_width :]
        for block in self.blocks:
            tasks = block(tasks, relation)
        items = self.attention.project(self.to_items(tasks)) if self.attend else None
        tasks = self.from_task(tf.concat([tasks, features], axis=-1)) + direct
        return graphs, tasks, items, tf.where(offset >= 0, relation, UNRELATED)

    def initial_memory(self, batch_shape: Tensor) -> Tensor:
        return tf.zeros([batch_shape[0], batch_shape[1], self.memory_size])

    def step(self, encoding: Nest, state: State, memory: Tensor) -> tuple[Decision, Tensor]:
        graphs, tasks, items, relation = encoding
        state = state._replace(options=tf.nest.map_structure(lambda x: x[:, :, 0], state.options))
        position = tf.minimum(state.placed[:, :1], tf.shape(tasks)[1] - 1)
        features, by_finish = _step_features(graphs, state, position)
        flows, situation = _flow_features(graphs, state, position), at(tasks, position)
        situation += self.from_clocks(features)
        situation = tf.nn.relu(situation + self.from_flows(flows) if self.dataflow else situation)
        inputs, before = (
            tf.reshape(x, [-1, self.memory_size]) for x in (self.summarize(situation), memory)
        )
        memory = tf.reshape(self.recurrence.cell(inputs, [before])[0], tf.shape(memory))
        known = [situation, memory]
        if self.attend:
            known.append(self.attention(memory[:, :, None], items, at(relation, position))[:, :, 0])
        hidden = self.deeper(self.hidden(tf.concat(known, axis=-1)))
        logit, value = tf.unstack(self.head(hidden), axis=-1)
        margin = tf.where(graphs.graphs.round_trips[:, None], by_finish, flows[..., 0])
        logits = tf.stack([0 * logit, _LOGIT_GAIN * logit + self.rule_prior * margin], axis=-1)
        return Decision(MaskedCategorical(logits, state.options.legal), value), memory


def _dense(graphs: Graphs) -> _Dense:
    edges, (batch, tasks) = graphs.incoming, tf.unstack(tf.shape(graphs.real))
    index = tf.stack([tf.range(batch)[:, None] + 0 * edges.task, edges.task, edges.other], axis=-1)

    def matrix(values: Tensor) -> Tensor:
        return tf.scatter_nd(index, values, [batch, tasks + 1, tasks, *values.shape[2:]])[:, :-1]

    local, slowest = graphs.seconds[..., DEVICE], tf.reduce_max(graphs.seconds[..., 1:], axis=-1)
    harmonic = tf.reduce_sum(tf.math.divide_no_nan(2 * local * slowest, local + slowest), axis=1)
    harmonic /= tf.math.count_nonzero(graphs.real, axis=1, dtype=local.dtype)
    unit = tf.where(graphs.round_trips & (harmonic > 0), harmonic, graphs.unit)[:, None, None]
    parents = matrix(tf.ones_like(edges.task, tf.float32))
    shares = matrix(tf.cast(tf.minimum(edges.shares / unit, 1e20), tf.float32))
    flat = tf.reshape(shares, [batch, tasks, -1])
    ties = [flat, tf.cumsum(flat, 1, exclusive=True, reverse=True), tf.matmul(parents, flat, True)]
    ties = tf.transpose(
        tf.reshape(tf.stack(ties, -1), [batch, tasks, tasks, 2, 3]), [0, 1, 3, 2, 4]
    )
    work_left = tf.pad(tf.cumsum(graphs.work, axis=1, reverse=True), [[0, 0], [0, 1], [0, 0]])
    is_shared, seconds = matrix(edges.is_shared) > 0, matrix(edges.seconds)
    return _Dense(graphs, parents, is_shared, seconds, ties, work_left, unit)


def _task_features(view: _Dense) -> Tensor:
    graphs, unit, children = view.graphs, view.unit, tf.transpose(view.parents, [0, 2, 1])
    weight, real = graphs.energy_weight[:, None], tf.cast(graphs.real, tf.float32)
    saving = weight * tf.reduce_sum(graphs.seconds * WATTS * [1, -1, -1, -1], -1) / WATTS[DEVICE]
    own = _scaled(graphs.seconds, unit)
    left = _scaled(tf.cumsum(graphs.seconds, axis=1, exclusive=True, reverse=True), 8 * unit)
    ahead = tf.stack([saving, tf.reduce_min(graphs.tail, -1), view.work_left[:, 1:, -1]], axis=-1)
    to_go, positions = tf.cumsum(real, axis=1, reverse=True), tf.range(tf.shape(real)[1])
    distance = tf.cast(tf.maximum(positions - positions[:, None], 1), tf.float32)
    plain = [
        tf.math.log1p(tf.reduce_sum(children, axis=1)),
        tf.math.log1p(tf.reduce_sum(children, axis=2)),
        tf.reduce_max(children / distance, axis=2),
        tf.math.divide_no_nan(1.0, to_go),
        tf.minimum(to_go / 16, 2.0),
        graphs.holds_uplink,
        graphs.downloads_queue[:, None],
        weight,
        4 * graphs.device_share[:, None] - 2,
    ]
    plain = tf.stack([tf.cast(feature, tf.float32) * real for feature in plain], axis=-1)
    coming, beyond = positions[:, None] + 1 + tf.range(_WINDOW), [0, _WINDOW]
    described = (
        own[..., DEVICE],
        own[..., DOWNLINK],
        real * tf.cast(~graphs.holds_uplink, tf.float32),
    )
    window = [tf.gather(tf.pad(x, [[0, 0], beyond]), coming, axis=1) for x in described]
    children = tf.pad(children, [[0, 0], [0, 0], beyond])
    window.append(tf.gather(children, coming + 0 * graphs.order[..., None], batch_dims=2))
    features = tf.concat([own, left, _scaled(ahead, unit), plain, *window], axis=-1)
    return tf.ensure_shape(features, [None, None, _TASK_FEATURES])


def _task_flow_features(view: _Dense) -> Tensor:
    graphs = view.graphs
    times = [
        graphs.gain,
        graphs.tail / 4,
        graphs.tail[..., :1] - graphs.tail[..., 1:],
        tf.reduce_sum(view.seconds, axis=2),
        tf.reduce_max(view.seconds, axis=1),
        graphs.delay[:, None, None] + tf.zeros_like(graphs.tail[..., :1]),
    ]
    others = tf.stack([graphs.returns, tf.reduce_any(view.is_shared, 1), graphs.real], axis=-1)
    switches = tf.cast(
        tf.concat([graphs.cut[..., :ESTIMATES], ~graphs.allowed, others], axis=-1), tf.float32
    )
    features = tf.concat([_scaled(tf.concat(times, axis=-1), view.unit), switches], axis=-1)
    return tf.where(graphs.round_trips[:, None, None], 0.0, features)


def _step_features(view: _Dense, state: State, position: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the effects of keeping the next task and of offloading it, and EFT's margin."""
    graphs, options, outcomes = view.graphs, state.options, state.options.outcomes
    on_server, share = tf.constant([False, True]), graphs.device_share[:, None, None]
    device, uplink, server, _ = tf.split(state.clocks, 4, axis=-1)
    idle = tf.where(on_server, options.upload_start - uplink, options.start - device)
    device, server = (
        tf.where(on_server, device, outcomes.end),
        tf.where(on_server, outcomes.end, server),
    )
    uplink, bound = tf.where(on_server, outcomes.link, uplink), outcomes.bound
    by_load = share * device + (1 - share) * uplink + at(view.work_left, position + 1)[..., -1:]
    ahead = [device - uplink, server - uplink, outcomes.downlink - uplink, outcomes.done - device]
    slack = [bound - x for x in (state.bound[..., None], device, uplink, by_load)]

    coming = position + 1 + tf.range(_WINDOW)
    inside = tf.minimum(coming, tf.shape(graphs.real)[1] - 1)
    exists = ((coming == inside) & at(graphs.real, inside))[:, None, None]
    parents = tf.cast(at(view.parents, inside), view.unit.dtype)
    is_child = tf.gather(parents, position[:, 0], axis=2, batch_dims=1)[:, None, None]
    parents *= tf.cast(graphs.round_trips, view.unit.dtype)[:, None, None]
    features = [tf.stack([idle, *ahead, *slack], axis=-1)]
    sent = tf.where(on_server, options.sent, outcomes.end)
    for column, own, free in ((0, outcomes.done, device), (2, sent, uplink)):
        ready = tf.reduce_max(state.available[:, :, None, :, column] * parents[:, None], axis=-1)
        ready = tf.maximum(ready[:, :, None], is_child * own[..., None])
        features.append(tf.where(exists, tf.nn.relu(ready - free[..., None]), 0.0))
    both = tf.concat(tf.unstack(tf.concat(features, axis=-1), 2, axis=2), axis=-1)
    cost = blend(graphs.energy_weight[:, None, None], outcomes.done, outcomes.joules)
    margin = _scaled(cost[..., 0] - cost[..., 1], view.unit[..., 0])
    return tf.ensure_shape(_scaled(both, view.unit), [None, None, _FEATURES]), margin


def _flow_features(view: _Dense, state: State, position: Tensor) -> Tensor:
    """Returns what the dataflow rules add. The first feature is the first cut's margin."""
    graphs, options, (always, uncrossed) = view.graphs, state.options, tf.unstack(state.owed, 2, 3)
    uncrossed_by_side = tf.cast(tf.transpose(uncrossed, [0, 3, 1, 2]), tf.float32)
    ties = tf.cast(uncrossed_by_side @ at(view.ties, position)[:, 0], view.unit.dtype)
    to_device, to_server = tf.unstack(view.unit[..., None] * ties, 2, axis=1)
    needed = tf.where(at(view.is_shared, position)[..., None], uncrossed, always)
    needed *= tf.cast(at(view.parents, position), view.unit.dtype)[..., None]
    sending = options.sending + at(graphs.seconds, position)[..., UPLINK, None] * [0, 1]
    arrival = tf.where(sending > 0, options.sent + graphs.delay[:, None, None], 0.0)
    arrival = tf.maximum(arrival, tf.reduce_max(needed * state.available[..., :2], axis=2))
    loads_left = tf.split(at(view.work_left, position)[..., : 4 * ESTIMATES], ESTIMATES, axis=-1)
    ends = [state.clocks + loads for loads in loads_left]
    worst = [tf.reduce_max(each, axis=-1, keepdims=True) for each in ends]
    gain, estimate = at(graphs.gain, position), options.outcomes.done + at(graphs.tail, position)
    times = [
        gain + (to_device - to_server)[..., :1],
        *((most - each) / 2 for most, each in zip(worst, ends, strict=True)),
        *((most - state.bound[..., None]) / 2 for most in worst),
        *(to_device, to_server, to_device - to_server),
        *(options.sending, arrival - state.clocks[..., ::2]),
        estimate[..., :1] - estimate[..., 1:],
        gain[..., :1] + options.sending[..., :1] - options.sending[..., 1:],
        tf.reduce_min(worst, axis=0) - estimate,
    ]
    features = _scaled(tf.concat(times, axis=-1), view.unit)
    features = tf.where(graphs.round_trips[:, None, None], 0.0, features)
    return tf.ensure_shape(features, [None, None, _FLOW_FEATURES])


def _scaled(seconds: Tensor, unit: Tensor) -> Tensor:
    ratio = tf.cast(seconds / unit, tf.float32)
    return 2 * tf.sign(ratio) * tf.math.log(1 + tf.minimum(tf.abs(ratio), 1e4))
