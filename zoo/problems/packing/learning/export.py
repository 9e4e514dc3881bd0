"""The export's two signatures, which place a batch of pods and score the nodes for one pod."""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from zoo.core.problem import Endpoint
from zoo.core.types import Arrays, Tensor
from zoo.exporting import rows
from zoo.exporting.rows import Tensors
from zoo.problems.packing.instances import MAX_AMOUNT, MAX_GPUS, MAX_NODES, WHOLE_GPU, Nodes, Shapes
from zoo.problems.packing.learning import features
from zoo.problems.packing.learning.decoding import Scheduler
from zoo.problems.packing.learning.network import PackingPolicy
from zoo.problems.packing.learning.requests import MAX_REQUEST_PODS, NODE_INPUTS, SCORE
from zoo.problems.packing.workload import MAX_TYPICAL

_LIST, _TABLE = (None,), (None, None)
_REQUESTS = dict(zip(Shapes._fields, (tf.float64, tf.float64, tf.int32, tf.int32), strict=True))
_CLUSTER = {
    "node_count": ((), tf.int32),
    "free_cpu": (_LIST, tf.float64),
    "free_memory": (_LIST, tf.float64),
    "free_pods": (_LIST, tf.int32),
    "gpu_count": ((), tf.int32),
    "free_gpu": (_TABLE, tf.int32),
    "node_group": (_LIST, tf.int32),
    "allowed": (_TABLE, tf.bool),
    "typical_count": ((), tf.int32),
    "typical_weight": (_LIST, tf.float32),
    **{f"typical_{name}": (_LIST, kind) for name, kind in _REQUESTS.items()},
}
_TYPICAL = "typical_weight", *(f"typical_{name}" for name in _REQUESTS)
_COUNTS = dict.fromkeys(NODE_INPUTS, "node_count") | dict.fromkeys(_TYPICAL, "typical_count")


def make_endpoints(policy: PackingPolicy) -> Mapping[str, Endpoint]:
    def place(scheduler: Scheduler, free: Nodes, row: Tensors) -> Tensors:
        node, gpu_mask = scheduler.place(free, _shapes(row, "pod"))
        return {"node": node, "gpu_mask": gpu_mask}

    def score(scheduler: Scheduler, free: Nodes, row: Tensors) -> Tensors:
        scores, gpu_mask = scheduler.score(free, _shapes(row, "pod").take(None))
        return {"score": scores, "gpu_mask": gpu_mask}

    return {
        "serving_default": _endpoint(policy, place, {"node": tf.int32, "gpu_mask": tf.int64}),
        SCORE: _endpoint(policy, score, {"score": tf.float32, "gpu_mask": tf.int64}),
    }


def _endpoint(
    policy: PackingPolicy,
    decide: Callable[[Scheduler, Nodes, Tensors], Tensors],
    outputs: Mapping[str, tf.DType],
) -> Endpoint:
    is_batch = "node" in outputs
    pods = {f"pod_{name}": (_LIST if is_batch else (), kind) for name, kind in _REQUESTS.items()}
    counts = _COUNTS | (dict.fromkeys(pods, "pod_count") if is_batch else {})
    spec = rows.specs(**_CLUSTER, **pods, **({"pod_count": ((), tf.int32)} if is_batch else {}))

    def answer(given: Tensors) -> Tensors:
        # A server pads with a tensor's first value, which would give the nodes more GPUs.
        unpadded = {**given, "free_gpu": given["free_gpu"][:, : given["gpu_count"]]}
        row, long_enough = rows.cut(unpadded, counts)

        def decided() -> Tensors:
            typical = _shapes(row, "typical"), row["typical_weight"], row["allowed"]
            scheduler = Scheduler(policy, features.describe_workload(*typical), row["allowed"])
            free = Nodes(*(row[name] for name in NODE_INPUTS))
            free = free._replace(
                gpus=tf.pad(free.gpus, [[0, 0], [0, 1 - tf.sign(tf.size(free.gpus))]])
            )
            return {"status": tf.constant("ok"), **decide(scheduler, free, row)}

        def refusal(status: Tensor) -> Tensors:
            return {
                "status": status,
                **{n: tf.fill([1], tf.cast(-1, t)) for n, t in outputs.items()},
            }

        return rows.if_ok(_checks(row, long_enough), decided, refusal)

    lists = {
        name: tf.RaggedTensorSpec([None], kind, ragged_rank=0) for name, kind in outputs.items()
    }
    function = rows.row_by_row(answer, spec, {"status": tf.TensorSpec([], tf.string), **lists})
    return Endpoint(function, spec, _example(spec, is_batch), limits=_limits)


