"""The packing network, which scores a placement by how much it lowers a node's potential."""

from collections.abc import Mapping
from typing import Any

import gin
import keras
import tensorflow as tf

from zoo.core.network import Network
from zoo.core.policy import ILLEGAL_LOGIT
from zoo.core.types import Tensor
from zoo.errors import require_counts
from zoo.layers.hierarchy import PolicyStack
from zoo.layers.mlp import MLP
from zoo.problems.packing.instances import WHOLE_GPU, Nodes, Shapes
from zoo.problems.packing.learning import features
from zoo.problems.packing.learning.features import NodeState, Scarcity
from zoo.problems.packing.solvers import potential
from zoo.problems.packing.solvers.potential import SCORE_STEP, Workload


@gin.register(module="zoo.packing")
@keras.saving.register_keras_serializable(package="zoo")
class PackingPolicy(Network):
    """A node's potential is the waste that its free resources are expected to end as.

    It is a weighted sum of terms such as the GPU that typical pods cannot use, and the GPU that
    lacks CPU. A small network sets their weights from the state of the node and of the cluster. All
    are relative to the workload, so the same weights serve any cluster.

    Args:
        width: The size of the hidden layer.
    """

    def __init__(self, width: int = 16, **kwargs: Any):
        super().__init__(**kwargs)
        require_counts("PackingPolicy", width=width)
        self.width = width
        self.gap_weights = self.add_weight([potential.GAP_FEATURES], "zeros", name="gap_weights")
        sizes = potential.INPUTS, width, potential.TERMS
        self.term_weights = MLP(*sizes, starts_at_zero=True, name="term_weights")
        # Each level follows the best score below it, so the descent finds the best node exactly.
        self.stack = PolicyStack(16, 3, 0, 0, 0, name="stack")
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
        return tf.where(
            fits[:, 1:], _steps(found[:, :1] - found[:, 1:]) * SCORE_STEP, ILLEGAL_LOGIT
        )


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
