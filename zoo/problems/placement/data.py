"""What the scheduler learns from: generated batches, under the model's throughput."""

import functools
from collections.abc import Sequence

import gin
import numpy as np
import tensorflow as tf

from zoo.core.learning import Draw, TrainingData, Validation
from zoo.errors import require_counts
from zoo.problems.placement import answers, baselines, decoding
from zoo.problems.placement.generator import BatchMix
from zoo.problems.placement.instances import Cluster
from zoo.problems.placement.model import PlacementPolicy
from zoo.problems.placement.rates import Rates
from zoo.problems.placement.simulator import UNPLACED_REWARD, PlacementSimulator
from zoo.problems.placement.tensors import Clusters, arrange, make_request

_VALIDATION_STREAM = 7_011


@gin.register(module="zoo.placement")
class Batches(TrainingData):
    """Generated clusters under the model's throughput, for `Stage.data`.

    Args:
        model: Its throughput model must not change from this stage on.
        data: Unused, since the model holds all that the profile says.
        mix: What the training clusters look like.
        validation_mix: And those of validation; by default the same.
        validation_batches: How many.
        against_round_robin: Take round robin's gain at the same step off each reward.
    """

    def __init__(
        self,
        model: PlacementPolicy,
        data: TrainingData,
        mix: BatchMix | None = None,
        validation_mix: BatchMix | None = None,
        validation_batches: int = 128,
        against_round_robin: bool = False,
    ):
        require_counts("Batches", validation_batches=validation_batches)
        self._model, self._mix = model, mix or BatchMix()
        self._against_round_robin = against_round_robin
        rng = np.random.default_rng(_VALIDATION_STREAM)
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
        clusters: Clusters = self._arrange(
            make_request(batch, mix.nodes), model.slots, mix.containers
        )
        if not self._against_round_robin:
            return clusters
        reference = np.zeros((len(batch), mix.containers), np.float32)
        for row, cluster in zip(reference, batch, strict=True):
            gains = [gain for *_, gain in baselines.deal_in_turn(cluster, self._present_rates())]
            row[: len(gains)] = gains
        return clusters._replace(reference=reference)

    def validation(self, model: PlacementPolicy) -> Validation:
        one_pass = decoding.compile_one_pass(model, len(self._held_out))
        request = make_request(self._held_out)

        def measure() -> np.ndarray:
            scores = self._scores(one_pass(request).numpy())
            return 100 * (scores - self._by_greedy) / np.abs(self._by_greedy).mean()

        return Validation("% above greedy", measure, higher_is_better=True)

    @functools.cached_property
    def _by_greedy(self) -> np.ndarray:
        return self._scores([baselines.greedy(c, self._present_rates()) for c in self._held_out])

    def _scores(self, placements: Sequence[np.ndarray]) -> np.ndarray:
        def score(cluster: Cluster, padded: np.ndarray) -> float:
            counts = padded[: len(cluster.slots)]
            unplaced = answers.count_unplaced(cluster, counts).sum() / max(
                cluster.containers.sum(), 1
            )
            return answers.mean_throughput(cluster, counts, rates) + UNPLACED_REWARD * unplaced

        rates = self._present_rates()
        return np.array(list(map(score, self._held_out, placements)))

    def _present_rates(self) -> Rates:
        """A stage is rehearsed before the one that fits the throughput model has run."""
        mark = self._model.throughput.weights[-1].numpy().tobytes()
        if self._rates is None or self._rates[0] != mark:
            self._rates = mark, self._model.throughput.on_host()
        return self._rates[1]
