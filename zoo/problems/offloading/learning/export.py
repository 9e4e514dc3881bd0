"""The export's endpoints, which map raw task graphs to a plan and its latency."""

import dataclasses
import functools
from collections.abc import Callable

import tensorflow as tf

from zoo.core.methods import Endpoint
from zoo.core.policy import Policy
from zoo.exporting import rows
from zoo.exporting.rows import Checks, Row, Tensors
from zoo.problems.offloading import graphs, options
from zoo.problems.offloading.generator import generate_app, generate_graph
from zoo.problems.offloading.instances import Instance
from zoo.problems.offloading.learning import decoding, tensors
from zoo.problems.offloading.options import Platform
from zoo.problems.offloading.signature import (
    CONSTRAINED,
    PINS,
    SIGNATURES,
    TASK_NUMBERS,
    make_request,
)


# A run's report and its export use the same traces, which take seconds to make.
@functools.lru_cache(maxsize=2)
def make_endpoints(policy: Policy) -> dict[str, Endpoint]:
    """Builds the signatures. Each converts its rows to the general form, and shares one search."""
    sized = [
        Instance(generate_graph(12, seed=1), Platform()),
        Instance(generate_graph(20, seed=2), Platform(rules="published", energy_weight=0.5)),
    ]
    apps = [
        Instance(generate_app(8, shape="layers", seed=1), Platform(rtt_ms=20)),
        Instance(generate_app(12, seed=2), Platform(uplink_mbps=40, energy_weight=0.5)),
    ]
    layers = dataclasses.replace(apps[0].graph, single_cut=True)
    limited = [Instance(layers, Platform(frame_rate=0.1)), sized[0]]
    forms: list[tuple[list[Instance], Callable[[Row], Checks], Callable[[Row], Tensors]]] = [
        (sized, _sized_checks, _from_sizes),
        (apps, _app_checks, _without_limits),
        (limited, _general_checks, dict),
    ]
    search = functools.partial(decoding.search_in_graph, policy)
    traced = tf.function(search, [tensors.graphs_spec(batch=1)], autograph=False)
    return {
        name: rows.one_by_one(
            signature,
            functools.partial(_plan, traced, convert),
            make_request(example, signature),
            checks,
            _limits,
        )
        for (name, signature), (example, checks, convert) in zip(
            SIGNATURES.items(), forms, strict=True
        )
    }


def _limits(request: Tensors) -> Checks:
    tasks, edges = request["task_count"], request["edge_count"]
    return rows.work_limit(0.05 + 2e-3 * tasks + 2e-7 * tasks**2 + 2e-5 * edges)


def _plan(
    search: Callable[[tensors.Graphs], Tensors], convert: Callable[[Row], Tensors], row: Row
) -> Tensors:
    general = convert(row)
    graph = tensors.arrange({name: general[name][None] for name in CONSTRAINED.inputs})
    return row.if_ok({"the edges form a cycle": graph.acyclic[0]}, lambda: search(graph))


def _without_limits(row: Tensors) -> Tensors:
    limits = {"frame_rate": tf.constant(0, tf.float64), "single_cut": tf.constant(False)}
    return {"rules": tf.constant(options.DATAFLOW), **limits, **row}


def _from_sizes(row: Row) -> Tensors:
    work, pairs = row["size"] / graphs.MIB, tf.unique(_pairs(row)).y
    general = {
        "seconds": work / row["device_speed"],
        "server_seconds": work / row["server_speed"],
        "input_bytes": row["size"],
        "output_bytes": row["result_size"],
        "pinned": tf.fill(tf.shape(work), ""),
        "edge_count": tf.size(pairs),
        "edge_from": pairs // graphs.MAX_TASKS,
        "edge_to": pairs % graphs.MAX_TASKS,
        "edge_bytes": tf.zeros_like(pairs, tf.float64),
        "rtt_ms": tf.constant(0, tf.float64),
    }
    return _without_limits({**row, **general})


def _pairs(row: Row) -> tf.Tensor:
    edges = tf.minimum(tf.size(row["edge_from"]), tf.size(row["edge_to"]))
    return row["edge_from"][:edges] * graphs.MAX_TASKS + row["edge_to"][:edges]


def _edge_checks(row: Row) -> Checks:
    last_task = row["task_count"] - 1
    return {
        f"{name} must be from 0 to task_count - 1": rows.within(row[name], 0, last_task)
        for name in ("edge_from", "edge_to")
    }


def _sized_checks(row: Row) -> Checks:
    return {
        **row.declared_checks(),
        **_edge_checks(row),
        "rules must be strict or published": tf.reduce_any(row["rules"] == options.RULE_SETS),
    }


def _app_checks(row: Row) -> Checks:
    own_bytes = tf.boolean_mask(row["edge_bytes"], row["edge_bytes"] != graphs.SHARED)
    are_bytes = rows.within(own_bytes, 0, graphs.MAX_BYTES)
    is_pin, pairs = tf.reduce_any(row["pinned"][:, None] == PINS, axis=1), _pairs(row)
    return {
        **row.in_range(),
        **row.long_enough(*TASK_NUMBERS),
        **row.long_enough(),
        **_edge_checks(row),
        f"edge_bytes must be -1, or from 0 to {graphs.MAX_BYTES:g}": are_bytes,
        "pinned must be device, server or empty": tf.reduce_all(is_pin),
        "an edge is given twice": tf.size(tf.unique(pairs).y) == tf.size(pairs),
    }


def _general_checks(row: Row) -> Checks:
    is_plain = (row["rtt_ms"] == 0) & tf.reduce_all(row["edge_bytes"] == 0)
    is_dataflow = row["rules"] == options.DATAFLOW
    return {
        **_app_checks(row),
        "rules must be dataflow, strict or published": tf.reduce_any(
            row["rules"] == options.ALL_RULES
        ),
        "rtt_ms and edge_bytes must be 0, except under the dataflow rules": is_dataflow | is_plain,
    }
