import numpy as np
import pytest
import tensorflow as tf

from zoo.core import loops, noise
from zoo.core.policy import ILLEGAL_LOGIT
from zoo.layers.hierarchy import PolicyStack, Summary

SHAPES = pytest.mark.parametrize(
    ("items", "branching", "depth"), [(1, 3, 3), (5, 3, 1), (27, 3, 3), (50, 3, 3), (13, 4, 5)]
)


def random_items(rng, *shape):
    best = rng.normal(size=(*shape, 2)).astype("f4")
    total = np.stack([np.ones(shape), rng.random(shape)], axis=-1).astype("f4")
    return Summary(tf.constant(best), tf.constant(total))


def random_stack(branching, depth, rng):
    stack = PolicyStack(branching, depth, summary_size=2, query_size=1, width=4)
    stack.set_weights([rng.normal(size=weight.shape) for weight in stack.weights])
    return stack


@SHAPES
def test_updating_one_path_equals_planting_anew(items, branching, depth):
    rng = np.random.default_rng(items)
    stack, leaves = PolicyStack(branching, depth, 2, 1, 0), random_items(rng, 2, 3, items)
    index, new = tf.constant(rng.integers(items, size=(2, 3)), tf.int32), random_items(rng, 2, 3)
    updated = stack.update(stack.build_tree(leaves), index, new)
    is_new = tf.one_hot(index, items)[..., None] > 0
    changed = Summary(
        *(tf.where(is_new, n[:, :, None], x) for n, x in zip(new, leaves, strict=True))
    )
    tf.nest.map_structure(np.testing.assert_allclose, updated, stack.build_tree(changed))
    mode = stack.distribution(updated, tf.zeros([2, 3, 1]), tf.identity).mode()
    np.testing.assert_array_equal(mode, np.argmax(changed.best[..., 0], axis=-1))


@SHAPES
def test_samples_follow_the_probabilities_and_avoid_illegal_items(items, branching, depth):
    rng, draws = np.random.default_rng(items), 6000
    stack, leaves = random_stack(branching, depth, rng), random_items(rng, 1, 1, items)
    illegal = np.arange(items) % 4 == 1
    leaves = leaves._replace(best=tf.where(illegal[:, None], ILLEGAL_LOGIT, leaves.best))

    def walk(copies):
        tree = stack.build_tree(Summary(*(tf.repeat(x, copies, axis=1) for x in leaves)))
        return stack.distribution(tree, tf.ones([1, copies, 1]), tf.identity)

    log_probs = walk(items).log_prob(tf.range(items)[None])[0].numpy()
    probabilities = np.exp(log_probs)
    assert probabilities.sum() == pytest.approx(1, abs=1e-5)
    assert not probabilities[illegal].any()
    sampled = noise.sample(walk(draws), noise.split(np.uint64([7]), draws))
    shares = np.bincount(sampled[0], minlength=items) / draws
    np.testing.assert_allclose(shares, probabilities, atol=0.025)
    entropy = np.mean(walk(draws).entropy(sampled))
    assert entropy == pytest.approx(-probabilities @ log_probs, abs=0.05)


def test_writing_in_place_gives_the_same_and_spares_the_input():
    def run(table):
        def step(table, time):
            index = tf.fill([1, 2], time % 3)
            row = tf.gather(table, index, batch_dims=2) + 1
            return loops.replace_at([table], index, [row])[0], ()

        return loops.scan(step, table, 7)[0]

    table = tf.zeros([1, 2, 3, 1])
    with loops.in_place():
        written = tf.function(run, autograph=False)(table)
    assert written[0, :, :, 0].numpy().tolist() == [[3, 2, 2]] * 2
    np.testing.assert_array_equal(written, run(table))
    assert not table.numpy().any()
