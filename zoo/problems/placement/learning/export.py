"""The export's signature, which maps a cluster's state and a batch to a placement."""

import numpy as np
import tensorflow as tf

from zoo.core.problem import Endpoint
from zoo.core.types import Tensor
from zoo.exporting import rows
from zoo.exporting.rows import Tensors
from zoo.problems.placement.generator import BatchMix
from zoo.problems.placement.instances import MAX_CONTAINERS, MAX_NODES
from zoo.problems.placement.learning import decoding
from zoo.problems.placement.learning.network import PlacementPolicy
from zoo.problems.placement.learning.requests import STUCK, make_request
from zoo.problems.placement.learning.tensors import request_spec

_BY_NODE = ("slots", "running", "allowed")


def make_endpoint(policy: PlacementPolicy) -> Endpoint:
    apps = len(policy.apps)
    spec = request_spec(apps)
    row_spec = {
        "status": tf.TensorSpec([], tf.string),
        "apps": tf.TensorSpec([apps], tf.string),
        "placed": tf.TensorSpec([None, apps], tf.int32),
        "throughput": tf.TensorSpec([]),
        "worst_throughput": tf.TensorSpec([]),
        "app_throughput": tf.TensorSpec([apps]),
    }
    place = rows.row_by_row(lambda row: _place_row(policy, row), spec, row_spec)
    mix = BatchMix(nodes=3, fill=(0.4, 0.6), occupied_share=0.5, constrained_share=0)
    example = [mix.cluster(policy.apps, policy.slots, np.random.default_rng(n)) for n in range(2)]
    return Endpoint(place, spec, make_request(example), limits=_limits)


def _limits(request: Tensors) -> Tensors:
    containers = tf.reduce_sum(rows.counts(request["containers"], MAX_CONTAINERS), axis=1)
    nodes = rows.counts(request["node_count"], MAX_NODES)
    return rows.work_limit((containers + 10) * (2e-4 + 5e-8 * nodes))


def _place_row(policy: PlacementPolicy, row: Tensors) -> Tensors:
    """Places one row. An invalid row gets an error `status` and does not fail the other rows."""
    apps, width = tf.constant(policy.apps), tf.shape(row["running"])[0]
    cut = {**row, **{name: row[name][: row["node_count"]] for name in _BY_NODE}}

    def refusal(status: Tensor) -> Tensors:
        return {
            "status": status,
            "apps": apps,
            "placed": tf.zeros_like(row["running"]),
            "throughput": tf.zeros([]),
            "worst_throughput": tf.zeros([]),
            "app_throughput": tf.zeros(len(policy.apps)),
        }

    def place() -> Tensors:
        final = decoding.one_pass(policy, {name: value[None] for name, value in cut.items()})[0]
        placed, counts = final - cut["running"], tf.cast(final, tf.float32)
        rates = policy.throughput.rates(counts)
        worst = tf.reduce_min(tf.where(counts > 0, rates, np.inf))
        is_whole = tf.reduce_all(tf.reduce_sum(placed, axis=0) == row["containers"])
        sums, totals = tf.reduce_sum(counts * rates, axis=0), tf.reduce_sum(counts, axis=0)
        return {
            "status": tf.where(is_whole & (worst >= row["min_throughput"]), "ok", STUCK),
            "apps": apps,
            "placed": tf.pad(placed, [[0, width - row["node_count"]], [0, 0]]),
            "throughput": tf.math.divide_no_nan(tf.reduce_sum(sums), tf.reduce_sum(totals)),
            "worst_throughput": tf.where(tf.math.is_finite(worst), worst, 0.0),
            "app_throughput": tf.math.divide_no_nan(sums, totals),
        }

    def place_if_consistent() -> Tensors:
        return rows.if_ok(_consistency(cut), place, refusal)

    return rows.if_ok(_ranges(cut, policy.slots), place_if_consistent, refusal)


def _ranges(row: Tensors, slots: int) -> dict[str, Tensor]:
    limits = {
        "node_count": (1, MAX_NODES),
        "slots": (0, slots),
        "running": (0, slots),
        "containers": (0, MAX_CONTAINERS),
        "max_replicas": (1, MAX_CONTAINERS),
        "min_throughput": (0, 1e9),
    }
    return rows.range_checks(row, limits) | {
        f"{name} has fewer than node_count entries": tf.shape(row[name])[0] >= row["node_count"]
        for name in _BY_NODE
    }


def _consistency(row: Tensors) -> dict[str, Tensor]:
    running, wanted = row["running"], tf.reduce_sum(row["containers"])
    free = row["slots"] - tf.reduce_sum(running, axis=1)
    room = tf.minimum(
        tf.cast(row["allowed"], tf.int32) * row["max_replicas"] - running, free[:, None]
    )
    fits = tf.reduce_all(row["containers"] <= tf.reduce_sum(room, axis=0))
    keeps_replicas = tf.reduce_all(running <= row["max_replicas"])
    keeps_allowed = tf.reduce_all(row["allowed"] | (running == 0))
    has_slots = wanted <= tf.reduce_sum(free)
    return {
        f"the batch is over the limit of {MAX_CONTAINERS} containers": wanted <= MAX_CONTAINERS,
        "a node runs more containers than its slots": tf.reduce_all(free >= 0),
        "a node runs more than max_replicas of an app": keeps_replicas,
        "a node runs an app that is not allowed there": keeps_allowed,
        "the batch has more containers than the nodes have free slots": has_slots,
        "max_replicas and allowed leave an app too little room": fits,
    }
