"""Training data for load balancing: generated traces, or the earlier part of the user's."""

import copy
import dataclasses
from collections.abc import Callable, Sequence

import gin
import numpy as np

from zoo.core.learning import Draw, Setup, TrainingData, Validation
from zoo.core.options import make_options
from zoo.core.policy import Policy
from zoo.core.splits import split_in_order
from zoo.errors import require, require_counts
from zoo.problems.balancing import solution
from zoo.problems.balancing.generator import (
    PUBLISHED_JOBS,
    STREAMS,
    EstimateMix,
    TraceMix,
    flagged_trace,
    with_seeded_noise,
)
from zoo.problems.balancing.instances import Options, Trace
from zoo.problems.balancing.learning.decoding import Replayer
from zoo.problems.balancing.learning.simulator import SIMULATORS, BacklogSimulator, Traces
from zoo.problems.balancing.signature import BACKLOGS, IN_FLIGHT, require_in_flight, signatures_of
from zoo.problems.balancing.solvers import rules

Estimator = Callable[[Trace, np.random.Generator], Trace]

_ESTIMATES_STREAM = 7_024
_FEWEST_JOBS, _MOST_VALIDATION_EPISODES = 200, 200
# Each trace is split by arrival time into training, validation and test, at these fractions.
_TRAINING_END, _VALIDATION_END = 0.55, 0.7


