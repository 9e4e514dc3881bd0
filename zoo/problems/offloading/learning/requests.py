"""Converts instances to export requests, and replies to answers, without TensorFlow."""

from collections.abc import Sequence

import numpy as np

from zoo.core.problem import Budget, Method, Predict
from zoo.core.types import Json
from zoo.exporting.requests import only_row, padded
from zoo.problems.offloading.instances import RATES, Instance
from zoo.problems.offloading.solution import Plan, describe

PLATFORM_NUMBERS = (*RATES, "energy_weight")


def make_request(batch: Sequence[Instance], tasks: int = 0) -> dict[str, np.ndarray]:
    """Builds the export's inputs for a batch of instances, padded to at least `tasks` tasks."""
    graphs = [instance.graph for instance in batch]
    platforms = [instance.platform for instance in batch]
    return {
        "task_count": np.array([len(graph) for graph in graphs], np.int32),
        "size": padded([graph.size for graph in graphs], np.float64, tasks),
        "result_size": padded([graph.result_size for graph in graphs], np.float64, tasks),
        "edge_count": np.array([len(graph.edges) for graph in graphs], np.int32),
        "edge_from": padded([graph.edges[:, 0] for graph in graphs], np.int32),
        "edge_to": padded([graph.edges[:, 1] for graph in graphs], np.int32),
        "rules": np.array([platform.rules for platform in platforms], object),
        **{n: np.array([getattr(p, n) for p in platforms], float) for n in PLATFORM_NUMBERS},
    }


def by_export(predict: Predict) -> Method:
    def export(instance: Instance, _: Budget) -> Json:
        reply = only_row(predict(make_request([instance])))
        order = reply["order"][: len(instance.graph)].tolist()
        return describe(instance, Plan(order, reply["offloaded"][order].tolist()))

    return export
