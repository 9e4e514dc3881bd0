"""What the network sees of a graph, and of each step. All times are relative, so units cancel."""

from typing import NamedTuple

import tensorflow as tf

from zoo.core.types import Tensor
from zoo.problems.offloading.instances import DEVICE, DOWNLINK, SERVER, UPLINK, WATTS
from zoo.problems.offloading.learning.cuts import CUTS, ESTIMATES
from zoo.problems.offloading.learning.state import State
from zoo.problems.offloading.learning.tensors import Edges, Graphs, at, blend

_NEAR = 4
TASK_FEATURES, EDGE_FEATURES = 26 + ESTIMATES + 2 * CUTS + 2 * _NEAR, 5 + _NEAR
CANDIDATE_FEATURES, CLOCK_FEATURES = 2 * 27 + 5, 2 * (5 * CUTS + 14) + 3


class Observation(NamedTuple):
    """One step, with its K candidates. Every field is `[B, R, ...]`."""

    task: Tensor
    is_there: Tensor
    legal: Tensor
    """Whether each candidate may be placed on each side; `[B, R, K, 2]`."""
    candidates: Tensor
    """The immediate effects of keeping each candidate and of offloading it."""
    margin: Tensor
    """How strongly a rule favours offloading each: an estimated minimum cut, or with round trips,
    earliest finish time."""
    clocks: Tensor
    """How the resources stand, and how they would end under each of the cuts."""


def observe(graphs: Graphs, state: State, children: Tensor) -> Observation:
    """Describes a step.

    For each candidate, `children` has four sums over its children: the cost of their other data on
    each side, its share of the parents that they wait for, and those that it would make ready.
    """
    options, outcomes = state.options, state.options.outcomes
    by_cut, own, least = tf.split(state.left, [4 * CUTS, 4, 1], axis=-1)
    ends = tf.tile(state.clocks, [1, 1, CUTS]) + by_cut
    worst = tf.stack([tf.reduce_max(x, axis=-1) for x in tf.split(ends, CUTS, axis=-1)], axis=-1)
    device, bound = state.clocks[..., :1], state.bound[..., None]
    target = tf.maximum(tf.reduce_min(worst, axis=-1, keepdims=True), bound)
    # The data that would have to cross if all the other tasks went to one side.
    is_left = tf.cast(state.waiting >= 0, tf.float64)[:, :, None]
    frontier = (is_left @ state.inbox)[:, :, 0, 2:]
    standing = [
        frontier,
        frontier + worst[..., ESTIMATES:] - target,
        tf.repeat(worst, 4, axis=-1) - ends,
        worst - target,
        target - bound,
        state.clocks[..., 1:] - device,
        bound - device,
        own,
        least,
    ]

    clocks = state.clocks[:, :, None]
    machine, link = clocks[..., ::2], tf.gather(clocks, [DOWNLINK, UPLINK], axis=-1)
    finish = blend(graphs.energy_weight[:, None, None, None], outcomes.done, outcomes.joules)
    sooner, by_path, saved = (
        x[..., :1] - x[..., 1:] for x in (finish, options.estimate, options.shares)
    )
    gain = at(graphs.gain[..., :1], options.task) + saved
    pulls, readiness = tf.split(children, 2, axis=-1)
    effects = [
        options.start - machine,
        options.sent - link - options.sending,
        options.upload_start - link,
        options.sending,
        options.shares,
        options.start - clocks[..., :1],
        outcomes.end - machine[..., ::-1],
        outcomes.end - clocks[..., UPLINK, None],
        outcomes.link - clocks[..., :1],
        options.estimate - target[..., None],
        outcomes.bound - bound[..., None],
        pulls,
        sooner,
        by_path,
        gain,
    ]

    unit = graphs.unit[:, None, None]
    span = tf.reduce_sum(by_cut[..., :4], axis=-1, keepdims=True) / 4 + unit / 4
    is_ready = tf.reduce_any(options.legal, axis=-1, keepdims=True)
    waiting = tf.cast(tf.gather(state.waiting, options.task, batch_dims=2)[..., None], tf.float32)
    counts = tf.nn.softsign(tf.concat([tf.cast(readiness, tf.float32), waiting], axis=-1))
    candidates = _at_two_scales(tf.concat(effects, axis=-1), unit[..., None], span[..., None])
    count = tf.reduce_sum(tf.cast(graphs.real, tf.float32), axis=1, keepdims=True)
    to_go = tf.maximum(count - tf.cast(state.placed, tf.float32), 1)
    ready = tf.reduce_mean(tf.cast(is_ready, tf.float32), axis=[2, 3])
    progress = tf.stack([2 / to_go, tf.nn.softsign(to_go / 16), ready], axis=-1)
    margin = tf.where(graphs.round_trips[:, None, None], sooner[..., 0], gain[..., 0])
    return Observation(
        task=options.task,
        is_there=options.is_there,
        legal=options.legal,
        candidates=tf.concat([*candidates, counts, tf.cast(options.legal, tf.float32)], axis=-1),
        margin=_logarithmic(margin, unit),
        clocks=tf.concat([*_at_two_scales(tf.concat(standing, -1), unit, span), progress], axis=-1),
    )


