"""The packing network, which scores a placement by how much it lowers a node's potential."""

from collections.abc import Mapping
from typing import Any

import gin
import keras
import numpy as np
import tensorflow as tf

from zoo.core import host
from zoo.core.network import Network
from zoo.core.policy import ILLEGAL_LOGIT
from zoo.core.types import Arrays, Tensor
from zoo.errors import require_counts, require_whole
from zoo.layers.hierarchy import PolicyStack
from zoo.layers.mlp import MLP
from zoo.problems.packing.instances import WHOLE_GPU, Nodes, Shapes
from zoo.problems.packing.learning import features
from zoo.problems.packing.learning.features import NodeState, Scarcity
from zoo.problems.packing.solvers import levels, potential
from zoo.problems.packing.solvers.potential import SCORE_STEP
from zoo.problems.packing.workload import Workload


@gin.register(module="zoo.packing")
@keras.saving.register_keras_serializable(package="zoo")
class PackingPolicy(Network):
    """A node's potential is the waste that its free resources are expected to end as.

    It is a weighted sum of terms such as the GPU that typical pods cannot use, and the GPU that
    lacks CPU. A small network sets their weights from the state of the node and of the cluster. All
    are relative to the workload, so the same weights serve any cluster.

    Above the nodes are two levels of a policy stack. The first chooses among the pools that
    constraints tell apart, such as GPU models and zones. The second chooses among a pool's tiers,
    by the number of unused GPUs. Each adds its logit to the best score below it.

    Args:
        width: The size of the hidden layer that weighs a node's terms.
        level_width: The size of each level's hidden layer, or 0 for no levels.
    """

    def __init__(self, width: int = 16, level_width: int = 8, **kwargs: Any):
        super().__init__(**kwargs)
        require_counts("PackingPolicy", width=width)
        require_whole("PackingPolicy.level_width", level_width, low=0)
        self.width = width
        self.gap_weights = self.add_weight([potential.GAP_FEATURES], "zeros", name="gap_weights")
        sizes = potential.INPUTS, width, potential.TERMS
        self.term_weights = MLP(*sizes, starts_at_zero=True, name="term_weights")
        sizes = levels.GROUP_FEATURES, levels.POD_FEATURES, level_width
        self.stack = PolicyStack(levels.TIERS, levels.LEVELS, *sizes, name="stack")
        self.finish_building()

    def call(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Returns the potential of nodes from their `inputs` and `terms`, `[B, features]` each."""
        weights = self.term_weights(inputs["inputs"]) + potential.PRIOR_TERM_WEIGHTS
        return tf.reduce_sum(weights * inputs["terms"], axis=-1)

    def waste(self, workload: Workload) -> Tensor:
        """Returns the potential of a GPU with 0 to 1000 thousandths free."""
        return tf.linalg.matvec(workload.gaps, self.gap_weights + potential.PRIOR_GAP_WEIGHTS)

    def scores(
        self, workload: Workload, scarce: Scarcity, waste: Tensor, free: Nodes, shapes: Shapes
    ) -> Tensor:
        """Returns each node's score for each shape, `[N, S]`, or `ILLEGAL_LOGIT` for a misfit."""
        # The first column is an empty pod, which gives each node's potential as it is.
        padded = Shapes(*(tf.pad(requests, [[1, 0]]) for requests in shapes))
        state, fits = state_after(waste, free, padded)
        inputs, terms = features.node_features(workload, scarce, state)
        found = self.call({"inputs": inputs, "terms": terms})
        gains = found[:, :1] - found[:, 1:]
        if self.stack.levels:
            pods, sizes = features.pod_features(workload, shapes)
            groups = (
                tf.gather(scarce.pools, free.group),
                tf.gather(scarce.tiers, features.tier_of(free)),
            )
            by_pool, by_tier = self.stack.corrections(groups, pods)
            gains += tf.transpose(sizes[:, None] * by_pool + by_tier)
        return tf.where(fits[:, 1:], _steps(gains) * SCORE_STEP, ILLEGAL_LOGIT)


def runs_on_host(network: PackingPolicy) -> bool:
    """Returns False for a user's own network that computes something else than the host does."""
    kind, rng = type(network), np.random.default_rng(0)
    if any(getattr(kind, x, None) is not getattr(PackingPolicy, x) for x in ("waste", "scores")):
        return False
    names = potential.WEIGHT_NAMES if network.stack.levels else potential.WEIGHT_NAMES[:5]
    if tuple(host.live_weights(network)) != names:
        return False
    nodes = {
        "inputs": rng.normal(size=(32, potential.INPUTS)).astype(np.float32),
        "terms": rng.normal(size=(32, potential.TERMS)).astype(np.float32),
    }
    return host.agrees_with_call(network, _call_on_host, nodes)


def _call_on_host(weights: Arrays, nodes: Arrays) -> np.ndarray:
    weighted_terms = potential.term_weights(weights)(nodes["inputs"]) * nodes["terms"]
    return np.asarray(weighted_terms.sum(axis=-1))


def state_after(waste: Tensor, free: Nodes, shapes: Shapes) -> tuple[NodeState, Tensor]:
    """Returns what each shape would leave of each node, and whether it fits; `[N, S]`."""
    taken = gpus_taken(waste, free.gpus, shapes.gpu)
    cpu, memory = free.cpu[:, None] - shapes.cpu, free.memory[:, None] - shapes.memory
    fits = (cpu >= 0) & (memory >= 0) & (free.pods[:, None] > 0)
    fits &= tf.reduce_sum(taken, axis=-1) == shapes.gpu
    left = free.gpus[:, None] - taken
    gaps = left % WHOLE_GPU
    sums = (tf.reduce_sum(x, axis=-1) for x in (left, left // WHOLE_GPU, tf.sign(gaps)))
    total, whole, partial = (tf.cast(x, tf.float32) for x in sums)
    state = NodeState(
        tf.cast(tf.nn.relu(cpu), tf.float32),
        tf.cast(tf.nn.relu(memory), tf.float32),
        total / WHOLE_GPU,
        whole,
        tf.cast(tf.reduce_max(gaps, axis=-1), tf.float32),
        partial,
        tf.reduce_sum(tf.gather(waste, left), axis=-1),
        free.group[:, None],
    )
    return state, fits


def gpus_taken(waste: Tensor, gpus: Tensor, wanted: Tensor) -> Tensor:
    """Returns what each request would take of each node's GPUs, `[N, S, G]`.

    A share goes where it saves the most waste, and to the tightest GPU on a tie. A node that cannot
    serve a request gives less than it asks for.
    """
    gpus, wanted = gpus[:, None], wanted[:, None]
    each = tf.minimum(wanted, WHOLE_GPU)
    has_room = gpus >= each
    saved = _steps(tf.gather(waste, gpus) - tf.gather(waste, tf.maximum(gpus - each, 0)))
    rank = tf.where(has_room, tf.cast(saved, tf.int32) * 2 * WHOLE_GPU - gpus, tf.int32.min)
    is_best = has_room & (rank == tf.reduce_max(rank, axis=-1, keepdims=True))
    offered = tf.cast(is_best, tf.int32) * each
    return offered * tf.cast(tf.cumsum(offered, axis=-1) <= wanted, tf.int32)


def _steps(score: Tensor) -> Tensor:
    return tf.floor(score / SCORE_STEP + 0.5)
