"""Training data for the router: generated traffic, or the earlier part of the user's."""

import dataclasses
import os
from collections.abc import Sequence
from concurrent import futures

import gin
import keras
import numpy as np

from zoo.core import host
from zoo.core.learning import Draw, Setup, TrainingData, Validation
from zoo.core.options import make_options
from zoo.core.splits import split_in_order
from zoo.errors import require, require_counts
from zoo.problems.inference import generator, solution
from zoo.problems.inference.generator import Range
from zoo.problems.inference.instances import Options, Trace
from zoo.problems.inference.learning.network import WEIGHT_NAMES, runs_on_host
from zoo.problems.inference.solvers import policies, simulation
from zoo.problems.inference.solvers.policies import Policy

_FEWEST_REQUESTS, _TRAINING_END = 200, 0.7
_MISJUDGED_SHARE, _LARGEST_ERROR = 0.3, 0.4
_LEAST_SPREAD, _ALLOWED_EXCESS = 0.003, 0.1


@gin.register(module="zoo.inference")
class InferenceData(TrainingData):
    """Episodes of consecutive requests, on replicas that start empty.

    An episode's cost is the logarithm of its mean latency, plus those of its mean TTFT and of the
    two 99th percentiles with their weights. Each is relative to what the rule `product` gets. The
    latency of a lone request is first added to both TTFTs, or else saving a tenth of a second there
    would be worth a whole second of latency.

    Args:
        setup: The user's traces, whose last 30% is held out for the report. Without any, traffic is
            generated, for the fleet that the flags describe if `--replicas` is given.
        replicas: The sizes from which that of a generated fleet is drawn. Large ones are slow.
        loads: The range of generated loads, as shares of `Trace.capacity`.
        stretch: A user's trace is sped up or slowed down by up to this factor.
        requests: The length of an episode. Beyond 8 replicas, it grows with their number's root.
        validation_episodes: The number of validation episodes.
        ttft_weight: The weight of the mean TTFT.
        tail_weight: The weight of each 99th percentile.
        excess_weight: A further weight on TTFT's 99th percentile, if it is 10% above the rule's.
    """

    def __init__(
        self,
        setup: Setup,
        replicas: Sequence[int] = (2, 3, 4, 4, 4, 5, 6, 6, 8, 8, 8, 12, 16, 24, 32),
        loads: Range = (0.05, 1.2),
        stretch: float = 1.3,
        requests: int = 2000,
        validation_episodes: int = 96,
        ttft_weight: float = 0.1,
        tail_weight: float = 0.03,
        excess_weight: float = 0.3,
    ):
        require_counts("InferenceData", requests=requests, validation_episodes=validation_episodes)
        require(stretch >= 1, "InferenceData.stretch must be at least 1.")
        self._options, self._own, later = make_options(Options, setup.options), [], []
        self._replicas, self._loads, self._stretch = replicas, loads, stretch
        self._requests, self._excess_weight = requests, excess_weight
        self._weights = np.array([1, tail_weight, ttft_weight, tail_weight])
        self._threads = futures.ThreadPoolExecutor(os.cpu_count())
        for trace in setup.instances:
            require(
                len(trace) >= _FEWEST_REQUESTS,
                f"A trace of {len(trace)} requests is too short to train on and be judged on. Give "
                f"at least {_FEWEST_REQUESTS}, and thousands if you can; or use the shipped model.",
            )
            first, second = split_in_order(len(trace), _TRAINING_END)
            self._own.append(trace.part(first.start, first.stop))
            later.append(trace.part(second.start, second.stop))
        self.test, self.test_description = later, "the last 30% of the input"
        rng = generator.STREAMS.validation_rng()
        self._validation = [self._episode(rng) for _ in range(validation_episodes)]

    def sample(self, draw: Draw) -> list[Trace]:
        return list(self._threads.map(self._episode, draw.row_rngs()))

    def returns(self, draw: Draw, candidates: Sequence[Sequence[list[np.ndarray]]]) -> np.ndarray:
        def play_all(trace: Trace, own: Sequence[list[np.ndarray]]) -> np.ndarray:
            named = (dict(zip(WEIGHT_NAMES, values, strict=True)) for values in own)
            costs = self._costs(trace, list(map(policies.with_weights, named)))
            # Costs vary far more in overload, which would otherwise decide every step.
            return -costs.mean() - (costs - costs.mean()) / (costs.std() + _LEAST_SPREAD)

        return np.array(list(self._threads.map(play_all, self.sample(draw), candidates)))

    def validation(self, model: keras.Model) -> Validation:
        require(
            runs_on_host(model),
            f"{type(model).__name__} cannot be trained for inference, because episodes are played "
            "on the host, as InferencePolicy would play them. Subclass that, and do not add "
            "weights or change what call computes.",
        )

        def percent(policy: Policy) -> np.ndarray:
            costs = self._threads.map(lambda x: self._costs(x, [policy])[0], self._validation)
            return 100 * np.array(list(costs))

        def measure() -> np.ndarray:
            return percent(policies.with_weights(host.live_weights(model)))

        return Validation("cost above product's, in %", measure, False, {"product": 0.0})

    def _costs(self, trace: Trace, candidates: list[Policy]) -> np.ndarray:
        outcomes = (simulation.play(x, trace) for x in (policies.RULES["product"], *candidates))
        seconds = np.array([list(solution.statistics(outcome).values()) for outcome in outcomes])
        logs = np.log(seconds + trace.latency_alone * np.array([0, 0, 1, 1]))
        p99_ttft = seconds[:, -1]
        excess = np.maximum(np.log(p99_ttft[1:] / p99_ttft[0]) - _ALLOWED_EXCESS, 0)
        return (logs[1:] - logs[0]) @ self._weights + self._excess_weight * excess

    def _episode(self, rng: np.random.Generator) -> Trace:
        trace = self._window(rng) if self._own else self._generated(rng)
        if rng.random() < _MISJUDGED_SHARE:
            return generator.misjudged(rng, trace, _LARGEST_ERROR)
        return trace

    def _generated(self, rng: np.random.Generator) -> Trace:
        if self._options.replicas:
            engines = self._options.engines(self._options.replicas)
        else:
            engines = generator.draw_fleet(rng, rng.choice(self._replicas))
        kind, load = rng.choice(list(generator.KINDS)), rng.uniform(*self._loads)
        return generator.draw_trace(rng, kind, engines, self._length(engines), load, self._options)

    def _length(self, engines: np.ndarray) -> int:
        return round(self._requests * max(len(engines) / 8, 1) ** 0.5)

    def _window(self, rng: np.random.Generator) -> Trace:
        lengths = np.array([len(trace) for trace in self._own])
        trace = self._own[rng.choice(len(lengths), p=lengths / lengths.sum())]
        length = self._length(trace.engines)
        start = int(rng.integers(max(len(trace) - length, 0) + 1))
        window = trace.part(start, start + length)
        speed = self._stretch ** rng.uniform(-1, 1)
        return dataclasses.replace(window, arrival=window.arrival / speed)
