"""The rounds of search under the dataflow rules, which change the order as well as the sides."""

import itertools
from collections.abc import Sequence

import numpy as np

from zoo.problems.offloading.instances import SHARED, DataflowInstance
from zoo.problems.offloading.solution import Plan
from zoo.problems.offloading.solvers import dataflow_kernels as kernels

# A round visits about this many tasks and edges, which takes a few milliseconds.
_VISITS_PER_ROUND = 600_000
_MOST_MOVES = 6_000
_NODES_PER_ROUND = 400_000
# A proof is rarely in reach for larger graphs, so they get a twentieth of the nodes.
_PROVABLE_TASKS = 20
# The first cooling takes one round, and each later one twice as many, up to this.
_LONGEST_COOLING = 32
# The weights of the device's, the server's and the uplink's load in the bounds. The rest of each
# row's weight goes to the longest path.
_SHARES = np.array(
    [
        [0, 0, 0],
        [1, 0, 0],
        [0, 1, 0],
        [0.1, 0.9, 0],
        [0.3, 0.7, 0],
        [0.1, 0.45, 0.45],
        [0.2, 0, 0.8],
        [0.5, 0, 0.5],
        [0.8, 0, 0.2],
    ]
)


class DataflowSearch:
    """An anytime search that improves the best of some plans round by round.

    Args:
        instance: The graph and its platform.
        starts: Plans to start from.
        seed: Decides the moves.
        reorders: If False, only the sides change, and nothing is proved.
    """

    def __init__(
        self, instance: DataflowInstance, starts: Sequence[Plan], seed: int, reorders: bool = True
    ):
        self._tables, self._rng = _make_tables(instance), np.random.default_rng(seed)
        self._reorders, tasks = reorders, len(instance.graph)
        self._work, self._stack = _make_work(instance), _make_work(instance)
        self._load_left = np.tile(self._tables.least_load.sum(axis=0), (tasks + 1, 1))
        self._tried, self._depth = np.zeros(tasks, np.int64), 0
        size = tasks + len(instance.graph.edges) // 2
        self._moves = int(np.clip(_VISITS_PER_ROUND // size, 4, min(_MOST_MOVES, 50 * tasks)))
        self._starts = sorted(map(_as_array, starts), key=self._score)
        self._best, self._current = self._starts[0].copy(), self._starts[0].copy()
        self._cost = self._score(self._best)
        self._heats = itertools.chain.from_iterable(map(self._cool, itertools.count()))

    @property
    def optimal(self) -> bool:
        return self._depth < 0

    def result(self) -> Plan:
        order, sides = self._best
        return Plan(order.tolist(), sides[order].astype(bool).tolist(), self.optimal)

    def anneal(self) -> None:
        allowances = self._rng.exponential(next(self._heats))
        dice = self._rng.random((self._moves, kernels.DICE))
        plans = self._current, self._best
        kernels.anneal(self._tables, self._work, *plans, dice, allowances, self._reorders)
        self._cost = self._score(self._best)

    def run_round(self) -> None:
        """Anneals, and then continues the branch and bound."""
        self.anneal()
        if self._reorders:
            nodes = _NODES_PER_ROUND // (1 if len(self._tried) <= _PROVABLE_TASKS else 20)
            stack = self._stack, self._load_left, self._tried, self._depth
            found = kernels.branch(self._tables, *stack, self._best, self._cost, nodes)
            self._depth, self._cost = found

    def _cool(self, count: int) -> np.ndarray:
        """Starts the next cooling, and returns the heat of each move in each of its rounds."""
        # Every other cooling starts afresh, since a cheaper cut may lie beyond a high ridge.
        start = self._starts[(count + 1) // 2 % len(self._starts)] if count % 2 else self._best
        self._current[:] = start
        rounds = min(2 ** (count // 2), _LONGEST_COOLING) if self._reorders else 1
        unit = self._cost / len(self._tried)
        hottest = 0.1 * 10 ** self._rng.random()
        return unit * np.geomspace(hottest, 0.005, rounds * self._moves).reshape(rounds, -1)

    def _score(self, plan: np.ndarray) -> float:
        self._work.order[:], self._work.sides[:] = plan
        return kernels.score(self._tables, self._work, np.inf)


def _as_array(plan: Plan) -> np.ndarray:
    return np.array([plan.order, np.array(plan.offload)[np.argsort(plan.order)]], np.int64)


def _make_tables(instance: DataflowInstance) -> kernels.Tables:
    graph, latency_weight = instance.graph, 1.0 - instance.platform.energy_weight
    by_parent = np.argsort(graph.edges[:, 0], kind="stable")
    edges = graph.edges[by_parent].astype(np.int64)
    child_starts, parent_starts = (
        np.concatenate([[0], np.bincount(ends, minlength=len(graph)).cumsum()]) for ends in edges.T
    )
    local, upload, server, _ = instance.seconds.T[..., None]
    loads = [_SHARES[:, 0] * local, _SHARES[:, 1] * server + _SHARES[:, 2] * upload]
    loads = latency_weight * np.stack(loads, axis=1) + instance.tolls[..., None]
    tables = kernels.Tables(
        seconds=instance.seconds,
        tolls=instance.tolls,
        allowed=instance.allowed,
        parent_starts=parent_starts,
        parents=edges[np.argsort(edges[:, 1], kind="stable"), 0],
        child_starts=child_starts,
        edges=edges,
        edge_seconds=instance.edge_seconds[by_parent],
        is_shared=graph.edge_bytes[by_parent] == SHARED,
        link_tolls=instance.link_tolls,
        delay=float(instance.delay),
        latency_weight=latency_weight,
        tail=np.zeros((len(graph), 2)),
        shares=_SHARES,
        least_load=np.where(instance.allowed[..., None], loads, np.inf).min(axis=1),
    )
    kernels.fill_tails(tables, np.array(graph.index_order))
    return tables


def _make_work(instance: DataflowInstance) -> kernels.Work:
    tasks = len(instance.graph)
    order, sides, crossed_at, received, marks, queue = np.zeros((6, tasks), np.int64)
    return kernels.Work(
        rows=np.zeros((tasks + 1, kernels.COLUMNS)),
        order=order,
        sides=sides,
        finish=np.zeros(tasks),
        crossed_at=crossed_at,
        inbox=np.zeros(len(instance.graph.edges), np.int64),
        received=received,
        marks=marks,
        queue=queue,
    )
