"""Converts clusters to export requests, and replies to answers, without TensorFlow."""

from collections.abc import Sequence

import numpy as np

from zoo.core.problem import Budget, Method, Predict
from zoo.core.types import Arrays, Json
from zoo.errors import ZooError
from zoo.exporting.requests import only_row, padded
from zoo.problems.placement import solution
from zoo.problems.placement.instances import Cluster

STUCK = "the policy got stuck, though a placement may exist; zoo solve without a server searches"


def make_request(clusters: Sequence[Cluster], nodes: int = 0) -> dict[str, np.ndarray]:
    """Builds the export's inputs, padded to the largest cluster or to `nodes`, if that is more."""

    def by_node(name: str, dtype: type) -> np.ndarray:
        return padded([getattr(cluster, name) for cluster in clusters], dtype, nodes)

    return {
        "node_count": np.array([len(cluster.slots) for cluster in clusters], np.int32),
        "slots": by_node("slots", np.int32),
        "running": by_node("running", np.int32),
        "allowed": by_node("allowed", bool),
        "containers": np.array([cluster.containers for cluster in clusters], np.int32),
        "max_replicas": np.array([cluster.max_replicas for cluster in clusters], np.int32),
        "min_throughput": np.array([cluster.min_throughput for cluster in clusters], np.float32),
    }


def ask(predict: Predict, cluster: Cluster) -> tuple[np.ndarray, Arrays]:
    """Returns the nodes' final mixes and the reply. A stuck policy leaves containers unplaced."""
    reply = only_row(predict(make_request([cluster])), STUCK)
    return cluster.running + reply["placed"][: len(cluster.slots)], reply


def by_server(predict: Predict) -> Method:
    """Returns a method that asks a server. It cannot fall back on search if the policy is stuck.

    Search needs the throughput model, which only the server has.
    """

    def export(cluster: Cluster, _: Budget) -> Json:
        counts, reply = ask(predict, cluster)
        if reply["status"] == STUCK:
            raise ZooError(f"{cluster.source or 'The batch'}: {STUCK}.")
        figures = (reply[key] for key in ("throughput", "worst_throughput", "app_throughput"))
        return {"optimal": False, "stuck": None, **solution.lay_out(cluster, counts, *figures)}

    return export
