"""The export's signature, which scores the replicas for one request in each row."""

import functools

import keras
import tensorflow as tf

from zoo.core.methods import Endpoint
from zoo.exporting import rows
from zoo.exporting.rows import Batch, Tensors
from zoo.problems.inference.signature import ROUTE

_EXAMPLE = {
    "replica_count": [3, 2],
    "prompt_tokens": [12_000, 900],
    "mean_reply": [340, 120],
    "previous_reply": [500, 120],
    "cached_tokens": [[0, 10_240, 512], [0, 0, 0]],
    "in_flight": [[14, 6, 9], [0, 1, 0]],
    "waiting": [[0, 1, 0], [0, 1, 0]],
    "waiting_tokens": [[0, 9_000, 0], [0, 400, 0]],
    "context_tokens": [[40_000, 190_000, 95_000], [0, 700, 0]],
    "occupancy": [[0.06, 0.19, 0.1], [0.004, 0.008, 0]],
    "request_rate": [[3.5, 0.8, 1.6], [0.2, 0.3, 0]],
    "prompt_rate": [[10_000, 25_000, 17_000], [150, 260, 0]],
    "prefill_rate": [[7_000, 18_000, 12_000], [150, 200, 0]],
    "iteration_ms": [[5.7, 5.7, 5.7], [5.7, 11, 0]],
    "prefill_ms": [[0.019, 0.019, 0.019], [0.019, 0.05, 0]],
    "context_ms": [[0.045, 0.045, 0.045], [0.045, 0.09, 0]],
}


def make_endpoint(network: keras.Model) -> Endpoint:
    return rows.all_at_once(ROUTE, functools.partial(_route, network), ROUTE.cast(_EXAMPLE))


def _route(network: keras.Model, batch: Batch) -> Tensors:
    scores = network(dict(batch))
    is_real = tf.sequence_mask(batch["replica_count"], tf.shape(scores)[1])
    longest_cached = tf.reduce_max(batch["cached_tokens"], axis=1)
    checks = batch.declared_checks() | {
        "cached_tokens must not be above prompt_tokens": longest_cached <= batch["prompt_tokens"],
        "the scores are not numbers": tf.reduce_all(tf.math.is_finite(scores), axis=1),
    }
    best = tf.argmax(scores, axis=1, output_type=tf.int32)
    return batch.reply({"replica": best, "scores": tf.where(is_real, scores, 0.0)}, checks)
