"""Decides a fleet's next step. `learning/fleet/planner.py` does the same in a TensorFlow graph."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from zoo.problems.pathfinding.fleet import chains, priorities, scoring
from zoo.problems.pathfinding.fleet.guidance import GoalTables
from zoo.problems.pathfinding.fleet.priorities import Network, State
from zoo.problems.pathfinding.fleet.sequences import STAY, sequences

_STEPS_WITH_TURNS, _STEPS_WITHOUT = 4, 3
"""The length of a sequence."""
_ASKS_PER_ROUND = 2_000


class Robots(NamedTuple):
    cells: np.ndarray
    headings: np.ndarray
    state: np.ndarray
    """Each robot's row has the fields of `State`."""

    @classmethod
    def new(cls, cells: np.ndarray, headings: np.ndarray) -> "Robots":
        return cls(cells, headings, np.zeros((len(cells), len(State._fields)), np.int64))


Steers: TypeAlias = Callable[[Robots, np.ndarray, np.ndarray], Robots]
"""Maps the robots, their goals and whether each cell is open to the robots after a step.

No robot enters or leaves a cell that is not open.
"""


@dataclasses.dataclass
class Planner:
    """Scores each robot's sequences, searches for a cheap set of them, and makes the first step.

    Attributes:
        tables: The guidance, which also says whether robots turn.
        rng: Breaks ties, and orders the search.
        network: Without one, the rule scores the sequences.
        keep_gap: Whether no robot may enter a cell in the step in which another leaves it.
        effort: How often the search may ask each robot to choose, on average.
        rounds: Returns what counts further rounds of search, for one step.
    """

    tables: GoalTables
    rng: np.random.Generator
    network: Network | None = None
    keep_gap: bool = False
    effort: int = 40
    rounds: Callable[[], Iterable[object]] = tuple

    def __call__(self, robots: Robots, goals: np.ndarray, is_open: np.ndarray) -> Robots:
        guidance, (cells, headings, _) = self.tables.guidance, robots
        steps = _STEPS_WITH_TURNS if guidance.turning else _STEPS_WITHOUT
        state = State(*robots.state.T)
        catalogue, is_fleeing = sequences(guidance.turning, steps), state.flight > 0
        fled_goals = np.where(is_fleeing, state.fled_goal - 1, goals)
        rows, fled_rows = np.split(self.tables.rows(np.r_[goals, fled_goals]), 2)
        site = guidance.grid.moves, guidance.costs, guidance.depths, is_open, self.tables.values
        world = scoring.World(*site, rows, cells, headings, goals, guidance.grid.free.shape[1])

        traffic, ahead, seen = scoring.survey(world)
        to_go = world.tables[rows, cells, headings]
        state = priorities.with_progress(np, state, goals, to_go)
        fleet = np.array([len(cells) / guidance.free_cells, guidance.turning], np.float32)
        prices, weights = priorities.prices_and_weights(
            np, state, to_go, ahead, fleet, seen, self.network
        )
        is_late = (state.expected > 0) & ~traffic.is_taken[(state.expected - 1) // 4]
        wishes = scoring.Wishes(
            prices=prices,
            weights=weights,
            fled_rows=np.where(is_fleeing, fled_rows, -1),
            gap_steps=priorities.gap_steps(np, state, is_late, self.keep_gap, steps),
            noise=priorities.NOISE * self.rng.random(catalogue.rests[headings].shape, np.float32),
        )
        options, first_headings = scoring.score(world, traffic, catalogue, wishes)

        chosen = np.where(state.expected == 4 * cells + headings + 1, state.sequence, STAY)
        owner = chains.reserve(options, chosen, len(is_open) * steps * scoring.SLOTS_PER_STEP)
        chains.improve(options, chosen, owner, self.effort * len(cells), self._seed())
        for _ in self.rounds():
            chains.improve(options, chosen, owner, _ASKS_PER_ROUND, self._seed())

        moved = world.moves[cells, catalogue.moves[headings, chosen, 0]].astype(np.int64)
        turned = first_headings[np.arange(len(cells)), chosen].astype(np.int64)
        if self.keep_gap:
            follows = (moved != cells) & traffic.is_taken[moved]
            chosen[follows], moved[follows] = STAY, cells[follows]
        state = self._with_flights(state, ahead, seen)._replace(
            expected=4 * moved + turned + 1, sequence=catalogue.rests[headings, chosen]
        )
        return Robots(moved, turned, np.column_stack(state))

    def _with_flights(self, state: State, ahead: np.ndarray, seen: np.ndarray) -> State:
        luck = self.rng.random(len(ahead), np.float32)
        steps = priorities.sends_off(np, state, ahead, seen, luck)
        flight, fled_goal, knocks = (
            np.maximum(state.flight - 1, 0),
            state.fled_goal.copy(),
            steps > 0,
        )
        flight[ahead[knocks]], fled_goal[ahead[knocks]] = steps[knocks], state.goal[knocks]
        return state._replace(fled_goal=fled_goal, flight=flight)

    def _seed(self) -> int:
        return int(self.rng.integers(2**31))


def held_back(now: Robots, sent: Robots, is_late: np.ndarray) -> Robots:
    """Undoes the step of the late robots, and of all that would drive into one of them."""
    waits, followers = is_late.copy(), is_late
    while followers.any():
        followers = np.isin(sent.cells, now.cells[followers]) & ~waits
        waits |= followers
    return sent._replace(
        cells=np.where(waits, now.cells, sent.cells),
        headings=np.where(waits, now.headings, sent.headings),
    )
