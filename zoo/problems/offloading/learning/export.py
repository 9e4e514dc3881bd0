"""The export's endpoints, which map raw task graphs to a plan and its latency."""

import functools
from collections.abc import Callable

import tensorflow as tf

from zoo.core.methods import Endpoint
from zoo.core.policy import Policy
from zoo.exporting import rows
from zoo.exporting.rows import Checks, Row, Tensors
from zoo.problems.offloading import instances
from zoo.problems.offloading.generator import generate_app, generate_graph
from zoo.problems.offloading.instances import DataflowInstance, Instance, Platform
from zoo.problems.offloading.learning import decoding, flows, tensors
from zoo.problems.offloading.signature import DATAFLOW, PAPERS, PINS, TASK_NUMBERS, make_request


# A run's report and its export use the same traces, which take seconds to make.
@functools.lru_cache(maxsize=4)
def make_endpoint(policy: Policy, dataflow: bool = False) -> Endpoint:
    """Builds the endpoint for the papers' rules, or for the dataflow rules."""
    if dataflow:
        apps = [
            DataflowInstance(generate_app(8, shape="layers", seed=1), Platform(rtt_ms=20)),
            DataflowInstance(generate_app(12, seed=2), Platform(uplink_mbps=40, energy_weight=0.5)),
        ]
        plan = functools.partial(_plan, policy, flows.arrange)
        return rows.one_by_one(DATAFLOW, plan, make_request(apps), _app_checks, _limits)
    graphs = [
        Instance(generate_graph(12, seed=1), Platform()),
        Instance(generate_graph(20, seed=2), Platform(rules="published", energy_weight=0.5)),
    ]
    plan = functools.partial(_plan, policy, tensors.arrange)
    return rows.one_by_one(PAPERS, plan, make_request(graphs), _graph_checks, _limits)


def _limits(request: Tensors) -> Checks:
    tasks, edges = request["task_count"], request["edge_count"]
    return rows.work_limit(0.02 + 1e-3 * tasks + 1e-6 * tasks**2 + 2e-5 * edges)


def _plan(policy: Policy, arrange: Callable[[Tensors], tensors.Graphs], row: Row) -> Tensors:
    graph = arrange(row.as_batch())
    checks = {"the edges form a cycle": graph.acyclic[0]}
    return row.if_ok(checks, lambda: decoding.search_in_graph(policy, graph))


def _edge_checks(row: Row) -> Checks:
    last_task = row["task_count"] - 1
    return {
        f"{name} must be from 0 to task_count - 1": rows.within(row[name], 0, last_task)
        for name in ("edge_from", "edge_to")
    }


def _graph_checks(row: Row) -> Checks:
    return {
        **row.declared_checks(),
        **_edge_checks(row),
        "rules must be strict or published": tf.reduce_any(row["rules"] == instances.RULE_SETS),
    }


def _app_checks(row: Row) -> Checks:
    own_bytes = tf.boolean_mask(row["edge_bytes"], row["edge_bytes"] != instances.SHARED)
    are_bytes = rows.within(own_bytes, 0, instances.MAX_BYTES)
    is_pin = tf.reduce_any(row["pinned"][:, None] == PINS, axis=1)
    edges = tf.minimum(tf.size(row["edge_from"]), tf.size(row["edge_to"]))
    pairs = row["edge_from"][:edges] * instances.MAX_TASKS + row["edge_to"][:edges]
    return {
        **row.in_range(),
        **row.long_enough(*TASK_NUMBERS),
        **row.long_enough(),
        **_edge_checks(row),
        f"edge_bytes must be -1, or from 0 to {instances.MAX_BYTES:g}": are_bytes,
        "pinned must be device, server or empty": tf.reduce_all(is_pin),
        "an edge is given twice": tf.size(tf.unique(pairs).y) == edges,
    }