def task_features(graphs: Graphs) -> Tensor:
    """Returns what is known of each task before any is placed, `[B, N, TASK_FEATURES]`."""
    unit, seconds, weight = (
        graphs.unit[:, None, None],
        graphs.seconds,
        graphs.energy_weight[:, None],
    )
    saving = weight * tf.reduce_sum(seconds * WATTS * [1, -1, -1, -1], axis=-1) / WATTS[DEVICE]
    (into, parents, near_parents), (out, children, near_children) = (
        _summarize(edges) for edges in (graphs.incoming, graphs.outgoing)
    )
    delay = graphs.delay[:, None] + tf.zeros_like(saving)
    by_side = graphs.tail[..., 0] - graphs.tail[..., 1]
    times = [seconds, graphs.gain, into, out, tf.stack([saving, delay, by_side], axis=-1)]
    paths = tf.concat([graphs.tail, graphs.rank[..., None]], axis=-1)
    totals = tf.reduce_sum(seconds, axis=1)
    plain = [
        tf.math.log1p(parents),
        tf.math.log1p(children),
        graphs.holds_uplink,
        graphs.returns,
        graphs.round_trips[:, None],
        graphs.downloads_queue[:, None],
        weight,
        4 * graphs.device_share[:, None] - 2,
        tf.math.divide_no_nan(2 * totals[:, SERVER], totals[:, SERVER] + totals[:, DEVICE])[
            :, None
        ],
    ]
    real = tf.cast(graphs.real, tf.float32)
    merits = _merits(graphs)[:, None]
    vote = tf.reduce_sum(tf.nn.softmax(8 * merits) * tf.cast(graphs.cut, tf.float32), axis=-1)
    features = [
        2 * merits * real[..., None],
        4 * vote[..., None] - 2,
        _logarithmic(tf.concat(times, axis=-1), unit),
        2 * tf.nn.softsign(tf.cast(paths / (4 * unit), tf.float32)),
        tf.cast(tf.concat([graphs.cut, graphs.allowed], axis=-1), tf.float32),
        tf.stack([tf.cast(feature, tf.float32) * real for feature in plain], axis=-1),
        near_parents,
        near_children,
    ]
    return tf.concat(features, axis=-1)


def edge_features(graphs: Graphs, edges: Edges) -> Tensor:
    """Returns `[B, E, EDGE_FEATURES]`."""
    times = _logarithmic(tf.concat([edges.seconds, edges.shares], -1), graphs.unit[:, None, None])
    return tf.concat([times, tf.cast(edges.is_shared[..., None], tf.float32), _nearness(edges)], -1)


def _merits(graphs: Graphs) -> Tensor:
    """Rates each cut from 0 to 1, by its busiest resource and its sum of times; `[B, CUTS]`."""
    loads = tf.reshape(tf.reduce_sum(graphs.work[..., : 4 * CUTS], axis=1), [-1, CUTS, 4])
    times = tf.reduce_max(loads, axis=-1) + tf.reduce_sum(loads, axis=-1)
    return tf.cast(
        tf.math.divide_no_nan(tf.reduce_min(times, -1, keepdims=True), times), tf.float32
    )


def _summarize(edges: Edges) -> tuple[Tensor, Tensor, Tensor]:
    """Returns each task's sum of its edges' shares, their number, and which ends are near."""
    batch, places = tf.unstack(tf.shape(edges.starts))
    owner = edges.task + places * tf.range(batch)[:, None]

    def total(values: Tensor) -> Tensor:
        sums = tf.math.unsorted_segment_sum(values, owner, batch * places)
        return tf.reshape(sums, [batch, places, values.shape[-1]])[:, :-1]

    count = tf.cast(edges.starts[:, 1:] - edges.starts[:, :-1], tf.float32)
    return total(edges.shares), count, total(_nearness(edges))


def _nearness(edges: Edges) -> Tensor:
    return tf.one_hot(tf.abs(edges.task - edges.other) - 1, _NEAR)


def _logarithmic(seconds: Tensor, unit: Tensor) -> Tensor:
    """Is linear up to about `unit`, and logarithmic far beyond it."""
    return tf.asinh(2 * tf.clip_by_value(tf.cast(seconds / unit, tf.float32), -50, 50))


def _at_two_scales(seconds: Tensor, unit: Tensor, span: Tensor) -> list[Tensor]:
    """Measures against a typical task and against the work that is left, within fixed limits."""
    ratio = tf.clip_by_value(tf.cast(seconds * (1 / unit), tf.float32), -1e9, 1e9)
    return [2 * tf.nn.softsign(x) for x in (ratio, ratio * tf.cast(unit / span, tf.float32))]
