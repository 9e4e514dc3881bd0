"""Training data for streams of goals: busy fleets, on generated maps or the user's."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from typing import Any

import gin
import keras
import numpy as np
import tensorflow as tf

from zoo.core import loops, noise
from zoo.core.learning import Draw, Setup, TrainingData, Validation
from zoo.core.network import copy_shared_weights
from zoo.core.policy import ILLEGAL_LOGIT
from zoo.core.types import Nest, Tensor
from zoo.errors import UserError
from zoo.problems.pathfinding import PROBLEM, generator
from zoo.problems.pathfinding.fleet.guidance import NO_GOAL, GoalTables, Guidance, Tolls
from zoo.problems.pathfinding.fleet.planner import Planner, Robots
from zoo.problems.pathfinding.instances import Grid, Options, Stream, Tasks
from zoo.storage.retired.lifelong.pibt import Pibt
from zoo.storage.retired.lifelong.signature import TOLLS, tables_for
from zoo.storage.retired.lifelong.simulator import Shift, StreamSimulator, Worlds

_VALIDATION_STREAM, _LIBRARY_STREAM = 7_042, 7_043
_GENERATED_MAPS, _OWN_MAPS = 1_000, 32
_GOALS_PER_ROBOT, _TASKS_PER_ROBOT, _MOST_WARM_UP = 1.5, 8, 80
_MOST_ROBOTS_TIMES_CELLS = 6_000_000


@gin.register(module="zoo.pathfinding")
class MoveRankingData(TrainingData):
    """Draws streams of goals, and lets guided PIBT run for a while so that traffic has formed.

    Only a stored run resumes with this, so its settings have been checked.
    """

    def __init__(
        self,
        setup: Setup,
        width: int = 24,
        robots: int = 256,
        side: int = 52,
        expert_steps: int = 16,
        expert_rounds: int = 12,
        validation_streams: int = 24,
        validation_steps: int = 150,
    ):
        known = setup.start.record.arguments.get("lifelong_width") if setup.start else 0
        self.model_arguments = {"lifelong_width": known or width, "fixed_map": None}
        self._own: Sequence[Stream] = setup.instances
        self._robots, self._shape = robots, np.array([side, side])
        if self._own:
            self._robots, self._shape = _size_for(self._own, side)
            self.test, self.test_description = self._own, "the input"
        else:
            options = Options(agents=robots, max_steps=validation_steps, lifelong=True)
            self.test = PROBLEM.generate(validation_streams, 0, options)
        self._expert_steps, self._expert_rounds = expert_steps, expert_rounds
        self._validation_steps = validation_steps
        # Guidance takes longer to work out than an episode to play, so maps are used many times.
        self._library = functools.cache(self._library_site)
        self._maps = _OWN_MAPS if self._own else _GENERATED_MAPS
        self._threads = futures.ThreadPoolExecutor(os.cpu_count())
        rngs = np.random.default_rng(_VALIDATION_STREAM).spawn(validation_streams)
        self._held_out = self._for_each(self._held_out_world, rngs)

    def initialize(self, model: keras.Model, start: keras.Model | None) -> None:
        if start is not None:  # It may have no lifelong network yet.
            copy_shared_weights(start, model)

    def simulator(self) -> StreamSimulator:
        return StreamSimulator(expert_steps=self._expert_steps)

    def sample(self, draw: Draw) -> Worlds:
        worlds: Worlds = self._for_each(self._training_world, draw.row_rngs())
        return worlds

    def demonstrate(self, draw: Draw) -> tuple[Worlds, np.ndarray]:
        return self._with_expert(draw, self.sample(draw))

    def correct(self, draw: Draw, instance: Worlds, state: Shift) -> tuple[Worlds, np.ndarray]:
        starts, reached = np.asarray(state.fleet.cells)[..., 0], np.asarray(state.reached)
        return self._with_expert(draw, instance._replace(starts=starts, reached=reached))

    def validation(self, model: keras.Model) -> Validation:
        worlds, simulator, steps = self._held_out, StreamSimulator(), self._validation_steps

        def by_rule(world: Worlds) -> int:
            rule = Pibt(_tables_of(world), len(world.starts), np.random.default_rng(0))
            reached = _run(rule, world.goals[world.tasks], world.starts, world.reached, steps)[1]
            return max(int((reached - world.reached).sum()), 1)

        @tf.function(autograph=False, jit_compile=True)
        def by_policy(worlds: Worlds) -> Tensor:
            def advance(time: Tensor, state: Shift) -> Nest:
                action = model.lifelong.preferences(state.fleet, cells, noise.fold(keys, 2 * time))
                following, _ = simulator.step(worlds, state, action, noise.fold(keys, 2 * time + 1))
                return time + 1, loops.shaped_as(state, following)

            keys, cells = tf.zeros([worlds.starts.shape[0], 1], tf.uint64), worlds.costs.shape[1]
            start = 0, simulator.reset(worlds, keys)
            _, state = tf.while_loop(lambda time, _: time < steps, advance, start)
            return tf.reduce_sum(state.reached[:, 0] - worlds.reached, axis=1)

        reference = self._for_each(by_rule, _rows(worlds))
        return Validation(
            "throughput over guided PIBT's", lambda: by_policy(worlds).numpy() / reference, True
        )

    def _for_each(self, function: Callable[..., Nest], *arguments: Iterable[Any]) -> Nest:
        results = self._threads.map(function, *arguments)
        return tf.nest.map_structure(lambda *rows: np.stack(rows), *results)

    def _with_expert(self, draw: Draw, worlds: Worlds) -> tuple[Worlds, np.ndarray]:
        def moves(world: Worlds, rng: np.random.Generator) -> np.ndarray:
            expert = Planner(_tables_of(world), rng, effort=4 * self._expert_rounds)
            robots = Robots.new(world.starts.astype(int), np.zeros(len(world.starts), int))

            def step(_: np.ndarray, goals: np.ndarray) -> np.ndarray:
                nonlocal robots
                robots = expert(robots, goals.astype(int), world.free.ravel())
                return robots.cells

            cells = _run(step, world.goals[world.tasks], world.starts, world.reached, steps)[0]
            grid = expert.tables.guidance.grid
            return np.stack([_as_ranking(grid, *pair) for pair in itertools.pairwise(cells)])

        steps = self._expert_steps
        return worlds, self._for_each(moves, _rows(worlds), draw.row_rngs())

    def _training_world(self, rng: np.random.Generator) -> Worlds:
        """A fifth of the fleets on generated maps have some idle robots."""
        idle_share = 0 if self._own else max(rng.uniform(-0.8, 0.2), 0)
        return self._world(*self._library(int(rng.integers(self._maps))), idle_share, rng)

    def _held_out_world(self, rng: np.random.Generator) -> Worlds:
        return self._world(*self._site(rng, TOLLS), 0, rng)

    def _library_site(self, index: int) -> tuple[Guidance, np.ndarray]:
        """The tolls vary between generated maps, so that the network depends on no one setting."""
        rng = np.random.default_rng([_LIBRARY_STREAM, index])
        varied = Tolls(*np.multiply(TOLLS[:2], 2 ** rng.uniform(-1.5, 0.5, 2)))
        return self._site(rng, TOLLS if self._own else varied)

    def _site(self, rng: np.random.Generator, tolls: Tolls) -> tuple[Guidance, np.ndarray]:
        """Returns a map's guidance and tasks. The map is padded with walls to the batch's shape."""
        if self._own:
            stream = self._on_own_map(rng)
        else:
            crowding = rng.uniform(0.35, 1)
            stream = generator.generate_stream(self._robots, self._shape[0], crowding, rng)
        costs = Guidance.for_traffic(stream, stream.tasks.cells, self._robots, tolls=tolls).costs
        padding = [(0, more) for more in self._shape - stream.free.shape]
        costs = np.pad(costs.reshape(*stream.free.shape, 5), [*padding, (0, 0)], "edge")
        guidance = Guidance(Grid(np.pad(stream.free, padding)), costs.reshape(-1, 5))
        return guidance, stream.points(stream.tasks.cells) @ [1, self._shape[1]]

    def _world(
        self, guidance: Guidance, tasks: np.ndarray, idle_share: float, rng: np.random.Generator
    ) -> Worlds:
        robots = self._robots
        starts = rng.choice(np.flatnonzero(guidance.grid.free), robots, replace=False)
        goals = np.r_[NO_GOAL, rng.choice(tasks, int(_GOALS_PER_ROBOT * robots) + 1)]
        tasks = rng.integers(1, len(goals), (_TASKS_PER_ROBOT, robots))
        tasks = np.ravel(tasks * (rng.random(robots) >= idle_share))
        tables = GoalTables(guidance)
        rows, free = tables.rows(goals), guidance.grid.free
        warm_up, pibt = int(rng.integers(_MOST_WARM_UP)), Pibt(tables, robots, rng)
        cells, reached = _run(pibt, goals[tasks], starts, np.zeros(robots, int), warm_up)
        parts = guidance.costs, goals, tables.values[rows, :, 0], tasks, cells[-1], reached
        return Worlds(free, *(np.asarray(part, np.int32) for part in parts))

    def _on_own_map(self, rng: np.random.Generator) -> Stream:
        for _ in range(1_000):
            own = self._own[int(rng.integers(len(self._own)))]
            top, left = rng.integers(np.maximum(own.free.shape - self._shape, 0) + 1)
            crop = np.s_[top : top + self._shape[0], left : left + self._shape[1]]
            free = generator.largest_area(own.free[crop])
            demand = np.bincount(own.tasks.cells, minlength=own.free.size).reshape(own.free.shape)
            tasks = np.repeat(np.arange(free.size), np.ravel(demand[crop] * free))
            if free.sum() >= self._robots and tasks.size:
                return Stream(free, np.flatnonzero(free)[: self._robots], Tasks.of_cells(tasks))
        raise UserError("No piece of the maps has goals and enough room. Raise LifelongData.side.")


def _as_ranking(grid: Grid, cells: np.ndarray, following: np.ndarray) -> np.ndarray:
    """Labels a joint move: each robot prefers its own move to those that the others left open.

    It costs nothing to ask for a cell that another robot gets. A network that was taught not to
    would wait whenever it is unsure, and do worse than the rule that it started from.
    """
    options, goes_to = grid.moves[cells], np.full(grid.free.size, -1)
    goes_to[cells] = following
    is_closed = np.isin(options, following) | (goes_to[options] == cells[:, None])
    ranking = np.where(is_closed, -ILLEGAL_LOGIT, ILLEGAL_LOGIT).astype(np.float32)
    ranking[np.arange(len(cells)), (options == following[:, None]).argmax(axis=1)] = 0
    return ranking


def as_worlds(stream: Stream) -> Worlds:
    """Returns a batch of one stream, in which each robot keeps its first goal."""
    tables, reached = tables_for(stream), np.zeros_like(stream.starts)
    firsts = stream.tasks.cells[stream.tasks.first(np.arange(len(reached)))]
    goals, tasks = np.unique(firsts, return_inverse=True)
    rows = tables.rows(goals)
    parts = tables.guidance.costs, goals, tables.values[rows, :, 0], tasks, stream.starts, reached
    return Worlds(stream.free[None], *(np.asarray(part, np.int32)[None] for part in parts))


def _size_for(streams: Sequence[Stream], side: int) -> tuple[int, np.ndarray]:
    """Returns the robots and the shape to train with. A crop keeps the density of the fleet."""
    shape = np.max([stream.free.shape for stream in streams], axis=0)
    if shape.prod() * min(len(stream.starts) for stream in streams) > _MOST_ROBOTS_TIMES_CELLS:
        shape = np.minimum(shape, side)
    counts = [
        len(stream.starts)
        * np.prod(np.minimum(shape / stream.free.shape, 1))
        * generator.largest_area(stream.free).sum()
        / stream.free.sum()
        for stream in streams
    ]
    return max(int(min(counts)), 1), shape


def _rows(worlds: Worlds) -> list[Worlds]:
    return [Worlds(*row) for row in zip(*worlds, strict=True)]


def _tables_of(world: Worlds) -> GoalTables:
    return GoalTables(Guidance(Grid(world.free), world.costs.astype(np.uint8)))


def _run(
    step: Callable[..., Any], tasks: np.ndarray, starts: np.ndarray, reached: np.ndarray, steps: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Returns the robots' cells at each step, and each one's number of goals reached by the end."""
    cells, robots = [starts.astype(int)], len(starts)
    for _ in range(steps):
        goals = tasks[(reached * robots + np.arange(robots)) % len(tasks)]
        cells.append(step(cells[-1], goals))
        reached = reached + (cells[-1] == goals)
    return cells, reached
