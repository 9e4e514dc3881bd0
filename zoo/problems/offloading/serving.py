"""The export's signature: raw sizes and edges in, the plan and its latency out."""

from collections.abc import Mapping

import tensorflow as tf

from zoo.core.policy import Policy
from zoo.core.problem import Endpoint
from zoo.core.types import Tensor
from zoo.problems.offloading import decoding, instances
from zoo.problems.offloading.generator import generate_graph
from zoo.problems.offloading.instances import Instance, Platform
from zoo.problems.offloading.tensors import REQUEST_SPEC, arrange, make_request

Tensors = Mapping[str, Tensor]

_ROW_SPEC = {
    "status": tf.TensorSpec([], tf.string),
    "order": tf.TensorSpec([None], tf.int32),
    "offloaded": tf.TensorSpec([None], tf.bool),
    "latency": tf.TensorSpec([], tf.float64),
    "energy": tf.TensorSpec([], tf.float64),
}
_COUNTED_BY = {
    "size": "task_count",
    "result_size": "task_count",
    "edge_from": "edge_count",
    "edge_to": "edge_count",
}


def make_endpoint(policy: Policy) -> Endpoint:
    @tf.function(input_signature=[REQUEST_SPEC], autograph=False)
    def plan(request: Tensors) -> Tensors:
        # Row by row, each cut to its own size: no row can depend on a neighbour or on padding.
        reply: Tensors = tf.map_fn(
            lambda row: _plan_row(policy, row),
            dict(request),
            fn_output_signature=_ROW_SPEC,
            parallel_iterations=2,
        )
        return reply

    example = [
        Instance(generate_graph(12, seed=1), Platform()),
        Instance(generate_graph(20, seed=2), Platform(rules="published", energy_weight=0.5)),
    ]
    return Endpoint(plan, REQUEST_SPEC, make_request(example))


def _plan_row(policy: Policy, row: Tensors) -> Tensors:
    """A faulty row gets a `status` that says why, rather than failing the server's whole batch."""
    width = tf.size(row["size"])
    cut = {name: row[name][: row[count]] for name, count in _COUNTED_BY.items()}

    def refusal(status: Tensor) -> Tensors:
        zero = tf.zeros([], tf.float64)
        blank = tf.fill([width], -1), tf.zeros([width], tf.bool), zero, zero
        return dict(zip(_ROW_SPEC, (tf.convert_to_tensor(status), *blank), strict=True))

    def plan_if_acyclic() -> Tensors:
        graph = arrange({name: value[None] for name, value in {**row, **cut}.items()})

        def plan() -> Tensors:
            choice = decoding.search_in_graph(policy, graph)
            order, padding = graph.order[0], [[0, width - row["task_count"]]]
            return {
                "status": tf.constant("ok"),
                "order": tf.pad(order, padding, constant_values=-1),
                "offloaded": tf.pad(tf.gather(choice.offloaded[0], tf.argsort(order)), padding),
                "latency": choice.latency[0],
                "energy": choice.energy[0],
            }

        reply: Tensors = tf.cond(graph.acyclic[0], plan, lambda: refusal("the edges form a cycle"))
        return reply

    status = _status(row, cut)
    reply: Tensors = tf.cond(status == "ok", plan_if_acyclic, lambda: refusal(status))
    return reply


def _status(row: Tensors, cut: Tensors) -> Tensor:
    """The first check that the row fails, or "ok"."""
    limits = {
        "task_count": (1, instances.MAX_TASKS),
        "edge_count": (0, instances.MAX_EDGES),
        "size": (0, instances.MAX_BYTES),
        "result_size": (0, instances.MAX_BYTES),
        "energy_weight": (0, 1),
        **dict.fromkeys(instances.RATES, instances.RATE_RANGE),
    }

    def within(name: str, low: Tensor, high: Tensor) -> Tensor:
        values = cut.get(name, row[name])
        return tf.reduce_all((values >= low) & (values <= high))  # False for NaN too.

    checks = {
        f"{name} must be from {low:g} to {high:g}": within(name, low, high)
        for name, (low, high) in limits.items()
    }
    for name, count in _COUNTED_BY.items():
        checks[f"{name} has fewer than {count} entries"] = tf.size(row[name]) >= row[count]
    for name in ("edge_from", "edge_to"):
        checks[f"{name} must be from 0 to task_count - 1"] = within(name, 0, row["task_count"] - 1)
    checks["rules must be strict or published"] = tf.reduce_any(row["rules"] == instances.RULE_SETS)
    failed = tf.cast(~tf.stack([*checks.values(), False]), tf.int32)
    return tf.gather([*checks, "ok"], tf.reduce_min(tf.where(failed)))
