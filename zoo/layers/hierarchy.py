"""A hierarchical policy, which chooses among many items by descending a tree of summaries.

Each level picks one group within the group that the level above picked, down to a single item.
Both choosing an item and changing one touch only one path of the tree.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import keras
import tensorflow as tf

from zoo.core import loops, noise
from zoo.core.policy import ILLEGAL_LOGIT
from zoo.core.types import Shape, Tensor
from zoo.layers.mlp import dense, inherited


class Summary(NamedTuple):
    """The features of items, or of groups of items, as `[..., items, features]`."""

    best: Tensor
    """Features of which a group keeps the maximum. `ILLEGAL_LOGIT` marks an illegal item."""
    total: Tensor
    """Features of which a group keeps the sum. The first counts the items, and is 0 for padding."""


Tree: TypeAlias = tuple[Summary, ...]
"""The candidates of each level from the top down, as `[..., parents, children, features]`."""


@keras.saving.register_keras_serializable(package="zoo")
class Level(keras.layers.Layer):
    """Scores each candidate against a query, with the same weights for all. It starts at zero.

    Args:
        summary_size: The number of features of a candidate.
        query_size: The number of features of the query.
        width: The size of the hidden layer.
    """

    def __init__(self, summary_size: int, query_size: int, width: int, **kwargs: Any):
        super().__init__(**kwargs)
        self.summary_size, self.query_size, self.width = summary_size, query_size, width
        plain = {"use_bias": False, **inherited(self)}
        self.candidate = dense(summary_size, width, name="candidate", **inherited(self))
        self.query = dense(query_size, width, name="query", **plain)
        self.logit = dense(width, 1, name="logit", kernel_initializer="zeros", **plain)
        self.built = True

    def call(self, candidates: Tensor, query: Tensor) -> Tensor:
        """Maps candidates `[..., C, summary_size]` and query `[..., query_size]` to `[..., C]`."""
        hidden = self.candidate(candidates) + self.query(query)[..., None, :]
        return self.logit(tf.tanh(hidden))[..., 0]

    def compute_output_shape(self, candidates_shape: Shape) -> Shape:
        return candidates_shape[:-1]


@keras.saving.register_keras_serializable(package="zoo")
class PolicyStack(keras.layers.Layer):
    """Chooses one of many items through `depth` small choices.

    Calling the layer gives the probability of every item. A policy that must not visit every item
    keeps a tree instead, with `build_tree` and `update`, and asks for its `distribution`.

    Args:
        branching: The number of candidates at each level. The top level takes all that remain.
        depth: The number of levels.
        summary_size: The number of features of a candidate. They are those of `Summary.best` after
            its prior logit, and those of `Summary.total` after its count.
        query_size: The number of features of whatever is being placed.
        width: The hidden size of each level's network. With 0, levels follow the prior logits.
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
        # Inputs stay float32, since float16 cannot hold ILLEGAL_LOGIT.
        super().__init__(**{"autocast": False, **kwargs})
        self.branching, self.depth, self.width = branching, depth, width
        self.summary_size, self.query_size = summary_size, query_size
        self.levels = [
            Level(summary_size, query_size, width, name=f"level_{index}", **inherited(self))
            for index in range(depth if width else 0)
        ]
        self.built = True

    def call(self, best: Tensor, total: Tensor, query: Tensor) -> Tensor:
        """Returns the log-probability of each item, `[B, N]`.

        Args:
            best: Each item's prior logit, then the features to take the maximum of; `[B, N, F]`.
            total: A 1 for each item, and then the features to take the mean of; `[B, N, G]`.
            query: `[B, query_size]`.
        """
        best, total, query = (tf.cast(x, tf.float32) for x in (best, total, query))
        log_probs = tf.zeros_like(query[:, :1])
        for depth, level in enumerate(self.build_tree(Summary(best, total))):
            logits = self._logits(depth, level, query[:, None], tf.identity)
            log_probs = log_probs[:, : tf.shape(logits)[1], None] + tf.nn.log_softmax(logits)
            log_probs = tf.reshape(log_probs, [tf.shape(query)[0], -1])
        return tf.ensure_shape(log_probs[:, : tf.shape(best)[1]], best.shape[:-1])

    def compute_output_shape(self, best_shape: Shape) -> Shape:
        return best_shape[:-1]

    def corrections(self, groups: Sequence[Tensor], query: Tensor) -> list[Tensor]:
        """Returns what each level adds to its groups' best logits, `[..., groups]`.

        This is for groups of any size that mean something, such as the nodes of one zone. The
        descent ends at the item whose own logit plus the corrections of its groups is highest.

        Args:
            groups: The features of each level's groups, from the top; `[groups, summary_size]`.
            query: `[..., query_size]`.
        """
        pairs = zip(self.levels, groups, strict=True)
        return [tf.cast(level(features, query), query.dtype) for level, features in pairs]

    def build_tree(self, items: Summary) -> Tree:
        """Returns the tree over items `[..., N, features]`."""
        levels = []
        for _ in range(self.depth - 1):
            levels.append(Summary(*map(self._group, items, (ILLEGAL_LOGIT, 0.0))))
            items = _pool(levels[-1])
        return (Summary(*(x[..., None, :, :] for x in items)), *reversed(levels))

    def update(self, tree: Tree, index: Tensor, item: Summary) -> Tree:
        """Returns the tree with one item of each rollout replaced. `index` is `[B, R]`."""
        levels = []
        for level in reversed(tree):
            levels.append(Summary(*loops.replace_at(level, index, item)))
            if len(levels) < len(tree):
                index = index // self.branching
                item = _pool(_children(levels[-1], index))
        return tuple(reversed(levels))

    def distribution(
        self, tree: Tree, query: Tensor, select: Callable[[Tensor], Tensor]
    ) -> "HierarchicalCategorical":
        """Returns the distribution over items, which scores only the paths that it is asked about.

        Args:
            tree: What `build_tree` or `update` returned.
            query: `[..., query_size]`.
            select: Takes `Summary.best` of some candidates, `[..., children, features]`, and
                returns their prior logit followed by any other features that concern this query.
        """

        def logits(depth: int, parent: Tensor) -> Tensor:
            return self._logits(depth, _children(tree[depth], parent), query, select)

        root = tf.zeros_like(query[..., 0], tf.int32)
        return HierarchicalCategorical(logits, self.branching, self.depth, root)

    def _logits(
        self, depth: int, candidates: Summary, query: Tensor, select: Callable[[Tensor], Tensor]
    ) -> Tensor:
        selected = select(candidates.best)
        prior = selected[..., 0]
        if not self.levels:
            return prior
        legal = prior > ILLEGAL_LOGIT / 2
        means = tf.math.divide_no_nan(candidates.total[..., 1:], candidates.total[..., :1])
        features = tf.concat([tf.where(legal[..., None], selected[..., 1:], 0.0), means], -1)
        return prior + tf.cast(self.levels[depth](features, query), prior.dtype)

    def _group(self, items: Tensor, filler: float) -> Tensor:
        shape = tf.shape(items)
        size = min(self.branching, items.shape[-2] or self.branching)
        paddings = [[0, 0]] * (items.shape.rank - 2) + [[0, -shape[-2] % size], [0, 0]]
        padded = tf.pad(items, paddings, constant_values=filler)
        return tf.reshape(padded, [*tf.unstack(shape[:-2]), -1, size, items.shape[-1] or shape[-1]])


@dataclasses.dataclass(frozen=True)
class HierarchicalCategorical:
    """A distribution over the items of a tree, with the TFP methods that policies need."""

    logits: Callable[[int, Tensor], Tensor]
    """Takes a level's number and the group chosen above it, and returns its candidates' logits."""
    branching: int
    depth: int
    root: Tensor
    """Zeros, in the batch's shape."""

    def mode(self) -> Tensor:
        """Returns the item reached by each level's likeliest choice."""
        return self.descend(lambda _, logits: logits)

    def log_prob(self, item: Tensor) -> Tensor:
        return tf.add_n(
            [
                tf.gather(log_probs, child, batch_dims=child.shape.rank)
                for log_probs, child in self._along(item)
            ]
        )

    def entropy(self, item: Tensor | None = None) -> Tensor:
        """Returns the summed entropy of the choices on the way to an item, by default the mode.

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