def _limits(request: Tensors) -> Tensors:
    nodes = rows.counts(request["node_count"], MAX_NODES)
    shapes = rows.counts(request["typical_count"], MAX_TYPICAL)
    pods = rows.counts(request["pod_count"], MAX_REQUEST_PODS) if "pod_count" in request else 1.0
    return rows.work_limit(1e-7 * nodes * shapes + pods * (4e-4 + 1e-7 * nodes))


def _shapes(row: Tensors, prefix: str) -> Shapes:
    return Shapes(*(row[f"{prefix}_{name}"] for name in _REQUESTS))


def _checks(row: Tensors, long_enough: Mapping[str, Tensor]) -> dict[str, Tensor]:
    counts = {"node_count": MAX_NODES, "typical_count": MAX_TYPICAL, "pod_count": MAX_REQUEST_PODS}
    amounts = "free_cpu", "free_memory", "pod_cpu", "pod_memory", "typical_cpu", "typical_memory"
    limits = dict.fromkeys((*amounts, "typical_weight"), (0.0, MAX_AMOUNT))
    constraints, groups = tf.unstack(tf.shape(row["allowed"]))
    checks = {
        **rows.range_checks(row, {name: (1, most) for name, most in counts.items() if name in row}),
        **long_enough,
        **rows.range_checks(row, limits | {"free_gpu": (0, WHOLE_GPU)}),
        "free_pods must be 0 or more": tf.reduce_all(row["free_pods"] >= 0),
        **rows.range_checks(row, {"gpu_count": (0, MAX_GPUS)}),
        "free_gpu has fewer than gpu_count columns": tf.shape(row["free_gpu"])[1]
        == row["gpu_count"],
        "node_group must be a column of allowed": rows.within(row["node_group"], 0, groups - 1),
        "typical_weight must not be all 0": tf.reduce_any(row["typical_weight"] > 0),
    }
    for prefix in ("pod", "typical"):
        gpu, constraint = _shapes(row, prefix)[2:]
        is_sound = (gpu >= 0) & ((gpu < WHOLE_GPU) | (gpu % WHOLE_GPU == 0))
        checks[f"{prefix}_gpu must be from 0 to 999, or whole thousands"] = tf.reduce_all(is_sound)
        checks[f"{prefix}_constraint must be a row of allowed"] = rows.within(
            constraint, 0, constraints - 1
        )
    return checks


def _example(spec: Mapping[str, tf.TensorSpec], is_batch: bool) -> Arrays:
    pods = {
        "cpu": [[4000, 12000, 2000], [500, 2000, 0]],
        "memory": [[16384, 49152, 4096], [1024, 8192, 0]],
        "gpu": [[300, 1000, 0], [0, 0, 0]],
        "constraint": [[0, 1, 0], [0, 0, 0]],
    }
    values = {
        "node_count": [3, 2],
        "free_cpu": [[32000, 20000, 64000], [8000, 3000, 0]],
        "free_memory": [[131072, 65536, 262144], [32768, 16384, 0]],
        "free_pods": [[110, 108, 110], [110, 100, 0]],
        "gpu_count": [2, 1],
        "free_gpu": [[[1000, 1000], [450, 1000], [0, 0]], [[0, 0]] * 3],
        "node_group": [[0, 1, 0], [0, 0, 0]],
        "allowed": [[[1, 1], [1, 0]]] * 2,
        "typical_count": [3, 2],
        "typical_weight": [[5, 3, 2], [9, 1, 0]],
        "pod_count": [3, 2],
        **{f"typical_{name}": own for name, own in pods.items()},
        **{f"pod_{name}": own if is_batch else np.array(own)[:, 0] for name, own in pods.items()},
    }
    return {name: np.array(values[name], kind.dtype.as_numpy_dtype) for name, kind in spec.items()}
