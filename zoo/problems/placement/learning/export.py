"""The export's signature, which maps a cluster's state and a batch to a placement."""

import functools

import numpy as np
import tensorflow as tf

from zoo.core.methods import Endpoint
from zoo.exporting import rows
from zoo.exporting.rows import Checks, Row, Tensors
from zoo.problems.placement.generator import BatchMix
from zoo.problems.placement.instances import MAX_CONTAINERS
from zoo.problems.placement.learning import decoding
from zoo.problems.placement.learning.network import PlacementPolicy
from zoo.problems.placement.signature import STUCK, declare, make_request


def make_endpoint(policy: PlacementPolicy) -> Endpoint:
    def answer(row: Row) -> Tensors:
        # These checks add up lists, which is safe only once their lengths have been checked.
        return row.if_ok(_consistency(row), functools.partial(_place, policy, row))

    mix = BatchMix(nodes=3, fill=(0.4, 0.6), occupied_share=0.5, constrained_share=0)
    example = [mix.cluster(policy.apps, policy.slots, np.random.default_rng(n)) for n in range(2)]
    signature = declare(policy.apps, policy.slots)
    return rows.one_by_one(signature, answer, make_request(example), limits=_limits)


def _limits(counts: Tensors) -> Checks:
    containers = tf.reduce_sum(counts["containers"], axis=1)
    return rows.work_limit((containers + 10) * (2e-4 + 5e-8 * counts["node_count"]))


def _place(policy: PlacementPolicy, row: Row) -> Tensors:
    final = decoding.one_pass(policy, row.as_batch())[0]
    placed, counts = final - row["running"], tf.cast(final, tf.float32)
    rates = policy.throughput.rates(counts)
    worst = tf.reduce_min(tf.where(counts > 0, rates, np.inf))
    is_whole = tf.reduce_all(tf.reduce_sum(placed, axis=0) == row["containers"])
    sums, totals = tf.reduce_sum(counts * rates, axis=0), tf.reduce_sum(counts, axis=0)
    return {
        "status": tf.where(is_whole & (worst >= row["min_throughput"]), "ok", STUCK),
        "apps": tf.constant(policy.apps),
        "placed": placed,
        "throughput": tf.math.divide_no_nan(tf.reduce_sum(sums), tf.reduce_sum(totals)),
        "worst_throughput": tf.where(tf.math.is_finite(worst), worst, 0.0),
        "app_throughput": tf.math.divide_no_nan(sums, totals),
    }


def _consistency(row: Row) -> Checks:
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
