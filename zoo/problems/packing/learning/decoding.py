"""Placing pods in the graph, without scoring every node again for each pod."""

from typing import NamedTuple

import tensorflow as tf

from zoo.core import loops
from zoo.core.policy import ILLEGAL_LOGIT
from zoo.core.types import Tensor
from zoo.layers.hierarchy import PolicyStack, Summary, Tree
from zoo.problems.packing.instances import PENDING, Nodes, Shapes
from zoo.problems.packing.learning import features
from zoo.problems.packing.learning.features import Scarcity
from zoo.problems.packing.learning.network import PackingPolicy, gpus_taken
from zoo.problems.packing.solvers.potential import PERIOD_RANGE
from zoo.problems.packing.workload import Workload

# Scoring takes a few kB for each pair of a node and a shape, so a large cluster goes in blocks.
_PAIRS_PER_BLOCK = 8_192


class _Progress(NamedTuple):
    done: Tensor
    free: Nodes
    node: Tensor
    gpu_mask: Tensor


class Scheduler:
    """The policy, bound to a workload and to the constraints of its pods."""

    def __init__(self, policy: PackingPolicy, workload: Workload, allowed: Tensor):
        self._policy, self._workload, self._allowed = policy, workload, allowed
        self._waste = policy.waste(workload)

    def score(self, free: Nodes, pod: Shapes) -> tuple[Tensor, Tensor]:
        """Returns each node's score for one pod, and the mask of the GPUs that it would get."""
        scores = self._scores(features.find_scarcity(self._workload, free), free, pod)[:, 0]
        masks = _mask(gpus_taken(self._waste, free.gpus, pod.gpu)[:, 0])
        return scores, masks * tf.cast(scores > ILLEGAL_LOGIT, masks.dtype)

    def place(self, free: Nodes, pods: Shapes) -> tuple[Tensor, Tensor]:
        """Returns each pod's node, or `PENDING`, and the mask of its GPUs."""
        count, period = tf.size(pods.cpu), tf.clip_by_value(tf.size(free.cpu) // 4, *PERIOD_RANGE)

        def one_period(so_far: _Progress) -> tuple[_Progress]:
            own = pods.take(slice(so_far.done, so_far.done + period))
            following, node, gpu_mask = self._place_some(so_far.free, own)
            node = tf.concat([so_far.node, node], 0)
            gpu_mask = tf.concat([so_far.gpu_mask, gpu_mask], 0)
            return (_Progress(so_far.done + period, following, node, gpu_mask),)

        empty = (tf.ensure_shape(tf.zeros([count * 0], t), [None]) for t in (tf.int32, tf.int64))
        start = _Progress(tf.constant(0), free, *empty)
        shapes = tf.nest.map_structure(lambda x: tf.TensorShape([None] * x.shape.rank), start)
        (end,) = tf.while_loop(lambda x: x.done < count, one_period, (start,), (shapes,))
        return end.node, end.gpu_mask

    def _place_some(self, free: Nodes, pods: Shapes) -> tuple[Nodes, Tensor, Tensor]:
        """Scores all nodes once for each distinct shape, and then only the node that changes."""
        keys = tf.stack([tf.cast(requests, tf.float64) for requests in pods], axis=1)
        keys, shape_of = tf.raw_ops.UniqueV2(x=keys, axis=[0])
        shapes = Shapes(*(tf.cast(keys[:, n], own.dtype) for n, own in enumerate(pods)))
        scarce = features.find_scarcity(self._workload, free)
        # The scores hold what the policy's levels add, so this tree only has to find the highest.
        stack = PolicyStack(16, 3, 0, 0, 0)
        tree = stack.build_tree(_summary(self._scores_in_blocks(scarce, free, shapes)[None, None]))

        def step(index: Tensor, free: Nodes, tree: Tree, node: Tensor, mask: Tensor) -> tuple:  # type: ignore[type-arg]
            shape = shape_of[index]
            walk = stack.distribution(
                tree, tf.zeros([1, 1, 1]), lambda best: best[..., shape, None]
            )
            best = walk.mode()[0]
            fits = tf.reduce_max(tree[0].best[..., shape]) > ILLEGAL_LOGIT
            own = Nodes(*(tf.gather(values, best) for values in free))
            taken = gpus_taken(self._waste, own.gpus, shapes.gpu[shape, None])[:, 0]
            requests = shapes.cpu[shape], shapes.memory[shape], 1, taken, 0
            own = Nodes(*(tf.where(fits, x - r, x) for x, r in zip(own, requests, strict=True)))
            pairs = zip(free, own, strict=True)
            following = Nodes(*(tf.tensor_scatter_nd_update(x, best[None], y) for x, y in pairs))
            changed = stack.update(
                tree, best[None], _summary(self._scores(scarce, own, shapes)[None])
            )
            return (
                index + 1,
                *loops.shaped_as((free, tree), (following, changed)),
                node.write(index, tf.where(fits, best[0], PENDING)),
                mask.write(index, _mask(taken)[0] * tf.cast(fits, tf.int64)),
            )

        count = tf.size(shape_of)
        records = (tf.TensorArray(t, count, element_shape=[]) for t in (tf.int32, tf.int64))
        start = tf.constant(0), free, tree, *records
        _, free, _, node, mask = tf.while_loop(lambda index, *_: index < count, step, start)
        return free, node.stack(), mask.stack()

    def _scores_in_blocks(self, scarce: Scarcity, free: Nodes, shapes: Shapes) -> Tensor:
        size, nodes = _PAIRS_PER_BLOCK // tf.size(shapes.cpu), tf.size(free.cpu)

        def block(start: Tensor) -> Tensor:
            rows = tf.minimum(start + tf.range(tf.minimum(size, nodes)), nodes - 1)
            return self._scores(scarce, Nodes(*(tf.gather(x, rows) for x in free)), shapes)

        blocks = tf.map_fn(block, tf.range(0, nodes, size), fn_output_signature=tf.float32)
        return tf.reshape(blocks, [-1, tf.size(shapes.cpu)])[:nodes]

    def _scores(self, scarce: Scarcity, free: Nodes, shapes: Shapes) -> Tensor:
        scores = self._policy.scores(self._workload, scarce, self._waste, free, shapes)
        is_allowed = tf.gather(
            tf.transpose(tf.gather(self._allowed, shapes.constraint)), free.group
        )
        return tf.where(is_allowed, scores, ILLEGAL_LOGIT)


def _summary(scores: Tensor) -> Summary:
    return Summary(scores, tf.ones_like(scores[..., :1]))


def _mask(taken: Tensor) -> Tensor:
    bits = tf.bitwise.left_shift(
        tf.cast(taken > 0, tf.int64), tf.range(tf.shape(taken, tf.int64)[-1])
    )
    return tf.reduce_sum(bits, axis=-1)
