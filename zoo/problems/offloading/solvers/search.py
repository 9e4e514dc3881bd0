"""CPU search that alternates annealing with branch and bound, which can prove optimality."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from zoo.problems.offloading.graphs import MIB
from zoo.problems.offloading.instances import Instance
from zoo.problems.offloading.solution import Plan
from zoo.problems.offloading.solvers import annealing, branching, kernels, rules, tables

# A round of either search takes a few milliseconds, so that time limits can be met.
_VISITS_PER_ROUND = 600_000
_MOST_MOVES = 6_000
_EFFORT_PER_ROUND = 400_000
# A proof is rarely in reach for larger graphs, so they get a twentieth of the effort.
_PROVABLE_TASKS, _PROVABLE_IN_RANK_ORDER = 20, 100
# The first cooling takes one round, and each later one twice as many, up to this.
_LONGEST_COOLING = 32
# With round trips a change has little effect far off, so a large graph is annealed in windows of up
# to _WINDOW tasks. Moves are scored _LOOK_PAST tasks beyond the window's end.
_WINDOW, _LOOK_PAST = 50, 20
_BUSY_WEIGHT = 0.05
_MOST_EDGES_FOR_EFT = 20_000


class Search:
    """An anytime search that improves the best of some plans round by round.

    Args:
        instance: The graph and its platform.
        starts: Plans to start from.
        seed: Decides the moves.
        reorders: If False, or if the rules fix the order, only the sides change.
    """

    def __init__(
        self, instance: Instance, starts: Sequence[Plan], seed: int = 0, reorders: bool = True
    ):
        self._instance, self._rng = instance, np.random.default_rng(seed)
        self._tables = made = tables.make_tables(instance, reorders and not instance.round_trips)
        self._work, self._stack = tables.make_work(made), tables.make_work(made)
        self._tried, self._depth = np.zeros(len(instance.graph), np.int64), 0
        # Loads bound the cost tightly with round trips. Otherwise they help only the proof.
        shares = tables.PATH + tables.DEVICE_AND_UPLINK + tables.even_share(instance)
        quick, thorough = tables.PATH, shares + tables.WITH_SERVER
        self._quick_bounds, self._bounds = (
            tables.make_bounds(instance, made, shares if instance.round_trips else rows)
            for rows in (quick, thorough)
        )
        self._starts = sorted((tables.as_array(instance, plan) for plan in starts), key=self._score)
        self._best, self._current = self._starts[0].copy(), self._starts[0].copy()
        self.cost = self._score(self._best)
        self._heats = itertools.chain.from_iterable(map(self._cool, itertools.count()))

    @property
    def optimal(self) -> bool:
        return self._depth < 0

    def result(self) -> Plan:
        return tables.as_plan(self._instance, self._best, self.optimal)

    def anneal(self) -> None:
        tasks, round_trips = len(self._tried), self._instance.round_trips
        first, stop, horizon = self._window()
        edges = np.diff(self._tables.parent_starts[[first, horizon]]).item()
        count = _VISITS_PER_ROUND // (horizon - first + edges // 2)
        count = int(np.clip(count, 4, min(_MOST_MOVES, 50 * tasks)))
        moves = annealing.Moves(
            first=first,
            stop=stop,
            horizon=horizon,
            dice=self._rng.random((count, annealing.DICE)),
            allowances=self._rng.exponential(np.geomspace(*next(self._heats), count)),
            largest_region=2 if round_trips else tasks,
            busy_weight=0.0 if round_trips else _BUSY_WEIGHT,
            marks=np.zeros(tasks, np.int64),
            queue=np.zeros(tasks, np.int64),
        )
        found = self._best.copy()
        annealing.anneal(self._tables, self._quick_bounds, self._work, moves, self._current, found)
        if (cost := self._score(found)) <= self.cost:
            self._best, self.cost = found, cost

    def branch(self) -> None:
        provable = _PROVABLE_TASKS if self._tables.reorders else _PROVABLE_IN_RANK_ORDER
        effort = _EFFORT_PER_ROUND // (1 if len(self._tried) <= provable else 20)
        stack = self._tables, self._bounds, self._stack, self._tried, self._depth
        self._depth, self.cost = branching.branch(*stack, self._best, self.cost, effort)

    def tidy(self) -> None:
        """Brings the best plan as near to rank order as it can be at no cost."""
        annealing.tidy(self._tables, self._quick_bounds, self._work, self._best)

    def _window(self) -> tuple[int, int, int]:
        tasks = len(self._tried)
        if tasks <= _WINDOW or not self._instance.round_trips or self._instance.platform.frame_rate:
            return 0, tasks, tasks
        length = int(self._rng.integers(8, _WINDOW))
        first = int(np.clip(self._rng.integers(tasks) - length // 2, 0, tasks - length))
        return first, first + length, min(tasks, first + length + _LOOK_PAST)

    def _cool(self, count: int) -> Iterable[tuple[float, float]]:
        """Starts the next cooling, and returns the first and last heat of each of its rounds."""
        self._current[:], rounds = self._best, 1
        if not self._instance.round_trips:
            rounds = min(2 ** (count // 2), _LONGEST_COOLING)
            # Every other cooling starts afresh, since a cheaper cut may lie beyond a high ridge.
            if count % 2:
                self._current[:] = self._starts[(count + 1) // 2 % len(self._starts)]
        unit = self.cost / len(self._tried) or 1.0
        hottest = 0.1 * 10 ** self._rng.random()
        return itertools.pairwise(unit * np.geomspace(hottest, 0.005, rounds + 1))

    def _score(self, plan: np.ndarray) -> float:
        annealing.load(self._work, plan, 0, len(self._tried))
        return kernels.score(self._tables, self._quick_bounds, self._work, 0, len(self._tried))


def rule_plans(instance: Instance) -> list[Plan]:
    """Returns the plans of the rules that a search starts from."""
    plans = [rule(instance) for rule in (rules.min_cut, rules.all_local, rules.all_remote)]
    # Earliest finish sends each edge's data in Python, which is too slow for a dense graph.
    if instance.round_trips or len(instance.graph.edges) <= _MOST_EDGES_FOR_EFT:
        plans.append(rules.eft(instance))
    return plans


def improve(
    instance: Instance, starts: Sequence[Plan], rounds: Iterable[object], seed: int = 0
) -> Plan:
    """Improves the best of `starts` until it is optimal or `rounds` ends."""
    search = Search(instance, starts, seed)
    for _ in rounds:
        search.anneal()
        search.branch()
        if search.optimal:
            break
    return search.result()


def demonstrate(instance: Instance, rounds: int, reorders: bool) -> Plan:
    """Returns a good plan to imitate. Of its many equal orders, it has one near to rank order."""
    starts = [rules.all_local(instance), rules.all_remote(instance)]
    search = Search(instance, starts, reorders=reorders)
    for _ in range(2 * rounds):
        search.anneal()
    search.tidy()
    return search.result()


def costs_on_links(
    instance: Instance,
    plans: Sequence[Plan],
    uplink_mbps: ArrayLike,
    downlink_mbps: ArrayLike,
    rtt_ms: ArrayLike,
) -> np.ndarray:
    """Returns each plan's cost on each link, `[plans, links]`, with any penalty."""
    up, down, rtt = np.broadcast_arrays(uplink_mbps, downlink_mbps, rtt_ms)
    links = np.stack([8 / MIB / down, 8 / MIB / up, rtt / 2000], axis=1)
    made = tables.make_tables(instance)
    work, bounds = tables.make_work(made), tables.no_bounds(made)
    costs = np.zeros((len(plans), len(links)))
    for plan, row in zip(plans, costs, strict=True):
        annealing.load(work, tables.as_array(instance, plan), 0, len(instance.graph))
        kernels.score_on_links(made, bounds, work, links, row)
    return costs


def compile_kernels(tiny: Instance) -> None:
    """Compiles the kernels or loads them from the cache, so that no time limit includes this."""
    improve(tiny, rule_plans(tiny), range(1))
