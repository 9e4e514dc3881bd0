"""Placing pods through the export alone, as a client would. This needs no TensorFlow."""

import itertools

import numpy as np

from zoo.core.problem import Method, Predict
from zoo.core.types import Arrays
from zoo.exporting.requests import only_row
from zoo.problems.packing import solution, workload
from zoo.problems.packing.instances import PENDING, Assignment, Instance, Nodes, Shapes

SCORE = "score"
NODE_INPUTS = ("free_cpu", "free_memory", "free_pods", "free_gpu", "node_group")
MAX_REQUEST_PODS = 10_240


def make_request(instance: Instance, free: Nodes, counts: np.ndarray, pods: np.ndarray) -> Arrays:
    """Asks about a list of pods, or for the `score` signature about a single one."""
    typical, weights = workload.typical(instance.shapes, counts)
    asked = instance.shapes.take(instance.shape[pods])
    # Only the constraints that matter here are sent.
    used, own = np.unique(np.r_[typical.constraint, asked.constraint], return_inverse=True)
    own = own.astype(np.int32)
    typical = typical._replace(constraint=own[: len(weights)])
    asked = asked._replace(constraint=own[len(weights) :].reshape(np.shape(pods)))
    free = free._replace(pods=free.pods * ((free.cpu >= 0) & (free.memory >= 0)))  # If overfull.
    row = {
        "node_count": np.int32(len(free.cpu)),
        **dict(zip(NODE_INPUTS, (np.maximum(values, 0) for values in free), strict=True)),
        "gpu_count": np.int32(free.gpus.shape[1]),
        "allowed": instance.allowed[used],
        "typical_count": np.int32(len(weights)),
        "typical_weight": weights,
        **{f"typical_{name}": x for name, x in zip(Shapes._fields, typical, strict=True)},
        **{f"pod_{name}": x for name, x in zip(Shapes._fields, asked, strict=True)},
        **({"pod_count": np.int32(len(pods))} if np.ndim(pods) else {}),
    }
    return {name: np.asarray(values)[None] for name, values in row.items()}


def by_export(predict: Predict) -> Method:
    """Sends each run of arrivals as one request, since the export knows nothing of departures."""
    from zoo.problems.packing.solvers.simulation import change

    def place(instance: Instance) -> Assignment:
        free, found = instance.free.copy(), instance.running.copy()
        for events, counts in workload.stretches(instance):
            turns = np.flatnonzero(np.diff(events >= 0)) + 1
            cuts = np.union1d(turns, [*range(0, len(events), MAX_REQUEST_PODS), len(events)])
            for start, stop in itertools.pairwise(cuts.astype(int)):
                pods, arrive = (
                    np.maximum(events[start:stop], ~events[start:stop]),
                    events[start] >= 0,
                )
                if arrive:
                    reply = only_row(predict(make_request(instance, free, counts, pods)))
                    found.node[pods], found.gpu_mask[pods] = reply["node"], reply["gpu_mask"]
                for pod in pods[found.node[pods] != PENDING]:
                    pod_request = instance.shapes, instance.shape[pod], found.gpu_mask[pod]
                    change(free, found.node[pod], *pod_request, -1 if arrive else 1)
        return found

    return solution.as_method(place)
