"""The work between two looks at the clock is bounded."""

import numpy as np

from zoo.core import interruptible
from zoo.problems.offloading import generate_graph
from zoo.problems.offloading.instances import Instance, Platform, TaskGraph
from zoo.problems.offloading.solvers import kernels, rules, search


def test_a_round_on_a_dense_graph_looks_at_a_bounded_number_of_parents(monkeypatch):
    sizes = np.random.default_rng(0).uniform(1e4, 1e6, (2, 600))
    graph = TaskGraph(tuple(range(600)), *sizes, np.transpose(np.triu_indices(600, 1)))
    instance, looks = Instance(graph, Platform()), []

    def anneal(tables, rows, plan, best, horizon, moves, allowances):
        first = moves[moves >= 0].min()
        looks.append(len(moves) * (tables.parent_starts[horizon] - tables.parent_starts[first]))

    monkeypatch.setattr(kernels, "anneal", anneal)
    searching = search.Search(instance, [rules.all_local(instance)], seed=0)
    for _ in range(20):
        searching.anneal()
    assert 0 < max(looks) <= 15_000_000


def test_best_skips_a_pass_that_the_limit_has_no_room_for(shipped, monkeypatch):
    shipped.method("best")
    monkeypatch.setattr(interruptible, "call", None)
    assert shipped.solve(generate_graph(300), time_limit=0.05)["latency"] > 0
