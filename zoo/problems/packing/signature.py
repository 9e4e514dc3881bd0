"""The export's signatures, and a client that places pods through them."""

import itertools

import numpy as np

from zoo.core.methods import Method, Predict
from zoo.core.types import Arrays, Json
from zoo.errors import UserError, require
from zoo.exporting.requests import only_row
from zoo.exporting.schema import Axes, Input, Output, Signature
from zoo.kubernetes.scheduler import PREFERENCES
from zoo.problems.packing import solution, workload
from zoo.problems.packing.instances import (
    MAX_AMOUNT,
    MAX_NODES,
    PENDING,
    WHOLE_GPU,
    Assignment,
    Instance,
    Nodes,
    Shapes,
)

SCORE = "score"
NODE_INPUTS = ("free_cpu", "free_memory", "free_pods", "free_gpu", "node_group")
MAX_REQUEST_PODS = 10_240
MAX_MASKED_GPUS = 32
"""The most GPUs of a node in a request. In the reply, a pod's GPUs are the bits of an integer."""
_USE_POLICY = "Use the model itself, with --method=policy."
_AMOUNT = (0, MAX_AMOUNT)


def _shape_inputs(prefix: str, axes: Axes) -> dict[str, Input]:
    return {
        f"{prefix}_cpu": Input(np.float64, axes, within=_AMOUNT),
        f"{prefix}_memory": Input(np.float64, axes, within=_AMOUNT),
        f"{prefix}_gpu": Input(np.int32, axes),
        f"{prefix}_constraint": Input(np.int32, axes),
    }


_CLUSTER = {
    "node_count": Input(np.int32, within=(1, MAX_NODES)),
    "free_cpu": Input(np.float64, ("node_count",), within=_AMOUNT),
    "free_memory": Input(np.float64, ("node_count",), within=_AMOUNT),
    "free_pods": Input(np.int32, ("node_count",), within=(0, 2**31 - 1), rule="0 or more"),
    "gpu_count": Input(np.int32, within=(0, MAX_MASKED_GPUS)),
    "free_gpu": Input(np.int32, ("node_count", "gpu_count"), within=(0, WHOLE_GPU)),
    "node_group": Input(np.int32, ("node_count",)),
    "allowed": Input(np.bool_, (None, None)),
    "typical_count": Input(np.int32, within=(1, workload.MAX_TYPICAL)),
    "typical_weight": Input(np.float32, ("typical_count",), within=_AMOUNT),
    **_shape_inputs("typical", ("typical_count",)),
}
_GPU_MASK = Output(np.int64, (None,), blank=-1)
PLACE_PODS = Signature(
    inputs={
        **_CLUSTER,
        "pod_count": Input(np.int32, within=(1, MAX_REQUEST_PODS)),
        **_shape_inputs("pod", ("pod_count",)),
    },
    outputs={"node": Output(np.int32, (None,), blank=-1), "gpu_mask": _GPU_MASK},
)
SCORE_NODES = Signature(
    inputs=_CLUSTER | _shape_inputs("pod", ()),
    outputs={"score": Output(np.float32, (None,), blank=-1), "gpu_mask": _GPU_MASK},
)


def named(prefix: str, shapes: Shapes) -> Json:
    """Returns the inputs for the `typical` pods, or for the `pod` or pods to place."""
    return {f"{prefix}_{name}": values for name, values in shapes._asdict().items()}


def make_request(instance: Instance, free: Nodes, counts: np.ndarray, pods: np.ndarray) -> Arrays:
    """Asks about a list of pods, or for the `score` signature about a single one."""
    typical, weights = workload.typical(instance.shapes, counts)
    return request_for(
        free, instance.allowed, typical, weights, instance.shapes.take(instance.shape[pods])
    )


def request_for(
    free: Nodes, allowed: np.ndarray, typical: Shapes, weights: np.ndarray, asked: Shapes
) -> Arrays:
    require(
        free.gpus.shape[1] <= MAX_MASKED_GPUS,
        f"The export takes at most {MAX_MASKED_GPUS} GPUs or time slices on a node. {_USE_POLICY}",
    )
    # Only the constraints that matter here are sent.
    used, own = np.unique(np.r_[typical.constraint, asked.constraint], return_inverse=True)
    typical = typical._replace(constraint=own[: len(weights)])
    asked = asked._replace(constraint=own[len(weights) :].reshape(np.shape(asked.cpu)))
    is_overfull = (free.cpu < 0) | (free.memory < 0)
    free = free._replace(pods=np.where(is_overfull, 0, free.pods))
    row = {
        **{name: np.maximum(values, 0) for name, values in zip(NODE_INPUTS, free, strict=True)},
        "allowed": allowed[used],
        "typical_weight": weights,
        **named("typical", typical),
        **named("pod", asked),
    }
    return (PLACE_PODS if np.ndim(asked.cpu) else SCORE_NODES).request([row])


def by_export(predict: Predict) -> Method:
    """Sends each run of arrivals as one request, since the export knows nothing of departures."""
    from zoo.problems.packing.solvers.simulation import change

    def place(instance: Instance) -> Assignment:
        _refuse_rules(instance)
        free, found = instance.free.copy(), instance.running.copy()
        for stretch, counts in workload.stretches(instance):
            events = stretch[~np.isin(stretch, list(found.barred))]
            turns = np.flatnonzero(np.diff(events >= 0)) + 1
            cuts = np.union1d(turns, [*range(0, len(events), MAX_REQUEST_PODS), len(events)])
            for start, stop in itertools.pairwise(cuts.astype(int)):
                # A departure is stored as the bitwise complement of its pod.
                arrive = events[start] >= 0
                pods = events[start:stop] if arrive else ~events[start:stop]
                if arrive:
                    reply = only_row(predict(make_request(instance, free, counts, pods)))
                    found.node[pods] = reply["node"]
                    found.gpus[pods] = (
                        reply["gpu_mask"][:, None] >> np.arange(free.gpus.shape[1]) & 1
                    )
                for pod in pods[found.node[pods] != PENDING]:
                    pod_request = instance.shapes, instance.shape[pod], found.gpus[pod]
                    change(free, found.node[pod], *pod_request, -1 if arrive else 1)
        return found

    return solution.as_method(place)


def can_export(instance: Instance) -> bool:
    return instance.rules is None and instance.free.gpus.shape[1] <= MAX_MASKED_GPUS


def _refuse_rules(instance: Instance) -> None:
    if instance.rules:
        pod, rule = min(instance.rules.first_rule.items(), key=lambda x: x[1] == PREFERENCES)
        waiver = f" Or pass --ignore={PREFERENCES}." if rule == PREFERENCES else ""
        raise UserError(
            f"The export cannot honour {rule}, as pod '{instance.pod_names[pod]}' needs it to. "
            f"{_USE_POLICY}{waiver}"
        )
