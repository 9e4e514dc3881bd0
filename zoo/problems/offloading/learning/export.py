"""The export's signature, which maps raw task sizes and edges to a plan and its latency."""

import tensorflow as tf

from zoo.core.policy import Policy
from zoo.core.problem import Endpoint
from zoo.core.types import Tensor
from zoo.exporting import rows
from zoo.exporting.rows import Tensors
from zoo.problems.offloading import instances
from zoo.problems.offloading.generator import generate_graph
from zoo.problems.offloading.instances import Instance, Platform
from zoo.problems.offloading.learning import decoding
from zoo.problems.offloading.learning.requests import make_request
from zoo.problems.offloading.learning.tensors import REQUEST_SPEC, arrange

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
    plan = rows.row_by_row(lambda row: _plan_row(policy, row), REQUEST_SPEC, _ROW_SPEC)
    example = [
        Instance(generate_graph(12, seed=1), Platform()),
        Instance(generate_graph(20, seed=2), Platform(rules="published", energy_weight=0.5)),
    ]
    return Endpoint(plan, REQUEST_SPEC, make_request(example))


def _plan_row(policy: Policy, row: Tensors) -> Tensors:
    """Plans one row. An invalid row gets an error `status` and does not fail the whole batch."""
    width = tf.size(row["size"])
    cut, long_enough = rows.cut(row, _COUNTED_BY)

    def refusal(status: Tensor) -> Tensors:
        zero = tf.zeros([], tf.float64)
        blank = tf.fill([width], -1), tf.zeros([width], tf.bool), zero, zero
        return dict(zip(_ROW_SPEC, (status, *blank), strict=True))

    def plan_if_acyclic() -> Tensors:
        graph = arrange({name: value[None] for name, value in cut.items()})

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

        return rows.if_ok({"the edges form a cycle": graph.acyclic[0]}, plan, refusal)

    return rows.if_ok(_checks(cut, long_enough), plan_if_acyclic, refusal)


def _checks(row: Tensors, long_enough: Tensors) -> dict[str, Tensor]:
    limits = {
        "task_count": (1, instances.MAX_TASKS),
        "edge_count": (0, instances.MAX_EDGES),
        "size": (0, instances.MAX_BYTES),
        "result_size": (0, instances.MAX_BYTES),
        "energy_weight": (0, 1),
        **dict.fromkeys(instances.RATES, instances.RATE_RANGE),
    }
    checks = {**rows.range_checks(row, limits), **long_enough}
    for name in ("edge_from", "edge_to"):
        is_task = rows.within(row[name], 0, row["task_count"] - 1)
        checks[f"{name} must be from 0 to task_count - 1"] = is_task
    checks["rules must be strict or published"] = tf.reduce_any(row["rules"] == instances.RULE_SETS)
    return checks
