"""A choice among many items as a stack of small choices, over a tree of summaries.

Each level picks a group within the last one, down to an item. Choosing, and changing one item,
touch only one path of the tree.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import keras
import tensorflow as tf

from zoo.core import loops, noise
from zoo.core.policy import ILLEGAL_LOGIT
from zoo.core.types import Tensor


class Summary(NamedTuple):
    """What is known of an item, or of a group of them. Groups lie along the last axis but one."""

    best: Tensor
    """A group holds the maximum over its items. `ILLEGAL_LOGIT` stands for none."""
    total: Tensor
    """A group holds the sum. The first entry counts the items, so it is 0 for padding."""


Tree: TypeAlias = tuple[Summary, ...]
"""From the top down, each level's candidates: `[..., parents, children, features]`."""


class Level(keras.layers.Layer):
    """Corrects each candidate's prior logit, by nothing at first. Candidates share the weights."""

    def __init__(self, summary_size: int, query_size: int, width: int, **kwargs: Any):
        super().__init__(**kwargs)
        self.candidate = keras.layers.Dense(width)
        self.query = keras.layers.Dense(width, use_bias=False)
        self.logit = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        for layer, size in (
            (self.candidate, summary_size),
            (self.query, query_size),
            (self.logit, width),
        ):
            layer.build((None, size))
        self.built = True

    def correction(self, candidates: Tensor, query: Tensor) -> Tensor:
        hidden = self.candidate(candidates) + self.query(query)[..., None, :]
        return self.logit(tf.tanh(hidden))[..., 0]


class PolicyStack(keras.layers.Layer):
    """`depth` levels of `branching` candidates each, but for the top, which takes all there are.

    Args:
        branching: Candidates of a level.
        depth: Levels.
        summary_size: Features of a candidate: those that `select` gives beside the prior logit,
            and those of `Summary.total` beside the count.
        query_size: Features of what is being placed.
        width: Of each level's network. With 0 there is none, and levels follow the prior logits.
    """

    def __init__(
        self,
        branching: int,
        depth: int,
        summary_size: int,
        query_size: int,
        width: int,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        self.branching, self.depth = branching, depth
        self.levels = [Level(summary_size, query_size, width) for _ in range(depth * (width > 0))]
        self.built = True

    def build_tree(self, items: Summary) -> Tree:
        """The tree over items `[..., N, features]`."""
        levels = []
        for _ in range(self.depth - 1):
            levels.append(Summary(*map(self._group, items, (ILLEGAL_LOGIT, 0.0))))
            items = _pool(levels[-1])
        return (Summary(*(x[..., None, :, :] for x in items)), *reversed(levels))

    def update(self, tree: Tree, index: Tensor, item: Summary) -> Tree:
        """The tree with the item `index` `[B, R]` replaced."""
        levels = []
        for level in reversed(tree):
            levels.append(Summary(*loops.replace_at(level, index, item)))
            if len(levels) < len(tree):
                index = index // self.branching
                item = _pool(_children(levels[-1], index))
        return tuple(reversed(levels))

    def choice(
        self, tree: Tree, query: Tensor, select: Callable[[Tensor], Tensor]
    ) -> "HierarchicalCategorical":
        """The distribution over items.

        Args:
            tree: From `build_tree` or `update`.
            query: `[..., query_size]`.
            select: From `best` of some candidates, `[..., children, features]`, their prior logit
                and then any other features that concern this query.
        """

        def logits(depth: int, parent: Tensor) -> Tensor:
            candidates = _children(tree[depth], parent)
            selected = select(candidates.best)
            prior = selected[..., 0]
            if not self.levels:
                return prior
            legal = prior > ILLEGAL_LOGIT / 2
            means = tf.math.divide_no_nan(candidates.total[..., 1:], candidates.total[..., :1])
            features = tf.concat([tf.where(legal[..., None], selected[..., 1:], 0.0), means], -1)
            return prior + self.levels[depth].correction(features, query)

        return HierarchicalCategorical(
            logits, self.branching, self.depth, tf.zeros_like(query[..., 0], tf.int32)
        )

    def _group(self, items: Tensor, filler: float) -> Tensor:
        shape = tf.shape(items)
        size = min(self.branching, items.shape[-2] or self.branching)
        paddings = [[0, 0]] * (items.shape.rank - 2) + [[0, -shape[-2] % size], [0, 0]]
        padded = tf.pad(items, paddings, constant_values=filler)
        return tf.reshape(padded, [*tf.unstack(shape[:-2]), -1, size, items.shape[-1]])


@dataclasses.dataclass(frozen=True)
class HierarchicalCategorical:
    """A distribution over items, with the methods of TFP's that policies need."""

    logits: Callable[[int, Tensor], Tensor]
    """From a level's number and the group chosen above it, the logits of its candidates."""
    branching: int
    depth: int
    root: Tensor
    """Zeros, in the batch's shape."""

    def mode(self) -> Tensor:
        """The item reached by each level's likeliest choice."""
        return self.descend(lambda _, logits: logits)

    def log_prob(self, item: Tensor) -> Tensor:
        return tf.add_n(
            [
                tf.gather(log_probs, child, batch_dims=child.shape.rank)
                for log_probs, child in self._along(item)
            ]
        )

    def entropy(self, item: Tensor | None = None) -> Tensor:
        """Summed over the choices on the way to an item, by default the mode.

        For a sampled item this is an unbiased estimate of the whole distribution's entropy.
        """
        path = self._along(self.mode() if item is None else item)
        return -tf.add_n([tf.reduce_sum(tf.exp(logs) * logs, axis=-1) for logs, _ in path])

    def descend(self, perturb: Callable[[int, Tensor], Tensor]) -> Tensor:
        index = self.root
        for depth in range(self.depth):
            scores = perturb(depth, self.logits(depth, index))
            child = tf.argmax(scores, axis=-1, output_type=tf.int32)
            index = index * self.branching + child if depth else child
        return index

    def _along(self, item: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for depth in range(self.depth - 1, 0, -1):
            item, child = item // self.branching, item % self.branching
            yield tf.nn.log_softmax(self.logits(depth, item)), child
        yield tf.nn.log_softmax(self.logits(0, self.root)), item


@noise.sample.register(HierarchicalCategorical)
def _sample_walk(walk: HierarchicalCategorical, keys: Tensor) -> Tensor:
    def perturb(depth: int, logits: Tensor) -> Tensor:
        return logits + noise.gumbel(noise.split(noise.fold(keys, depth), tf.shape(logits)[-1]))

    return walk.descend(perturb)


def _children(level: Summary, parent: Tensor) -> Summary:
    return Summary(*(tf.gather(x, parent, batch_dims=parent.shape.rank) for x in level))


def _pool(children: Summary) -> Summary:
    return Summary(tf.reduce_max(children.best, axis=-2), tf.reduce_sum(children.total, axis=-2))
