"""Noise, rollouts and beam search, on the example problem."""

import itertools
import types

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

import zoo
from zoo.algorithms.reinforce import Reinforce
from zoo.algorithms.sources import Rollouts
from zoo.core import beam, noise, rollout
from zoo.core.learner import Learner
from zoo.core.learning import Draw, Setup
from zoo.core.policy import PlackettLuce, masked_categorical

import knapsack
from helpers import run_python

tfd = tfp.distributions
KEYS = noise.split(tf.constant(1, tf.uint64), 20_000)


@pytest.fixture(scope="module")
def packer():
    keras.utils.set_random_seed(0)
    return knapsack.Packer()


def items(count):
    return knapsack.RandomItems(Setup()).sample(Draw((0,), rows=range(count)))


def test_fold_is_splitmix64():
    # The generator's well-known first outputs for seed 0.
    got = noise.split(tf.constant(0, tf.uint64), 2).numpy().tolist()
    assert got == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_samples_follow_their_distribution():
    logits = tf.tile(tf.math.log([[0.1, 0.2, 5.0, 0.7]]), [len(KEYS), 1])
    picks = noise.sample(masked_categorical(logits, [True, True, False, True]), KEYS)
    np.testing.assert_allclose(np.bincount(picks) / len(KEYS), [0.1, 0.2, 0, 0.7], atol=0.01)

    pair = tfd.Independent(tfd.Normal(tf.zeros([len(KEYS), 2]), 1.0), 1)
    first, second = noise.sample(pair, KEYS).numpy().T
    assert stats.kstest(first, "norm").pvalue > 0.01
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


def test_a_rows_luck_does_not_depend_on_its_batch(packer):
    source = Rollouts(packer, knapsack.RandomItems(Setup()))
    whole, share = (
        source.collect(source.fetch(Draw((5, 0, 3), rows=rows)))
        for rows in (range(6), range(1, 6, 2))
    )
    np.testing.assert_array_equal(whole.action[1::2], share.action)
    assert len({tuple(actions) for actions in whole.action[0].numpy().tolist()}) > 1


def test_replaying_gives_the_recorded_probabilities_and_values(packer):
    played = rollout.play_sampled(packer, knapsack.Packing(), items(3), noise.split(KEYS[:3], 4))
    scores = played.scored_by(packer)
    np.testing.assert_allclose(scores.log_prob, played.log_prob, atol=1e-6)
    np.testing.assert_allclose(scores.value[:, :, 1:], played.next_value[:, :, :-1], atol=1e-6)


def test_a_wide_beam_holds_every_legal_plan_and_the_greedy_one_first(packer):
    weight = np.float32([1, 2, 4, 8])
    instance = knapsack.stack([{"weight": weight, "value": weight, "capacity": 11}])
    keys = tf.zeros([1, 16], tf.uint64)
    rooms = beam.beam_search(packer, knapsack.Packing(), instance, keys)["room"].numpy()[0]
    totals = {np.dot(plan, weight) for plan in itertools.product([0, 1], repeat=4)}
    assert set(11 - rooms) == {total for total in totals if total <= 11}
    greedy, _ = rollout.play_greedily(packer, knapsack.Packing(), instance, keys[:, :1])
    assert rooms[0] == greedy["room"][0, 0]


def test_steps_do_not_retrace(packer):
    traces = []

    class Counted(Reinforce):
        def loss(self, prepared, progress):
            traces.append(1)
            return super().loss(prepared, progress)

    source = Rollouts(packer, knapsack.RandomItems(Setup()))
    learner = Learner(source, Counted(packer), packer.trainable_variables)
    for step in range(4):
        learner.gradients(learner.collect(Draw((0, step)))[0], step / 4, step % 2, 2)
    assert len(traces) == 1


def test_muting_drops_one_message_and_keeps_what_another_thread_prints():
    code = """
import ctypes, threading
from zoo.files import muting

puts = ctypes.CDLL(None).puts

def other():
    print("from Python", flush=True)
    puts(b"from C")

for _ in range(2):
    with muting.dropping(rb"noise.*\\n"):
        puts(b"noise 1")
        thread = threading.Thread(target=other)
        thread.start()
        thread.join()
puts(b"noise after the block")
"""
    assert run_python("-c", code)[0] == "from Python\nfrom C\n" * 2 + "noise after the block\n"


def test_the_debugging_line_of_highs_stays_out_of_standard_output():
    # SciPy 1.17 prints the line for this program.
    code = """
import time
from zoo.problems.placement.solvers import highs

weights = [[2333639, 2380325, 6448392, 7942761, 8136536, 7274766, 42823, 7399907]]
program = {
    "c": [-59, -92, -24, -18, -21, -43, -61, -50],
    "integrality": [0] + [1] * 7,
    "bounds": (0, 3),
    "constraints": (weights, 0, 20979574),
}
print(highs.run("milp", program, time.monotonic() + 60).status)
"""
    assert run_python("-c", code)[0] == "0\n"


@pytest.mark.parametrize(
    ("budget", "seconds", "warns"),
    [({}, 1.15, False), ({}, 2.5, True), ({"iterations": 9}, 2.5, False)],
)
def test_a_search_that_overruns_its_limit_says_so(monkeypatch, caplog, budget, seconds, warns):
    clock = types.SimpleNamespace(monotonic=iter([0, seconds]).__next__)
    monkeypatch.setattr("zoo.models.time", clock)
    model = zoo.load("routing")
    nothing = {"routes": [], "unserved": [], "unservable": []}
    monkeypatch.setattr(model, "method", lambda *_: lambda *_: nothing)
    model.solve([[0, 0], [1, 1]], vehicles=1, method="search", **budget)
    assert ("'search' took 2.5 s, which is over --time_limit=1" in caplog.text) == warns


def test_a_ranking_samples_preferences_whose_first_choice_follows_the_logits():
    ranking = PlackettLuce(tf.math.log([[1.0, 3.0, 9.0]]), [[True, True, False]])
    drawn = ranking.sample(4_000, seed=(1, 2))
    assert drawn.shape == (4_000, 1, 3)
    shares = np.bincount(np.argmax(drawn, axis=-1).ravel(), minlength=3) / 4_000
    np.testing.assert_allclose(shares, [0.25, 0.75, 0], atol=0.03)
    assert set(np.round(np.float64(ranking.prob(drawn)), 4).ravel()) == {0.25, 0.75}
