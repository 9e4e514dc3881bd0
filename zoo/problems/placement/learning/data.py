"""Training data for the scheduler: generated batches, scored by the throughput model."""

import dataclasses
import functools
from collections.abc import Sequence

import gin
import numpy as np
import tensorflow as tf

from zoo.core.learning import Draw, TrainingData, Validation
from zoo.errors import require_counts
from zoo.problems.placement import solution
from zoo.problems.placement.generator import STREAMS, BatchMix
from zoo.problems.placement.instances import Cluster
from zoo.problems.placement.learning import decoding
from zoo.problems.placement.learning.network import PlacementPolicy
from zoo.problems.placement.learning.simulator import UNPLACED_REWARD, PlacementSimulator
from zoo.problems.placement.learning.tensors import Clusters, arrange
from zoo.problems.placement.signature import make_request
from zoo.problems.placement.solvers import expert, rules
from zoo.problems.placement.solvers.rates import Rates

_EXPERT_STREAM = 7_013


@gin.register(module="zoo.placement")
class Batches(TrainingData):
    """Generates clusters to train the scheduler on, for use as `Stage.data`.

    Args:
        model: The policy. Its throughput model must not change from this stage on.
        data: Unused, since the throughput model already holds what the profile says.
        mix: The distribution of training clusters.
        validation_mix: The distribution of validation clusters. The default is `mix`.
        validation_batches: The number of validation clusters.
        solved_batches: The number of clusters that the expert solves. Demonstrations reuse them,
            with the containers assigned in a new order each time.
        against_round_robin: Whether to subtract round robin's gain at the same step from each
            reward, as a baseline.
    """

    def __init__(
        self,
        model: PlacementPolicy,
        data: TrainingData,
        mix: BatchMix | None = None,
        validation_mix: BatchMix | None = None,
        validation_batches: int = 128,
        solved_batches: int = 1_600,
        against_round_robin: bool = False,
    ):
        require_counts(
            "Batches", validation_batches=validation_batches, solved_batches=solved_batches
        )
        self._model, self._mix = model, mix or BatchMix()
        self._solved_batches, self._against_round_robin = solved_batches, against_round_robin
        self._solved: dict[tuple[int, int], tuple[Cluster, np.ndarray]] = {}
        rng = STREAMS.validation_rng()
        self._held_out = [
            (validation_mix or self._mix).cluster(model.apps, model.slots, rng)
            for _ in range(validation_batches)
        ]
        self._arrange = tf.function(arrange, autograph=False)
        self._rates: tuple[bytes, Rates] | None = None

    def simulator(self) -> PlacementSimulator:
        return PlacementSimulator(self._model.throughput)

    def sample(self, draw: Draw) -> Clusters:
        model, mix = self._model, self._mix
        batch = [mix.cluster(model.apps, model.slots, rng) for rng in draw.row_rngs()]
        clusters = self._as_tensors(batch)
        if not self._against_round_robin:
            return clusters
        reference = np.zeros((len(batch), mix.containers), np.float32)
        rates = self._present_rates()
        for row, cluster in zip(reference, batch, strict=True):
            gains = [gain for *_, gain in rules.deal_in_turn(cluster, rates)]
            row[: len(gains)] = gains
        return clusters._replace(reference=reference)

    def demonstrate(self, draw: Draw) -> tuple[Clusters, np.ndarray]:
        batch, rates = [], self._present_rates()
        actions = np.zeros((len(draw.rows), self._mix.containers), np.int32)
        for row, rng in zip(actions, draw.row_rngs(), strict=True):
            key = draw.stream[0], int(rng.integers(self._solved_batches))
            if key not in self._solved:
                self._solved[key] = self._solve(
                    np.random.default_rng([*key, _EXPERT_STREAM]), rates
                )
            cluster, counts = self._solved[key]
            row[: cluster.containers.sum()] = expert.as_actions(cluster, counts, rng)
            batch.append(cluster)
        return self._as_tensors(batch), actions

    def validation(self, model: PlacementPolicy) -> Validation:
        one_pass = decoding.compile_one_pass(model, len(self._held_out))
        request = make_request(self._held_out)

        def measure() -> np.ndarray:
            scores = self._scores(one_pass(request).numpy())
            return 100 * (scores - self._by_greedy) / np.abs(self._by_greedy).mean()

        return Validation("% above greedy", measure, higher_is_better=True)

    def _solve(self, rng: np.random.Generator, rates: Rates) -> tuple[Cluster, np.ndarray]:
        """Generates a cluster without a throughput floor, and returns it with the expert's mixes.

        A node may dip below a floor on the way to a good mix, and such actions would be masked.
        """
        cluster = self._mix.cluster(self._model.apps, self._model.slots, rng)
        cluster = dataclasses.replace(cluster, min_throughput=0.0)
        counts = expert.place_well(cluster, rates)
        placed = (counts - cluster.running).sum(axis=0)
        return dataclasses.replace(cluster, containers=placed), counts

    def _as_tensors(self, batch: Sequence[Cluster]) -> Clusters:
        request = make_request(batch, self._mix.nodes)
        clusters: Clusters = self._arrange(request, self._model.slots, self._mix.containers)
        return clusters

    @functools.cached_property
    def _by_greedy(self) -> np.ndarray:
        return self._scores([rules.greedy(c, self._present_rates()) for c in self._held_out])

    def _scores(self, placements: Sequence[np.ndarray]) -> np.ndarray:
        def score(cluster: Cluster, padded: np.ndarray) -> float:
            counts = padded[: len(cluster.slots)]
            wanted = max(cluster.containers.sum(), 1)
            unplaced = solution.count_unplaced(cluster, counts).sum() / wanted
            return solution.mean_throughput(cluster, counts, rates) + UNPLACED_REWARD * unplaced

        rates = self._present_rates()
        return np.array(list(map(score, self._held_out, placements)))

    def _present_rates(self) -> Rates:
        """Returns the current throughput model as `Rates`, rebuilt whenever its weights change.

        They do change: each stage takes a trial step before the throughput model has been fitted.
        """
        mark = self._model.throughput.weights[-1].numpy().tobytes()
        if self._rates is None or self._rates[0] != mark:
            self._rates, self._solved = (mark, self._model.throughput.on_host()), {}
        return self._rates[1]
