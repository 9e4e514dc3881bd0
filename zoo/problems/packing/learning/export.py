"""The export's two endpoints, which place a batch of pods and score the nodes for one pod."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from zoo.core.methods import Endpoint
from zoo.core.types import Json
from zoo.exporting import rows
from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.exporting.rows import Checks, Row, Tensors
from zoo.problems.packing import workload
from zoo.problems.packing.instances import WHOLE_GPU, Nodes, Shapes
from zoo.problems.packing.learning.decoding import Scheduler
from zoo.problems.packing.learning.network import PackingPolicy
from zoo.problems.packing.signature import NODE_INPUTS, PLACE_PODS, SCORE, SCORE_NODES, named


def make_endpoints(policy: PackingPolicy) -> Mapping[str, Endpoint]:
    def scheduler(row: Row) -> Scheduler:
        typical = _shapes(row, "typical"), row["typical_weight"], row["allowed"]
        return Scheduler(policy, workload.describe(*typical, tf.experimental.numpy), row["allowed"])

    def place(row: Row) -> Tensors:
        node, gpu_mask = scheduler(row).place(_free(row), _shapes(row, "pod"))
        return {"node": node, "gpu_mask": gpu_mask}

    def score(row: Row) -> Tensors:
        scores, gpu_mask = scheduler(row).score(_free(row), _shapes(row, "pod").take(None))
        return {"score": scores, "gpu_mask": gpu_mask}

    all_pods = PLACE_PODS.request(_example(slice(None)))
    first_pod = SCORE_NODES.request(_example(0))
    return {
        DEFAULT_SIGNATURE: rows.one_by_one(PLACE_PODS, place, all_pods, _checks, _limits),
        SCORE: rows.one_by_one(SCORE_NODES, score, first_pod, _checks, _limits),
    }


def _limits(request: Tensors) -> Checks:
    nodes, shapes = request["node_count"], request["typical_count"]
    pods = request.get("pod_count", 1.0)
    return rows.work_limit(1e-7 * nodes * shapes + pods * (4e-4 + 1e-7 * nodes))


def _shapes(row: Row, prefix: str) -> Shapes:
    return Shapes(*(row[f"{prefix}_{name}"] for name in Shapes._fields))


def _free(row: Row) -> Nodes:
    """Returns what the nodes have free. A cluster without GPUs gets one column of zeros."""
    free = Nodes(*(row[name] for name in NODE_INPUTS))
    extra_columns = tf.where(row["gpu_count"] == 0, 1, 0)
    return free._replace(gpus=tf.pad(free.gpus, [[0, 0], [0, extra_columns]]))


def _checks(row: Row) -> Checks:
    counts = [name for name in ("node_count", "typical_count", "pod_count") if name in row]
    constraints, groups = tf.unstack(tf.shape(row["allowed"]))
    checks = {
        **row.in_range(*counts),
        **row.long_enough(),
        **row.in_range("free_cpu", "free_memory", "pod_cpu", "pod_memory"),
        **row.in_range("typical_cpu", "typical_memory", "typical_weight", "free_gpu"),
        **row.declared_checks(),
        "node_group must be a column of allowed": rows.within(row["node_group"], 0, groups - 1),
        "typical_weight must not be all 0": tf.reduce_any(row["typical_weight"] > 0),
    }
    for prefix in ("pod", "typical"):
        gpu, constraint = row[f"{prefix}_gpu"], row[f"{prefix}_constraint"]
        is_sound = (gpu >= 0) & ((gpu < WHOLE_GPU) | (gpu % WHOLE_GPU == 0))
        is_known = rows.within(constraint, 0, constraints - 1)
        checks[f"{prefix}_gpu must be from 0 to 999, or whole thousands"] = tf.reduce_all(is_sound)
        checks[f"{prefix}_constraint must be a row of allowed"] = is_known
    return checks


def _example(asked: int | slice) -> list[Json]:
    """Returns rows for a cluster with GPUs and one without, which ask about some typical pods."""

    def row(free: Nodes, typical: Shapes, weights: list[int]) -> Json:
        pods = Shapes(*map(np.array, typical)).take(asked)
        known = {"allowed": [[1, 1], [1, 0]], "typical_weight": weights}
        nodes = dict(zip(NODE_INPUTS, free, strict=True))
        return nodes | known | named("typical", typical) | named("pod", pods)

    gpus = [[1000, 1000], [450, 1000], [0, 0]]
    large = Nodes([32000, 20000, 64000], [131072, 65536, 262144], [110, 108, 110], gpus, [0, 1, 0])
    small = Nodes([8000, 3000], [32768, 16384], [110, 100], [[0], [0]], [0, 0])
    jobs = Shapes([4000, 12000, 2000], [16384, 49152, 4096], [300, 1000, 0], [0, 1, 0])
    services = Shapes([500, 2000], [1024, 8192], [0, 0], [0, 0])
    return [row(large, jobs, [5, 3, 2]), row(small, services, [9, 1])]
