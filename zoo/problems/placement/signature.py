"""The export's signature, and a client that places a batch through it."""

from collections.abc import Sequence

import numpy as np

from zoo.core.methods import Budget, Method, Predict
from zoo.core.types import Arrays, Json
from zoo.errors import ZooError
from zoo.exporting.requests import only_row
from zoo.exporting.schema import TEXT, Input, Output, Signature
from zoo.problems.placement import solution
from zoo.problems.placement.instances import MAX_CONTAINERS, MAX_NODES, MAX_SLOTS, Cluster

STUCK = "the policy got stuck, though a placement may exist; zoo solve without a server searches"


def declare(apps: Sequence[str], slots: int = MAX_SLOTS) -> Signature:
    """Returns the signature of a model with these `apps`, and up to `slots` containers per node."""
    by_app, by_node_and_app = (len(apps),), ("node_count", len(apps))
    return Signature(
        inputs={
            "node_count": Input(np.int32, within=(1, MAX_NODES)),
            "slots": Input(np.int32, ("node_count",), within=(0, slots)),
            "running": Input(np.int32, by_node_and_app, within=(0, slots)),
            "allowed": Input(np.bool_, by_node_and_app),
            "containers": Input(np.int32, by_app, within=(0, MAX_CONTAINERS)),
            "max_replicas": Input(np.int32, by_app, within=(1, MAX_CONTAINERS)),
            "min_throughput": Input(np.float32, within=(0, 1e9)),
        },
        outputs={
            "apps": Output(TEXT, by_app, blank=tuple(apps)),
            "placed": Output(np.int32, ("running", len(apps))),
            "throughput": Output(np.float32),
            "worst_throughput": Output(np.float32),
            "app_throughput": Output(np.float32, by_app),
        },
    )


def make_request(clusters: Sequence[Cluster], nodes: int = 1) -> dict[str, np.ndarray]:
    """Builds the export's inputs, padded to the largest cluster or to `nodes`, if that is more."""
    rows = [vars(cluster) for cluster in clusters]
    return declare(clusters[0].apps).request(rows, node_count=nodes)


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
