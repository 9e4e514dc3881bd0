"""Training data for pathfinding: random starts and goals, on generated maps or the user's."""

import copy
import dataclasses
from collections.abc import Sequence

import gin
import numpy as np
import tensorflow as tf

from zoo.core.learning import Draw, Setup, TrainingData, Validation
from zoo.core.policy import Policy
from zoo.core.types import Tensor
from zoo.errors import UserError, require, require_counts
from zoo.problems.pathfinding import generator
from zoo.problems.pathfinding.instances import Scenario
from zoo.problems.pathfinding.learning import decoding
from zoo.problems.pathfinding.learning.simulator import MOST_STEPS, GridSimulator
from zoo.problems.pathfinding.learning.tensors import RobotState, Scenes, stack
from zoo.problems.pathfinding.solvers import search

_MOST_DENSITY, _ROBOTS_WORTH_XLA = 0.5, 1_000


@gin.register(module="zoo.pathfinding")
@dataclasses.dataclass(frozen=True)
class Level:
    """One difficulty level of a curriculum. Each level has its own shapes, and is compiled once.

    Attributes:
        robots: The number of robots on each map.
        side: The largest height and width of a map, in cells.
        density: The (lowest, highest) number of robots per free cell, which sets a map's size.
    """

    robots: int = 64
    side: int = 48
    density: tuple[float, float] = (0.04, 0.3)

    def __post_init__(self) -> None:
        require_counts("Level", robots=self.robots, side=self.side)
        require(
            0 < self.density[0] <= self.density[1] <= _MOST_DENSITY
            and self.side >= 4
            and self.robots <= 0.25 * self.side**2,
            f"Level.density must rise from above 0 to at most {_MOST_DENSITY}, and Level.side must "
            "be at least 4 and leave four cells a robot.",
        )


@gin.register(module="zoo.pathfinding")
class PathfindingData(TrainingData):
    """Draws random starts and goals on generated maps, or on the user's.

    The user's scenarios supply only maps and densities for training. Their own starts and goals are
    kept for the final report.

    Args:
        setup: The run's scenarios and options. A map larger than the level's side is cropped at
            random.
        level: The level for validation, and for every stage that does not use `curriculum`.
        validation_scenarios: The number of scenarios to validate on.
        validation_steps: The length of a validation episode. A robot that is not at its goal by
            then is also charged its remaining distance.
    """

    def __init__(
        self,
        setup: Setup,
        level: Level | None = None,
        validation_scenarios: int = 16,
        validation_steps: int = 120,
    ):
        require_counts(
            "PathfindingData",
            validation_scenarios=validation_scenarios,
            validation_steps=validation_steps,
        )
        require(
            all(isinstance(instance, Scenario) for instance in setup.instances),
            "This gin file trains for one goal a robot, but an input has a stream of goals. For "
            "that, use --gin_file=pathfinding/adapt --init=pathfinding.",
        )
        self.levels = [level or Level()]
        if setup.instances:
            self.test, self.test_description = setup.instances, "the input"
        self._validation_steps, rng = validation_steps, generator.STREAMS.validation_rng()
        self._held_out = [self._scenario(self.levels[0], rng) for _ in range(validation_scenarios)]

    def simulator(self) -> GridSimulator:
        return GridSimulator()

    def sample(self, draw: Draw) -> Scenes:
        level = self.levels[int(draw.progress * len(self.levels))]
        return stack([self._scenario(level, rng) for rng in draw.row_rngs()])

    def demonstrate(self, draw: Draw) -> tuple[Scenes, np.ndarray]:
        scenes = self.sample(draw)
        return self.correct(draw, scenes, scenes.robots)

    def correct(self, draw: Draw, instance: Scenes, state: RobotState) -> tuple[Scenes, np.ndarray]:
        scenes = instance._replace(robots=RobotState(*map(np.asarray, state)))
        actions = []
        for row, key in enumerate(draw.row_keys()):
            scenario = Scenario(scenes.free[row], scenes.robots.cell[row], scenes.goals[row])
            # Reuse the scene's move and distance tables, since only the starts have changed.
            vars(scenario).update(moves=scenes.moves[row], distances=scenes.distances[row])
            paths = search.expert_paths(scenario, scenes.robots.rested[row], int(key) >> 33).T
            cells = paths[np.arange(MOST_STEPS + 1).clip(max=len(paths) - 1)]
            actions.append((scenario.moves[cells[:-1]] == cells[1:, :, None]).argmax(axis=-1))
        return scenes, np.eye(5, dtype=np.float32)[np.stack(actions)]

    def validation(self, model: Policy) -> Validation:
        scenes = stack(self._held_out)
        bounds = np.array([max(scenario.shortest.sum(), 1) for scenario in self._held_out])

        # XLA compilation takes seconds, which pays off only for a large validation set.
        @tf.function(autograph=False, jit_compile=scenes.goals.size > _ROBOTS_WORTH_XLA)
        def costs(scenes: Scenes) -> Tensor:
            (episode,) = tf.while_loop(
                lambda episode: episode.time < self._validation_steps,
                lambda episode: [decoding.take_step(model, scenes, episode, 0)],
                [decoding.at_start(model, scenes)],
            )
            return decoding.least_costs(scenes, episode)

        return Validation("sum of costs over its bound", lambda: costs(scenes).numpy() / bounds)

    def _scenario(self, level: Level, rng: np.random.Generator) -> Scenario:
        """Draws a scenario, and pads its map with walls to a square of the level's side."""
        if self.test:
            scenario = self._on_own_map(level, rng)
        else:
            density = np.exp(rng.uniform(*np.log(level.density)))
            density = max(density, rng.uniform(*level.density)) if rng.random() < 0.5 else density
            scenario = generator.generate_scenario(level.robots, level.side, density, rng)
        height, width = scenario.free.shape
        free = np.pad(scenario.free, [(0, level.side - height), (0, level.side - width)])
        ends = (
            scenario.points(cells) @ [1, level.side] for cells in (scenario.starts, scenario.goals)
        )
        return Scenario(free, *ends)

    def _on_own_map(self, level: Level, rng: np.random.Generator) -> Scenario:
        # Use as many robots as the sparsest input scenario has on a crop of this size.
        counts = [
            len(s.starts) * np.prod(np.minimum(level.side / np.array(s.free.shape), 1))
            for s in self.test
        ]
        robots = int(np.clip(np.ceil(min(counts)), 1, level.robots))
        for _ in range(1_000):
            free = self.test[int(rng.integers(len(self.test)))].free
            top, left = (rng.integers(max(size - level.side, 0) + 1) for size in free.shape)
            piece = generator.largest_area(free[top:, left:][: level.side, : level.side])
            if piece.sum() >= robots:
                return generator.place_robots(piece, robots, rng)
        raise UserError(f"No piece of the maps has room for {robots} robots. Raise Level.side.")


@gin.register(module="zoo.pathfinding")
def curriculum(model: Policy, data: PathfindingData, levels: Sequence[Level]) -> PathfindingData:
    """Returns a copy of `data` that goes through `levels` in order, for use as `Stage.data`.

    Args:
        model: Unused. Every `Stage.data` function receives it.
        data: The run's training data.
        levels: The levels, each of which gets an equal share of the stage's steps.
    """
    require(
        len(levels) > 0 and all(isinstance(level, Level) for level in levels),
        "curriculum.levels must list levels, as in [@easy/Level(), @hard/Level()].",
    )
    staged = copy.copy(data)
    staged.levels = list(levels)
    return staged
