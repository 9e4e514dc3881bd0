"""Checks the simulator and the rules against every row of the public reference table.

python -m benchmarks.offloading.reference
"""

import csv
import functools
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from benchmarks.data import offer_help, public_data
from zoo.core import loops
from zoo.core.types import Nest
from zoo.problems.offloading import TaskGraph
from zoo.problems.offloading.instances import Instance
from zoo.problems.offloading.learning.simulator import OffloadingSimulator
from zoo.problems.offloading.learning.tensors import Graphs, to_graphs
from zoo.problems.offloading.options import RULE_SETS, Platform
from zoo.problems.offloading.readers.files import read_graph
from zoo.problems.offloading.solution import Plan, describe
from zoo.problems.offloading.solvers.rules import RULES


class Case(NamedTuple):
    graph: TaskGraph
    row: dict[str, str]

    def instance(self, rules: str) -> Instance:
        mbps = float(self.row["mbps"])
        return Instance(self.graph, Platform(mbps, mbps, rules=rules))

    def column(self, name: str, rules: str) -> str:
        return self.row[f"strict_{name}" if rules == "strict" else name]


def read_reference(data: Path | None = None) -> list[Case]:
    """The rows of reference.csv with their graphs, from `data` or else from ZOO_DATA."""
    folder = (data or public_data()) / "offloading"
    with (
        tempfile.TemporaryDirectory() as unpacked,
        tarfile.open(folder / "graphs.tar.gz") as archive,
        (folder / "reference.csv").open() as table,
    ):
        archive.extractall(unpacked, filter="data")
        read = functools.cache(lambda name: read_graph(Path(unpacked, name)))
        return [
            Case(read("{set}/random.{n}.{graph}.gv".format(**row)), row)
            for row in csv.DictReader(table)
        ]


@tf.function(reduce_retracing=True, autograph=False)
def simulate(graphs: Graphs, plans: np.ndarray) -> Nest:
    """The last state and the transitions of `plans[B, R, N]` in the TensorFlow simulator."""
    simulator = OffloadingSimulator()
    start = simulator.reset(graphs, tf.zeros_like(plans[..., 0], tf.uint64))
    state, steps = loops.scan(
        lambda state, time: simulator.step(graphs, state, loops.at_time(plans, time)),
        start,
        simulator.horizon(graphs),
    )
    return state, steps


def worst_errors(cases: Sequence[Case]) -> dict[str, float]:
    """The largest absolute difference from the table, per column."""
    errors: dict[str, float] = defaultdict(float)

    def note(name: str, got: float, expected: str | float) -> None:
        errors[name] = max(errors[name], abs(got - float(expected)))

    for rules in RULE_SETS:
        batch = [case.instance(rules) for case in cases]
        graphs = to_graphs(batch)
        plans = np.zeros((len(cases), 2, graphs.real.shape[1]), np.int32)
        for case, pair in zip(cases, plans, strict=True):
            bits = [
                list(map(int, text)) for text in (case.row["plan"], case.column("best_plan", rules))
            ]
            pair[:, : len(case.graph)] = bits
        state, _ = tf.nest.map_structure(np.array, simulate(graphs, plans))

        for n, (case, instance) in enumerate(zip(cases, batch, strict=True)):
            order = list(map(int, case.row["order"].split()))
            in_graph = graphs.order.numpy()[n, : len(order)].tolist()
            note("order", order != instance.rank_order or order != in_graph, 0)
            for index, column in enumerate(("plan_latency", "best")):
                answer = describe(instance, Plan(order, plans[n, index, : len(order)]))
                note(f"{rules} {column}", answer["latency"], case.column(column, rules))
                note(
                    f"{rules} {column} (TensorFlow)",
                    state.bound[n, index],
                    case.column(column, rules),
                )
            note("plan_energy (TensorFlow)", state.energy[n, 0], case.row["plan_energy"])
            for name in ("heft", "eft") if rules == "strict" else RULES.keys() - {"min_cut"}:
                expected = case.row["strict_heft" if rules == "strict" else name]
                note(
                    f"{rules} {name}",
                    describe(instance, RULES[name](instance))["latency"],
                    expected,
                )

    for case in cases:
        blended = Instance(
            case.graph,
            Platform(*[float(case.row["mbps"])] * 2, rules="published", energy_weight=0.5),
        )
        answer = describe(
            blended, Plan(blended.rank_order, [bit == "1" for bit in case.row["plan"]])
        )
        note("plan_energy", answer["energy"], case.row["plan_energy"])
        note("plan_qoe", 1 - answer["cost"] / float(case.row["all_local"]), case.row["plan_qoe"])
    return dict(errors)


if __name__ == "__main__":
    offer_help()
    for column, error in worst_errors(read_reference()).items():
        print(f"{column:36}{error:.1e}")
