"""The greedy-rollout baseline (Kool, van Hoof and Welling, 2019)."""

import logging
from collections.abc import Mapping

import gin
import numpy as np
import tensorflow as tf
from scipy import stats

from zoo.algorithms.sources import Rollouts
from zoo.core import rollout
from zoo.core.learning import Draw, TrainingData
from zoo.core.network import get_values, named_variables, set_values
from zoo.core.policy import Policy
from zoo.core.types import Nest, Tensor
from zoo.errors import require, require_counts

_log = logging.getLogger(__name__)
_TEST_STREAM = 4


@gin.register(module="zoo")
class RolloutBaseline(Rollouts):
    """Samples rollouts, and subtracts a frozen copy's greedy return from each one's last reward.

    Use it with `Reinforce.baseline = None` and no discount. The copy is replaced when the policy
    beats it in a one-sided paired t-test, and the test's instances are then drawn anew.

    Args:
        model: The policy.
        data: Gives the instances.
        batch_size: The number of instances in each step.
        rollouts: The number of episodes on each instance.
        test_every: The number of steps between tests.
        test_batches: The number of batches of instances in a test.
        significance: The p-value below which the copy is replaced.
    """

    def __init__(
        self,
        model: Policy,
        data: TrainingData,
        batch_size: int = 64,
        rollouts: int = 1,
        test_every: int = 50,
        test_batches: int = 8,
        significance: float = 0.05,
    ):
        Rollouts.__init__(self, model, data, batch_size, rollouts)
        require_counts("RolloutBaseline", test_every=test_every, test_batches=test_batches)
        require(0 < significance < 1, "RolloutBaseline.significance must be between 0 and 1.")
        self.test_every, self.test_batches = test_every, test_batches
        self.significance = significance
        self.frozen = type(model).from_config(model.get_config())
        # The step at which the copy was made names the test's instances.
        self.frozen_at = self._tested_at = -1
        self._lead = tf.function(self._lead_on, autograph=False, reduce_retracing=True)

    def fetch(self, draw: Draw) -> Nest:
        *run, step = draw.stream
        # Every replica fetches, but one test serves them all.
        if step != self._tested_at and (step % self.test_every == 0 or self.frozen_at < 0):
            self._tested_at = step
            if self.frozen_at < 0 or self._policy_wins(run, draw.progress):
                self.frozen.set_weights(self.policy.get_weights())
                self.frozen_at = step
        return super().fetch(draw)

    def collect(self, fetched: Nest) -> rollout.Trajectory:
        played = super().collect(fetched)
        to_beat = self._greedy_return(self.frozen, *fetched)[:, None, None]
        is_last = (played.terminated | played.truncated) & played.valid
        return played._replace(reward=played.reward - tf.where(is_last, to_beat, 0.0))

    def get_state(self) -> dict[str, np.ndarray]:
        weights = get_values(named_variables(self.frozen))
        return {"steps": np.array([self.frozen_at, self._tested_at]), **weights}

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        self.frozen_at, self._tested_at = state["steps"].tolist()
        set_values(named_variables(self.frozen), {k: v for k, v in state.items() if k != "steps"})

    def _policy_wins(self, run: list[int], progress: float) -> bool:
        streams = ((*run, self.frozen_at, _TEST_STREAM, n) for n in range(self.test_batches))
        draws = (Draw(stream, progress, rows=range(self.batch_size)) for stream in streams)
        leads = np.concatenate([self._lead(self.data.sample(d), d.row_keys()) for d in draws])
        if leads.mean() <= 0:
            return False
        chance = stats.ttest_1samp(leads, 0, alternative="greater").pvalue if leads.std() else 0
        if chance < self.significance:
            _log.info("The policy beats its frozen copy (p = %.1g), and replaces it.", chance)
        return bool(chance < self.significance)

    def _lead_on(self, instance: Nest, keys: Tensor) -> Tensor:
        own, frozen = (self._greedy_return(p, instance, keys) for p in (self.policy, self.frozen))
        # With several agents, the instance is still the unit of the test.
        return tf.reduce_mean(tf.reshape(own - frozen, [tf.shape(keys)[0], -1]), axis=1)

    def _greedy_return(self, policy: Policy, instance: Nest, keys: Tensor) -> Tensor:
        _, steps = rollout.play_greedily(policy, self.simulator, instance, keys[:, None])
        return tf.reduce_sum(steps.reward, axis=[1, 2])
