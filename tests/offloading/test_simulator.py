"""The three implementations of the rules agree: plain Python, TensorFlow and the search."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.offloading.reference import read_reference, simulate, worst_errors
from zoo.problems.offloading import generate_graph
from zoo.problems.offloading.instances import MIB, Instance, Platform, TaskGraph
from zoo.problems.offloading.learning.tensors import arrange
from zoo.problems.offloading.signature import make_request
from zoo.problems.offloading.solution import Plan, describe
from zoo.problems.offloading.solvers import kernels, rules, search


@st.composite
def instances(draw, most=12):
    """Any DAG, numbered in any order, with empty tasks and equal sizes among the rest."""
    tasks = draw(st.integers(1, most))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    edges = rng.permutation(tasks)[
        np.argwhere(np.triu(rng.random((tasks, tasks)) < rng.random(), 1))
    ]
    sizes = np.where(
        rng.random((2, tasks)) < 0.3, rng.integers(0, 2, (2, tasks)), rng.lognormal(size=(2, tasks))
    )
    platform = Platform(
        *(np.array([7, 7, 1, 10]) * rng.lognormal(size=4)),
        rules=draw(st.sampled_from(["strict", "published"])),
        energy_weight=draw(st.sampled_from([0, 0, 0.4, 1])),
    )
    return Instance(TaskGraph(tuple(range(tasks)), *(MIB * sizes), edges), platform)


def cost(instance, bits):
    return describe(instance, Plan(instance.rank_order, bits))["cost"]


@pytest.mark.parametrize(
    ("rules", "latency"),
    [
        # a: up 0-4, run 4-6, down 6-12. b: up 4-6, run 6-7, down 12-14. c: device 14-15.
        ("strict", 15),
        # b uploads at once (0-2), runs 6-7 and comes down 7-9 beside a. c: device 12-13.
        ("published", 13),
    ],
)
def test_a_schedule_worked_by_hand(rules, latency):
    sizes = MIB * np.array([[4.0, 2, 1], [6, 2, 1]])
    graph = TaskGraph(("a", "b", "c"), *sizes, np.array([[0, 2], [1, 2]]))
    instance = Instance(graph, Platform(8, 8, 1, 2, rules, energy_weight=0.5))
    answer = describe(instance, Plan(instance.rank_order, [True, True, False]))
    energy = 1.258 * 6 + 1.181 * 8 + 6.4
    assert (answer["order"], answer["offloaded"]) == (["a", "b", "c"], ["a", "b"])
    assert answer["schedule"][1]["server"] == [6, 7]
    assert (answer["latency"], answer["energy"]) == pytest.approx((latency, energy))
    assert answer["cost"] == pytest.approx(latency / 2 + energy / 6.4 / 2)


@given(st.lists(instances(), min_size=1, max_size=4), st.integers(0, 2**32))
@settings(max_examples=150)
def test_a_padded_batch_simulates_as_each_graph_alone(batch, seed):
    graphs = arrange(make_request(batch, tasks=13))
    plans = np.random.default_rng(seed).integers(0, 2, (len(batch), 2, 13), np.int32)
    clocks, steps = tf.nest.map_structure(np.array, simulate(graphs, plans))
    for row, instance in enumerate(batch):
        tasks, order = len(instance.graph), instance.rank_order
        assert graphs.order[row, :tasks].numpy().tolist() == order
        assert all(
            order.index(parent) < order.index(child) for parent, child in instance.graph.edges
        )
        assert steps.valid[row, 0].tolist() == [step < tasks for step in range(13)]
        assert np.flatnonzero(steps.terminated[row, 0]).tolist() == [tasks - 1]

        answers = [describe(instance, Plan(order, plan[:tasks])) for plan in plans[row]]
        assert clocks.bound[row] == pytest.approx([answer["latency"] for answer in answers])
        assert clocks.energy[row] == pytest.approx([answer["energy"] for answer in answers])
        # The dense rewards rank plans exactly as their costs do.
        earned = steps.reward[row].sum(axis=1) * float(graphs.unit[row])
        costs = np.array([answer["cost"] for answer in answers])
        assert np.ptp(earned + costs) <= 1e-5 * costs.max() + 1e-9

        rows = np.zeros((tasks + 1, kernels.COLUMNS))
        compiled = kernels.score(
            search.make_tables(instance), rows, np.int64(plans[row, 0, :tasks])
        )
        assert compiled == pytest.approx(costs[0])
        assert rows[:, kernels.BOUND].max() <= compiled * (1 + 1e-12)


@given(instances(most=8))
@settings(max_examples=150)
def test_the_exact_solver_agrees_with_enumeration(instance):
    plan = search.improve(instance, [rules.all_local(instance)], range(1))
    everything = itertools.product([False, True], repeat=len(instance.graph))
    assert plan.optimal
    assert cost(instance, plan.offload) == pytest.approx(min(cost(instance, p) for p in everything))


@pytest.mark.parametrize("tasks", [45, 300])
def test_search_improves_large_graphs_repeatably_and_claims_no_proof(tasks):
    instance = Instance(generate_graph(tasks, fat=0.7), Platform())
    start = rules.eft(instance)
    first, again, other = (search.improve(instance, [start], range(10), seed) for seed in (1, 1, 2))
    assert cost(instance, first.offload) < cost(instance, start.offload)
    assert first == again != other
    assert not first.optimal


def test_annealing_alone_finds_the_optimum_of_a_small_graph():
    instance = Instance(generate_graph(20, seed=3), Platform(rules="published"))
    annealer = search.Search(instance, [rules.all_local(instance)], seed=0)
    for _ in range(20):
        annealer.anneal()
    exact = search.improve(instance, [rules.eft(instance)], range(100))
    assert exact.optimal
    assert annealer.cost == pytest.approx(cost(instance, exact.offload))


@pytest.mark.slow
def test_every_row_of_the_public_reference_is_matched(public_data):
    cases = read_reference(public_data)
    assert len(cases) == 3200
    errors = worst_errors(cases)
    assert max(errors.values()) < 1e-6, errors
