"""CPU search that alternates branch and bound, which can prove optimality, with annealing."""

from collections.abc import Iterable, Sequence

import numpy as np

from zoo.problems.offloading.instances import LOCAL, REMOTE, UPLOAD, DataflowInstance, Instance
from zoo.problems.offloading.solution import Plan
from zoo.problems.offloading.solvers import kernels, rules
from zoo.problems.offloading.solvers.dataflow_search import DataflowSearch

# A round of either search takes a few milliseconds, so that time limits can be met.
_NODES_PER_ROUND = 150_000
_MOVES_PER_ROUND = 12_000
# Placing a task visits each of its parents, so a round on a dense graph gets fewer nodes and moves.
_PARENTS_PER_ROUND = 15_000_000
# A large graph is annealed in windows of up to _STRETCH tasks. Moves are scored _LOOK_PAST tasks
# beyond the window's end.
_STRETCH, _LOOK_PAST = 50, 20
_MOST_EDGES_FOR_EFT = 20_000


class Search:
    """An anytime search over sides in rank order, for the papers' rules."""

    def __init__(self, instance: Instance, starts: Sequence[Plan], seed: int):
        tables, tasks = make_tables(instance), len(instance.graph)
        self._tables, self._order = tables, instance.rank_order
        self._rng = np.random.default_rng(seed)
        self._rows, self._stack_rows = np.zeros((2, tasks + 1, kernels.COLUMNS))
        self._stack_plan, self._tried = np.zeros((2, tasks), np.int64)
        self._depth = 0
        self._most_parents = int(np.diff(tables.parent_starts).max(initial=1))
        self._unit = float(
            np.minimum(tables.seconds[:, LOCAL], tables.seconds[:, UPLOAD:].sum(1)).mean()
        )
        self.plan = min((np.array(start.offload, np.int64) for start in starts), key=self._score)
        self.cost = self._score(self.plan)

    @property
    def optimal(self) -> bool:
        return self._depth < 0

    def result(self) -> Plan:
        return Plan(self._order, self.plan.astype(bool).tolist(), self.optimal)

    def run_round(self) -> None:
        """Runs a round of branch and bound, then anneals unless the plan was proved optimal."""
        # A proof is out of reach for large graphs, so they get a tenth of the nodes.
        nodes = _NODES_PER_ROUND // (1 if len(self.plan) <= 2 * _STRETCH else 10)
        nodes = min(nodes, _PARENTS_PER_ROUND // self._most_parents)
        stack = self._stack_rows, self._stack_plan, self._tried, self._depth
        self._depth, self.cost = kernels.branch(self._tables, *stack, self.plan, self.cost, nodes)
        if not self.optimal:
            self.anneal()

    def anneal(self) -> None:
        rng, tasks = self._rng, len(self.plan)
        length = tasks if tasks <= _STRETCH else int(rng.integers(8, _STRETCH))
        first = int(np.clip(rng.integers(-length // 2, tasks - length // 2), 0, tasks - length))
        count = _MOVES_PER_ROUND * length // _STRETCH + 1
        horizon, starts = min(tasks, first + length + _LOOK_PAST), self._tables.parent_starts
        count = min(count, _PARENTS_PER_ROUND // int(starts[horizon] - starts[first] + 1))

        # A single flip unbalances the device and the uplink, so most moves also flip a neighbour.
        moves = rng.integers(length, size=(count, 1)) + rng.geometric(0.3, (count, 3)).cumsum(1)
        moves = first + moves % length
        moves[np.arange(3) >= rng.choice([1, 2, 2, 2, 3], (count, 1))] = -1
        heat = self._unit * np.geomspace(rng.uniform(0.03, 0.3), 0.01, count)

        found = self.plan.copy()
        allowances = rng.exponential(heat)
        kernels.anneal(self._tables, self._rows, found.copy(), found, horizon, moves, allowances)
        if (cost := self._score(found)) <= self.cost:
            self.plan, self.cost = found, cost

    def _score(self, plan: np.ndarray) -> float:
        return kernels.score(self._tables, self._rows, plan)


def rule_plans(instance: Instance) -> list[Plan]:
    """Returns the plans of the rules that a search starts from."""
    if isinstance(instance, DataflowInstance):
        plans = [rule(instance) for rule in (rules.min_cut, rules.all_local, rules.all_remote)]
        # Earliest finish visits every edge in Python, which is too slow for a dense graph.
        if len(instance.graph.edges) <= _MOST_EDGES_FOR_EFT:
            plans.append(rules.eft(instance))
        return plans
    return [rules.eft(instance)]


def improve(
    instance: Instance, starts: Sequence[Plan], rounds: Iterable[object], seed: int = 0
) -> Plan:
    """Improves the best of `starts` (plans in rank order) until it is optimal or `rounds` ends."""
    return _run(_search_for(instance, starts, seed), rounds)


def best_sides(instance: Instance, rounds: int) -> Plan:
    """Searches among the plans that the network can make, which are those in rank order."""
    if isinstance(instance, DataflowInstance):
        starts = rules.all_local(instance), rules.all_remote(instance)
        search = DataflowSearch(instance, starts, seed=0, reorders=False)
        return _run(search, range(2 * rounds))
    return improve(instance, rule_plans(instance), range(rounds))


def _search_for(instance: Instance, starts: Sequence[Plan], seed: int) -> Search | DataflowSearch:
    if isinstance(instance, DataflowInstance):
        return DataflowSearch(instance, starts, seed)
    return Search(instance, starts, seed)


def _run(search: Search | DataflowSearch, rounds: Iterable[object]) -> Plan:
    for _ in rounds:
        search.run_round()
        if search.optimal:
            break
    return search.result()


def make_tables(instance: Instance) -> kernels.Tables:
    """Builds the kernels' tables: the instance in rank order, and the terms of its lower bounds."""
    order = instance.rank_order
    position = np.argsort(order)
    seconds, tolls = instance.seconds[order], instance.tolls[order]
    parents, children = position[instance.graph.edges].T
    parents = parents[np.argsort(children, kind="stable")]
    parent_counts = np.bincount(children, minlength=len(order))
    parent_starts = np.concatenate([[0], parent_counts.cumsum()])
    path = np.zeros((len(order), 2))
    kernels.fill_paths(seconds, parent_starts, parents, path)
    strict = instance.rules == "strict"
    holds_uplink = strict | (parent_counts > 0)
    latency_weight = 1.0 - instance.platform.energy_weight
    shares, load_left = _load_bounds(seconds, tolls, holds_uplink, latency_weight)
    return kernels.Tables(
        seconds=seconds,
        tolls=tolls,
        parent_starts=parent_starts,
        parents=parents,
        holds_uplink=holds_uplink,
        strict=strict,
        latency_weight=latency_weight,
        path=path,
        least_toll_left=_from_each_position(tolls.min(axis=1)),
        device_shares=shares,
        load_left=load_left,
    )


def _load_bounds(
    seconds: np.ndarray, tolls: np.ndarray, holds_uplink: np.ndarray, latency_weight: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the multipliers s of the load bounds, and what the remaining tasks add to each.

    The bound, latency >= s * device + (1 - s) * uplink, holds for any s from 0 to 1, and each task
    adds at least the cheaper of its two terms. It is tightest at s = 0, at s = 1, or where a
    typical task costs the same kept and offloaded.
    """
    local = latency_weight * seconds[:, :1]
    upload = latency_weight * (seconds[:, UPLOAD] * holds_uplink)[:, None]
    queued = upload[:, 0] > 0
    even = (upload[:, 0] + tolls[:, 1] - tolls[:, 0])[queued].sum()
    total = (local + upload)[queued].sum()
    shares = np.unique([0.0, np.clip(even / total, 0, 1) if total else 1.0, 1.0])
    cheaper = np.minimum(shares * local + tolls[:, :1], (1 - shares) * upload + tolls[:, 1:])
    # The last uploaded task must still run and be downloaded, unless nothing is offloaded.
    tail = min(seconds[:, REMOTE:].sum(axis=1).min(), seconds[:, LOCAL].sum())
    return shares, _from_each_position(cheaper) + latency_weight * (1 - shares) * tail


def _from_each_position(values: np.ndarray) -> np.ndarray:
    sums = np.cumsum(values[::-1], axis=0)[::-1]
    return np.concatenate([sums, np.zeros_like(sums[:1])])


def compile_kernels(instance: Instance) -> None:
    """Compiles the kernels or loads them from the cache, so that no time limit includes this."""
    search = _search_for(instance, rule_plans(instance), 0)
    search.anneal()
    search.run_round()
