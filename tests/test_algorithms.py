"""Losses and returns against hand-worked numbers, and short runs that really learn."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

import zoo
from zoo.algorithms import losses, returns
from zoo.algorithms.actor_critic import ActorCritic
from zoo.algorithms.baselines import MultiValue, episode_leave_one_out, leave_one_out
from zoo.algorithms.elites import EliteReplay
from zoo.algorithms.imitation import Imitation
from zoo.algorithms.minibatches import MinibatchUpdate
from zoo.algorithms.ppo import PPO
from zoo.algorithms.reinforce import Reinforce
from zoo.algorithms.rollout_baseline import RolloutBaseline
from zoo.algorithms.schedules import Cosine, Linear, value_at
from zoo.algorithms.sources import Demonstrations, FixedRollouts, Rollouts, TableBatches
from zoo.core.learning import Draw, Setup
from zoo.core.rollout import Trajectory
from zoo.training.stages import BuiltStage, Stage

import knapsack
import toys
from helpers import flat_weights


def steps(*values):
    return tf.constant([[values]])


@pytest.fixture(params=["eager", "graph", "xla"])
def compiled(request):
    if request.param == "eager":
        return lambda function: function
    return functools.partial(tf.function, jit_compile=request.param == "xla")


def test_rewards_to_go_restart_after_an_ending(compiled):
    got = compiled(returns.rewards_to_go)(
        steps(1.0, 2.0, 4.0, 8.0), steps(False, True, False, False), 0.5
    )
    np.testing.assert_allclose(got[0, 0], [2, 2, 8, 8])


def test_gae_bootstraps_on_truncation_but_not_on_termination(compiled):
    # Deltas: 1 + 1 - 1 = 1; terminated, 2 - 2 = 0; 3 + 2 - 1 = 4; truncated, 1 + 5 - 4 = 2; 1.
    got = compiled(returns.generalized_advantages)(
        steps(1.0, 2.0, 3.0, 1.0, 1.0),
        steps(1.0, 2.0, 1.0, 4.0, 0.0),
        steps(2.0, 100.0, 4.0, 10.0, 0.0),
        steps(False, True, False, False, False),
        steps(False, False, False, True, False),
        0.5,
        0.5,
    )
    np.testing.assert_allclose(got[0, 0], [1, 0, 4.5, 2, 1])


def test_returns_take_an_agent_axis():
    reward = tf.constant([[[[1.0, 10.0], [2.0, 20.0]]]])
    got = returns.rewards_to_go(reward, tf.zeros_like(reward, tf.bool), 1.0)
    np.testing.assert_allclose(got[0, 0], [[3, 30], [2, 20]])


def test_the_baseline_is_the_other_rollouts_of_the_same_instance():
    got = returns.leave_one_out_advantages(tf.constant([[1.0, 2.0, 6.0], [50.0, 50.0, 50.0]]))
    np.testing.assert_allclose(got, [[-3, -1.5, 4.5], [0, 0, 0]])


def test_the_ratio_clip_stops_gains_and_not_losses():
    log_prob = tf.math.log([1.5, 1.5, 0.5, 0.5])
    with tf.GradientTape() as tape:
        tape.watch(log_prob)
        loss = losses.clipped_surrogate(log_prob, tf.zeros(4), [2.0, -2.0, 2.0, -2.0], 0.2)
    np.testing.assert_allclose(loss, [-2.4, 3, -1, 1.6], rtol=1e-6)
    np.testing.assert_allclose(tape.gradient(loss, log_prob), [0, 3, -1, 0], rtol=1e-6)


def test_the_value_clip_is_centred_on_the_old_prediction():
    got = losses.clipped_value(tf.constant([3.0, -1.0, 1.2]), tf.ones(3), tf.fill([3], 4.0), 0.5)
    np.testing.assert_allclose(got, [2.5**2 / 2, 5**2 / 2, 2.8**2 / 2], rtol=1e-6)


def test_schedules():
    assert value_at(3, 0.5) == 3
    assert value_at(Linear(4, 2), 0.25) == 3.5
    got = [float(Cosine(3, 1, warmup=0.1)(progress)) for progress in (0.0, 0.5, 1.0)]
    assert got == pytest.approx([0, 2, 1])


class Taught(knapsack.RandomItems):
    def demonstrate(self, draw):
        """Packs what fits and is worth a tenth more than it weighs."""
        batch = self.sample(draw)
        room, actions = batch["capacity"], []
        for weight, value in zip(batch["weight"].T, batch["value"].T, strict=True):
            actions.append((value > 1.1 * weight) & (weight <= room))
            room = room - actions[-1] * weight
        return batch, np.stack(actions, axis=1).astype(np.int32)


@pytest.mark.parametrize(
    "parts",
    [
        {"source": Rollouts, "objective": Reinforce},
        {
            "source": Rollouts,
            "objective": PPO,
            "update": functools.partial(MinibatchUpdate, epochs=2),
        },
        {
            "source": Rollouts,
            "objective": functools.partial(Reinforce, baseline=episode_leave_one_out),
        },
        {"source": EliteReplay, "objective": functools.partial(Reinforce, importance_weights=True)},
        {"source": Rollouts, "objective": functools.partial(ActorCritic, baseline=leave_one_out)},
        {"source": Demonstrations, "objective": Imitation},
    ],
    ids=["reinforce", "ppo", "whole episodes", "elites", "actor-critic", "imitation"],
)
@pytest.mark.slow
def test_a_short_run_learns(parts, tmp_path):
    keras.utils.set_random_seed(0)
    stage = Stage(steps=100, learning_rate=0.01, **parts)
    history = toys.train(knapsack.Packer(), Taught(Setup()), [stage], tmp_path)
    # Packing whatever fits earns 2.1.
    assert history[0]["validation"] < 2.5 < 2.6 < history[-1]["validation"]


def test_elites_are_replayed_on_their_own_batch_and_survive_a_resume():
    def source():
        return EliteReplay(policy, Taught(Setup()), batch_size=6, rollouts=3, batches=2, visits=3)

    def fetch(replay, step):
        return replay.fetch(Draw((0, 0, step), rows=range(6)))

    keras.utils.set_random_seed(0)
    policy = knapsack.Packer()
    replay, resumed = source(), source()
    batches = [fetch(replay, step) for step in range(4)]
    resumed.set_state(replay.get_state())
    batches += [fetch(resumed, step) for step in range(4, 7)]
    totals = [np.sum(batch.reward, axis=2) for batch in batches]
    for step in (2, 3, 4, 5):
        earlier, best = batches[step - 2], totals[step - 2].argmax(axis=1)
        np.testing.assert_allclose(totals[step][:, 0], totals[step - 2].max(axis=1))
        np.testing.assert_array_equal(
            batches[step].log_prob[:, 0], earlier.log_prob.numpy()[range(6), best]
        )
    weights = [batch.instance["weight"].numpy().tobytes() for batch in batches]
    assert [weights.index(each) for each in weights] == [0, 1, 0, 1, 0, 1, 6]


def test_multi_value_learns_each_fixed_instances_luck():
    keras.utils.set_random_seed(0)
    source = FixedRollouts(knapsack.Packer(), Taught(Setup()), batch_size=3, rollouts=2)
    first, later = (source.fetch(Draw((0, 0, step), rows=range(3))) for step in (0, 5))
    np.testing.assert_array_equal(first[0]["weight"], later[0]["weight"])
    assert not set(first[1]) & set(later[1])
    baseline = MultiValue(instances=2, max_steps=4, rate=0.5)
    to_go = tf.constant([[[1.0, 2.0], [3.0, 2.0]], [[8.0, 0.0], [8.0, 4.0]]])
    np.testing.assert_array_equal(baseline(None, to_go), to_go)
    np.testing.assert_array_equal(baseline(None, to_go), [[[0, 1], [2, 1]], [[4, -1], [4, 3]]])


def test_differential_rewards_lose_their_running_mean():
    objective = ActorCritic(None, gae_lambda=0.0, differential=True)
    zeros, never = steps(0.0, 0.0), steps(False, False)

    def targets(reward):
        batch = Trajectory((), (), (), (), zeros, zeros, zeros, (), reward, ~never, never, never)
        return objective.prepare(batch)[0][2][0, 0]

    np.testing.assert_allclose(targets(steps(1.0, 3.0)), [-1, 1])
    np.testing.assert_allclose(targets(steps(21.0, 21.0)), [9, 9], rtol=1e-6)


def test_the_valid_action_loss():
    loss = losses.valid_action(tf.constant([[0.0, np.log(3)]], tf.float32), [[True, False]])
    np.testing.assert_allclose(loss, [(np.log(2) + np.log(4)) / 2], rtol=1e-6)


def test_the_frozen_copy_is_replaced_only_by_a_better_policy(knapsack_run):
    trained, policy = zoo.load(knapsack_run).network, knapsack.Packer()
    policy.head.set_weights([0 * policy.head.kernel, np.array([1.0, 0, 0])])  # It packs nothing.
    idle = policy.get_weights()
    source = RolloutBaseline(
        policy, knapsack.RandomItems(Setup()), 16, test_every=2, test_batches=2
    )

    def step(number, weights):
        policy.set_weights(weights)
        played = source.collect(source.fetch(Draw((0, 0, number), rows=range(16))))
        return source.frozen_at, played.reward.numpy().sum(axis=2).mean()

    assert step(0, idle)[0] == step(2, idle)[0] == 0
    frozen_at, lead = step(3, trained.get_weights())
    assert (frozen_at, lead > 2) == (0, True)
    frozen_at, lead = step(4, trained.get_weights())
    assert (frozen_at, abs(lead) < 0.3) == (4, True)
    assert step(6, idle)[0] == 4
    resumed = RolloutBaseline(policy, source.data)
    resumed.set_state(source.get_state())
    np.testing.assert_array_equal(flat_weights(resumed.frozen), flat_weights(trained))


@pytest.mark.parametrize("shuffle", [True, False])
def test_every_epoch_sees_each_row_once_in_minibatches_that_are_dealt_afresh(shuffle):
    class Numbered(toys.Table):
        def sample(self, draw):
            return self.x[draw.rows], np.float32(draw.rows)

    class Watched(toys.Regression):
        def loss(self, prepared, progress):
            tf.numpy_function(lambda rows: seen.append(set(rows)), [prepared[1]], [])
            return super().loss(prepared, progress)

    seen, update = [], functools.partial(MinibatchUpdate, epochs=3, minibatches=4, shuffle=shuffle)
    spec = Stage(functools.partial(TableBatches, batch_size=32), Watched, 1, update)
    BuiltStage(spec, toys.Steering(), Numbered()).step((0, 0), 0)
    for first in (0, 4, 8):
        assert set().union(*seen[first : first + 4]) == set(range(32))
    assert len(set(map(frozenset, seen))) == (12 if shuffle else 4)
