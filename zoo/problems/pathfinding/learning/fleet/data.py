"""Training data for a steered fleet: busy streams of goals, on generated maps or the user's."""

import dataclasses
import os
from collections.abc import Sequence
from concurrent import futures

import gin
import keras
import numpy as np

from zoo.core import host
from zoo.core.learning import Draw, Setup, TrainingData, Validation
from zoo.core.methods import Budget
from zoo.core.network import copy_shared_weights, named_variables
from zoo.errors import UserError, require, require_counts
from zoo.problems.pathfinding import PROBLEM, generator
from zoo.problems.pathfinding.fleet import runs
from zoo.problems.pathfinding.fleet.priorities import Network
from zoo.problems.pathfinding.instances import Delays, Options, Stream, Tasks

_VALIDATION_STREAM = 7_042
_TASKS_PER_ROBOT, _LEAST_SPREAD = 20, 0.01
_MOST_ROBOTS_TIMES_CELLS = 6_000_000


@gin.register(module="zoo.pathfinding")
class LifelongData(TrainingData):
    """Plays streams of goals with the planner on the host, for evolution strategies.

    The user's streams supply their map, their number of robots, how those move, and how often each
    cell is an errand. Their own starts and order of tasks are kept for the final report.

    Args:
        setup: The run's streams and options.
        width: The size of the hidden layer, if the model has no network for fleets yet.
        robots: The number of robots on a generated map.
        side: The largest height and width of a generated map. A user's map that is too large to
            train on is cropped to this at random.
        steps: The length of a training episode. Jams take hundreds of steps to build up, and a
            network that is trained on shorter episodes learns to cause them.
        effort: The planner's effort in training, which is less than in use, to save time.
        validation_streams: The number of streams to validate on.
        validation_steps: The length of each.
    """

    def __init__(
        self,
        setup: Setup,
        width: int = 6,
        robots: int = 300,
        side: int = 52,
        steps: int = 300,
        effort: int = 12,
        validation_streams: int = 32,
        validation_steps: int = 400,
    ):
        require_counts(
            "LifelongData",
            width=width,
            robots=robots,
            side=side,
            steps=steps,
            effort=effort,
            validation_streams=validation_streams,
            validation_steps=validation_steps,
        )
        require(
            side >= 8 and robots <= side**2 / 5,
            "LifelongData.side must be at least 8, and leave five cells a robot.",
        )
        require(
            all(isinstance(instance, Stream) for instance in setup.instances),
            "This gin file trains on streams of goals, but an input has one goal for each robot. "
            "Use --gin_file=pathfinding/quick or pathfinding/default for that.",
        )
        known = setup.start.record.arguments.get("fleet_width") if setup.start else 0
        self.model_arguments = {"fleet_width": known or width, "fixed_map": None}
        self._own: Sequence[Stream] = setup.instances
        if self._own:
            self.test, self.test_description = self._own, "the input"
        else:
            options = Options(
                agents=robots, max_steps=validation_steps, lifelong=True, turning=True
            )
            self.test = PROBLEM.generate(validation_streams, 0, options)
        self._robots, self._side, self._steps, self._effort = robots, side, steps, effort
        self._names: list[str] = []
        self._threads = futures.ThreadPoolExecutor(os.cpu_count())
        rngs = np.random.default_rng(_VALIDATION_STREAM).spawn(validation_streams)
        self._held_out = [self._stream(rng, validation_steps) for rng in rngs]

    def initialize(self, model: keras.Model, start: keras.Model | None) -> None:
        if start is not None:  # It may have no network for fleets yet.
            copy_shared_weights(start, model)
        names = {id(variable): name for name, variable in named_variables(model).items()}
        self._names = [names[id(variable)] for variable in model.trainable_variables]

    def sample(self, draw: Draw) -> list[Stream]:
        return [self._stream(rng, self._steps) for rng in draw.row_rngs()]

    def returns(self, draw: Draw, candidates: Sequence[Sequence[list[np.ndarray]]]) -> np.ndarray:
        def play(stream: Stream, values: list[np.ndarray]) -> float:
            weights = dict(zip(self._names, values, strict=True))
            return self._work_done(stream, host.HostMLP.of(weights, "steering"))

        pairs = zip(self.sample(draw), candidates, strict=True)
        played = [[self._threads.submit(play, stream, x) for x in own] for stream, own in pairs]
        returns = np.log([[each.result() for each in own] for own in played])
        # Luck matters far more in a jam, which would otherwise decide every step.
        mean, spread = returns.mean(axis=1, keepdims=True), returns.std(axis=1, keepdims=True)
        return np.asarray(mean + (returns - mean) / (spread + _LEAST_SPREAD))

    def validation(self, model: keras.Model) -> Validation:
        def work_done(network: Network | None) -> np.ndarray:
            played = self._threads.map(lambda x: self._work_done(x, network), self._held_out)
            return np.array(list(played))

        def measure() -> np.ndarray:
            return work_done(host.HostMLP.of(host.live_weights(model), "steering")) / by_rule

        by_rule = work_done(None)
        return Validation("throughput over guided's", measure, higher_is_better=True)

    def _work_done(self, stream: Stream, network: Network | None) -> float:
        """Returns a robot's goals reached, plus the share of its trip that is behind it.

        In a short episode, it would otherwise pay to neglect the robots with far to go.
        """
        planner = dataclasses.replace(runs.guided(stream, Budget(), network), effort=self._effort)
        plan, assigned = runs.run_stream(stream, planner, planner.tables.guidance, 0)
        ends = plan.paths[:, [0, -2]], stream.tasks.cells[stream.tasks.first(assigned[:, [0, -1]])]
        first, last = np.abs(np.subtract(*map(stream.points, ends))).sum(axis=(0, 2)) + 1
        return float(max((assigned[:, -1] // len(assigned)).mean() + 1 - last / first, 0.01))

    def _stream(self, rng: np.random.Generator, steps: int) -> Stream:
        stream = self._on_own_map(rng) if self._own else self._generated(rng)
        return dataclasses.replace(stream, steps=steps)

    def _generated(self, rng: np.random.Generator) -> Stream:
        """Most fleets turn. A few are late at times, keep gaps, or stop to load."""
        turning, (lag, gap, load) = rng.random() < 0.8, rng.random(3) < 0.1
        crowding = rng.uniform(0.35, 1) if gap or not turning else rng.triangular(0.5, 1.8, 1.95)
        stream = generator.generate_stream(self._robots, self._side, crowding, rng)
        return dataclasses.replace(
            stream,
            tasks=Tasks.of_cells(stream.tasks.cells, load * int(rng.integers(1, 4))),
            headings=rng.integers(4, size=self._robots) if turning else None,
            keep_gap=bool(gap),
            delays=Delays(0.01) if lag else None,
        )

    def _on_own_map(self, rng: np.random.Generator) -> Stream:
        """A crop keeps the density of the fleet."""
        for _ in range(1_000):
            own = self._own[int(rng.integers(len(self._own)))]
            shape = np.array(own.free.shape)
            if own.free.size * len(own.starts) > _MOST_ROBOTS_TIMES_CELLS:
                shape = np.minimum(shape, self._side)
            top, left = rng.integers(own.free.shape - shape + 1)
            free = generator.largest_area(own.free[top : top + shape[0], left : left + shape[1]])
            x, y = (own.points(own.tasks.cells) - [left, top]).T
            inside = np.flatnonzero((x >= 0) & (x < shape[1]) & (y >= 0) & (y < shape[0]))
            if (usable := inside[free[y[inside], x[inside]]]).size:
                robots = max(len(own.starts) * int(free.sum()) // int(own.free.sum()), 1)
                errands = rng.choice(usable, _TASKS_PER_ROBOT * robots)
                tasks = Tasks.of_cells(y[errands] * shape[1] + x[errands])
                return Stream(
                    free,
                    rng.choice(np.flatnonzero(free), robots, replace=False),
                    tasks._replace(dwell=own.tasks.dwell[errands]),
                    headings=rng.integers(4, size=robots) if own.turning else None,
                    keep_gap=own.keep_gap,
                    delays=own.delays,
                )
        raise UserError("No piece of the maps has any of the errands. Raise LifelongData.side.")
