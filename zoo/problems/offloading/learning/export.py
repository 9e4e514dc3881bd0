"""The export's signatures, which map raw task graphs to a plan and its latency."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from zoo.core.policy import Policy
from zoo.core.problem import Endpoint
from zoo.core.types import Tensor
from zoo.exporting import rows
from zoo.exporting.rows import Tensors
from zoo.problems.offloading import instances
from zoo.problems.offloading.generator import generate_app, generate_graph
from zoo.problems.offloading.instances import DataflowInstance, Instance, Platform
from zoo.problems.offloading.learning import decoding, flows, tensors
from zoo.problems.offloading.learning.requests import TASK_NUMBERS, make_request
from zoo.problems.offloading.learning.tensors import Graphs

_ROW_SPEC = {
    "status": tf.TensorSpec([], tf.string),
    "order": tf.TensorSpec([None], tf.int32),
    "offloaded": tf.TensorSpec([None], tf.bool),
    "latency": tf.TensorSpec([], tf.float64),
    "energy": tf.TensorSpec([], tf.float64),
}
_BYTES, _SECONDS = (0, instances.MAX_BYTES), (0, instances.MAX_SECONDS)
_LIMITS = {
    "task_count": (1, instances.MAX_TASKS),
    "edge_count": (0, instances.MAX_EDGES),
    **dict.fromkeys(("size", "result_size", "input_bytes", "output_bytes"), _BYTES),
    **dict.fromkeys(("seconds", "server_seconds"), _SECONDS),
    "energy_weight": (0, 1),
    **dict.fromkeys(instances.RATES, instances.RATE_RANGE),
    "rtt_ms": (0, instances.MAX_RTT_MS),
}


class _Signature(NamedTuple):
    """What differs between the two signatures."""

    per_task: tuple[str, ...]
    per_edge: tuple[str, ...]
    checks: Callable[[Tensors], Tensors]
    arrange: Callable[[Tensors], Graphs]
    search: Callable[[Graphs], tuple[Tensor, Tensor, Tensor, Tensor]]
    """Returns the order, as positions in rank order, and the sides, latency and energy."""


# A run's report and its export use the same traces, which take seconds to make.
@functools.lru_cache(maxsize=4)
def make_endpoint(policy: Policy, dataflow: bool = False) -> Endpoint:
    """Builds the signature for the papers' rules, or for the dataflow rules."""

    def search_graph(graph: Graphs) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        found = decoding.search_in_graph(policy, graph)
        return tf.range(tf.size(graph.order)), found.offloaded[0], found.latency[0], found.energy[0]

    def search_app(graph: Graphs) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        positions, offloaded, scored = decoding.search_app_in_graph(policy, graph)
        return tf.argsort(positions[0]), offloaded[0], scored.latency[0], scored.energy[0]

    example: list[Instance]
    if dataflow:
        per_task, per_edge = (*TASK_NUMBERS, "pinned"), ("edge_from", "edge_to", "edge_bytes")
        signature = _Signature(per_task, per_edge, _app_checks, flows.arrange, search_app)
        spec = flows.REQUEST_SPEC
        example = [
            DataflowInstance(generate_app(8, shape="layers", seed=1), Platform(rtt_ms=20)),
            DataflowInstance(generate_app(12, seed=2), Platform(uplink_mbps=40, energy_weight=0.5)),
        ]
    else:
        lists = ("size", "result_size"), ("edge_from", "edge_to")
        signature = _Signature(*lists, _graph_checks, tensors.arrange, search_graph)
        spec = tensors.REQUEST_SPEC
        example = [
            Instance(generate_graph(12, seed=1), Platform()),
            Instance(generate_graph(20, seed=2), Platform(rules="published", energy_weight=0.5)),
        ]
    plan = rows.row_by_row(functools.partial(_plan_row, signature), spec, _ROW_SPEC)
    return Endpoint(plan, spec, make_request(example), limits=_limits)


def _limits(request: Tensors) -> Tensors:
    tasks = rows.counts(request["task_count"], instances.MAX_TASKS)
    edges = rows.counts(request["edge_count"], instances.MAX_EDGES)
    return rows.work_limit(0.02 + 1e-3 * tasks + 1e-6 * tasks**2 + 2e-5 * edges)


def _plan_row(signature: _Signature, row: Tensors) -> Tensors:
    """Plans one row. An invalid row gets an error `status` and does not fail the whole batch."""
    width = tf.size(row[signature.per_task[0]])
    counted_by = dict.fromkeys(signature.per_task, "task_count")
    cut, long_enough = rows.cut(row, counted_by | dict.fromkeys(signature.per_edge, "edge_count"))

    def refusal(status: Tensor) -> Tensors:
        zero = tf.zeros([], tf.float64)
        blank = tf.fill([width], -1), tf.zeros([width], tf.bool), zero, zero
        return dict(zip(_ROW_SPEC, (status, *blank), strict=True))

    def plan_if_acyclic() -> Tensors:
        graph = signature.arrange({name: value[None] for name, value in cut.items()})

        def plan() -> Tensors:
            order, offloaded, latency, energy = signature.search(graph)
            ranked, padding = graph.order[0], [[0, width - row["task_count"]]]
            return {
                "status": tf.constant("ok"),
                "order": tf.pad(tf.gather(ranked, order), padding, constant_values=-1),
                "offloaded": tf.pad(tf.gather(offloaded, tf.argsort(ranked)), padding),
                "latency": latency,
                "energy": energy,
            }

        return rows.if_ok({"the edges form a cycle": graph.acyclic[0]}, plan, refusal)

    limits = {name: limit for name, limit in _LIMITS.items() if name in row}
    checks = {**rows.range_checks(cut, limits), **long_enough}
    for name in ("edge_from", "edge_to"):
        is_task = rows.within(cut[name], 0, row["task_count"] - 1)
        checks[f"{name} must be from 0 to task_count - 1"] = is_task
    return rows.if_ok({**checks, **signature.checks(cut)}, plan_if_acyclic, refusal)


def _graph_checks(row: Tensors) -> Tensors:
    return {"rules must be strict or published": tf.reduce_any(row["rules"] == instances.RULE_SETS)}


def _app_checks(row: Tensors) -> Tensors:
    carried, edges = (
        row["edge_bytes"],
        tf.minimum(tf.size(row["edge_from"]), tf.size(row["edge_to"])),
    )
    pairs = row["edge_from"][:edges] * instances.MAX_TASKS + row["edge_to"][:edges]
    is_side = row["pinned"][:, None] == ("", *instances.SIDES)
    return {
        f"edge_bytes must be -1, or from 0 to {instances.MAX_BYTES:g}": rows.within(
            tf.where(carried == instances.SHARED, tf.zeros_like(carried), carried), *_BYTES
        ),
        "pinned must be device, server or empty": tf.reduce_all(tf.reduce_any(is_side, axis=1)),
        "an edge is given twice": tf.size(tf.unique(pairs).y) == edges,
    }