@gin.register(module="zoo.balancing")
class BalancingData(TrainingData):
    """Episodes of consecutive jobs, on servers that start empty.

    Args:
        setup: The user's traces. Without any, `--setting` or `--rates` narrows what is generated.
        mix: The distribution of generated traces.
        jobs: The number of jobs in a training episode.
        validation_traces: The number of traces to generate for validation.
        tail_weight: The weight in the cost of the squared completion time, measured in typical
            durations. It lowers the 99th percentile at the price of a higher mean.
        stretch: The user's inter-arrival times are scaled by up to this factor either way. Half of
            the episodes also get shuffled sizes, so that a short trace is not memorised.
    """

    def __init__(
        self,
        setup: Setup,
        mix: TraceMix | None = None,
        jobs: int = 400,
        validation_traces: int = 192,
        tail_weight: float = 0.0,
        stretch: float = 1.15,
    ):
        require_counts("BalancingData", jobs=jobs, validation_traces=validation_traces)
        require(
            tail_weight >= 0 and stretch >= 1,
            "BalancingData.tail_weight must be 0 or more, and stretch at least 1.",
        )
        self._options, self._mix = make_options(Options, setup.options), mix or TraceMix()
        self._jobs, self._tail_weight, self._stretch = jobs, tail_weight, stretch
        self._signature = IN_FLIGHT
        self._estimated: Estimator = lambda trace, _: trace
        self._own: list[Trace] = []
        if setup.instances:
            self._split([with_seeded_noise(trace, setup.seed) for trace in setup.instances])
        else:
            rng, fleets = STREAMS.validation_rng(), self._fleets()
            self._held_out = [
                self._generate(fleets[n % len(fleets)], PUBLISHED_JOBS, rng)
                for n in range(validation_traces)
            ]

    def initialize(self, model: Policy, start: Policy | None) -> None:
        super().initialize(model, start)
        self._signature = signatures_of(model.get_config())[0]
        if not all(trace.has_estimates for trace in self._held_out):
            require_in_flight(model.get_config(), "cannot train on jobs without estimates")

    def with_exact_sizes(self) -> "BalancingData":
        """Returns the same data for a policy that is told each size and each backlog."""
        if self._signature == BACKLOGS:  # No corrector follows, so the actor keeps the estimates.
            return self
        data = copy.copy(self)
        data._signature = BACKLOGS
        data._estimated = lambda trace, _: dataclasses.replace(
            trace, estimate=trace.size, has_estimates=True
        )
        return data

    def with_estimates(self, mix: EstimateMix) -> "BalancingData":
        """Returns the same data with made-up estimates, unless the traces or flags give some."""
        data = copy.copy(self)
        is_exact = all(np.array_equal(trace.size, trace.estimate) for trace in self._own)
        if is_exact and not self._options.sets_estimates:
            data._estimated = mix.applied
        return data

    def simulator(self) -> BacklogSimulator:
        return SIMULATORS[self._signature](self._tail_weight)

    def sample(self, draw: Draw) -> Traces:
        fleets = self._fleets()
        fleet = fleets[int(draw.batch_rng().integers(len(fleets)))]
        traces = [
            self._estimated(
                self._window(rng) if self._own else self._generate(fleet, self._jobs, rng), rng
            )
            for rng in draw.row_rngs()
        ]
        return self.simulator().stack(traces, self._jobs, fleet[1])

    def validation(self, model: Policy) -> Validation:
        dispatch, rng = Replayer(model, self._signature), np.random.default_rng(_ESTIMATES_STREAM)
        traces = [self._estimated(trace, rng) for trace in self._held_out]

        def costs(choices: Sequence[np.ndarray]) -> np.ndarray:
            return np.array([self._cost(*pair) for pair in zip(traces, choices, strict=True)])

        by_rule = {r: costs(list(map(rules.RULES[r], traces))) for r in ("lwl", "ect", "jsq")}
        scale = np.maximum(by_rule["lwl"], 1e-12) / 100
        references = {rule: float((cost / scale).mean()) for rule, cost in by_rule.items()}
        return Validation(
            "% of lwl's cost", lambda: costs(dispatch(traces)) / scale, False, references
        )

    def _cost(self, trace: Trace, servers: np.ndarray) -> float:
        times = solution.completion_times(trace, servers) / trace.typical_duration
        return float((times + self._tail_weight * times**2).mean())

    def _fleets(self) -> Sequence[tuple[int, int]]:
        rates = self._options.server_rates()
        return self._mix.fleets if rates is None else [(len(rates), len(rates))]

    def _generate(self, fleet: tuple[int, int], jobs: int, rng: np.random.Generator) -> Trace:
        return flagged_trace(self._mix, fleet, jobs, self._options, rng)

    def _window(self, rng: np.random.Generator) -> Trace:
        lengths = np.array([len(trace) for trace in self._own])
        trace = self._own[rng.choice(len(lengths), p=lengths / lengths.sum())]
        start = int(rng.integers(max(len(trace) - self._jobs, 0) + 1))
        window = trace.part(start, start + self._jobs)
        jobs = rng.permutation(len(window)) if rng.random() < 0.5 else np.arange(len(window))
        return dataclasses.replace(
            window,
            arrival=window.arrival * self._stretch ** rng.uniform(-1, 1),
            size=window.size[jobs],
            estimate=window.estimate[jobs],
        )

    def _split(self, traces: Sequence[Trace]) -> None:
        self._held_out, later = [], []
        for trace in traces:
            require(
                len(trace) >= _FEWEST_JOBS,
                f"A trace of {len(trace)} jobs is too short to train on and be judged on. Give at "
                f"least {_FEWEST_JOBS}, and many thousands if you can; or use the shipped model.",
            )
            train, validation, test = split_in_order(len(trace), _TRAINING_END, _VALIDATION_END)
            self._own.append(trace.part(train.start, train.stop))
            stride = max(PUBLISHED_JOBS, len(validation) // _MOST_VALIDATION_EPISODES)
            for start in validation[::stride][:_MOST_VALIDATION_EPISODES]:
                stop = min(start + PUBLISHED_JOBS, validation.stop)
                self._held_out.append(trace.part(start, stop))
            later.append(trace.part(test.start, test.stop))
        self.test, self.test_description = later, "the last 30% of the input"


@gin.register(module="zoo.balancing")
def exact_sizes(model: Policy, data: BalancingData) -> BalancingData:
    """A `Stage.data` that trains the actor alone."""
    return data.with_exact_sizes()


@gin.register(module="zoo.balancing")
def estimated_sizes(
    model: Policy, data: BalancingData, mix: EstimateMix | None = None
) -> BalancingData:
    """A `Stage.data` that gives the corrector something to correct."""
    return data.with_estimates(mix or EstimateMix())
