"""Converts instances to export requests, and replies to answers, without TensorFlow."""

from collections.abc import Sequence

import numpy as np

from zoo.core.problem import Budget, Method, Predict
from zoo.core.types import Json
from zoo.exporting.requests import only_row, padded
from zoo.problems.offloading.instances import FREE, RATES, SIDES, DataflowInstance, Instance
from zoo.problems.offloading.solution import Plan, describe

PLATFORM_NUMBERS = (*RATES, "energy_weight")
DATAFLOW_SIGNATURE = "dataflow"
TASK_NUMBERS = ("seconds", "server_seconds", "input_bytes", "output_bytes")
LINK_NUMBERS = ("uplink_mbps", "downlink_mbps", "rtt_ms", "energy_weight")


def make_request(batch: Sequence[Instance], tasks: int = 0) -> dict[str, np.ndarray]:
    """Builds the export's inputs for instances of one kind, padded to at least `tasks` tasks."""
    graphs = [instance.graph for instance in batch]
    structure = {
        "task_count": np.array([len(graph) for graph in graphs], np.int32),
        "edge_count": np.array([len(graph.edges) for graph in graphs], np.int32),
        "edge_from": padded([graph.edges[:, 0] for graph in graphs], np.int32),
        "edge_to": padded([graph.edges[:, 1] for graph in graphs], np.int32),
    }

    def per_task(*names: str) -> dict[str, np.ndarray]:
        return {n: padded([getattr(g, n) for g in graphs], np.float64, tasks) for n in names}

    def per_row(*names: str) -> dict[str, np.ndarray]:
        return {n: np.array([getattr(each.platform, n) for each in batch], float) for n in names}

    if not isinstance(batch[0], DataflowInstance):
        rules = np.array([instance.rules for instance in batch], object)
        return (
            structure
            | per_task("size", "result_size")
            | per_row(*PLATFORM_NUMBERS)
            | {"rules": rules}
        )
    pins = padded([graph.pinned - FREE for graph in graphs], int, tasks)
    return {
        **structure,
        **per_task("seconds", "input_bytes", "output_bytes"),
        "server_seconds": padded([each.seconds[:, 2] for each in batch], np.float64, tasks),
        "pinned": np.array(["", *SIDES], object)[pins],
        "edge_bytes": padded([graph.edge_bytes for graph in graphs], np.float64),
        **per_row(*LINK_NUMBERS),
    }


def by_export(predict: Predict) -> Method:
    def export(instance: Instance, _: Budget) -> Json:
        signature = [DATAFLOW_SIGNATURE] * isinstance(instance, DataflowInstance)
        reply = only_row(predict(make_request([instance]), *signature))
        order = reply["order"][: len(instance.graph)].tolist()
        return describe(instance, Plan(order, reply["offloaded"][order].tolist()))

    return export
