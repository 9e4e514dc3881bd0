"""Figures that need training runs. Finished runs under --runs are reused.

python -m benchmarks.offloading.training quick      quick.gin's time and results
python -m benchmarks.offloading.training meta       meta-learning against plain fine-tuning
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import zoo
from benchmarks.data import chosen
from benchmarks.offloading.reference import Case, read_reference
from benchmarks.offloading.results import PAPER, gaps, in_set, interval, write_table
from zoo.problems.offloading.learning.one_pass import compile_one_pass
from zoo.problems.offloading.learning.tensors import to_graphs
from zoo.problems.offloading.options import RULE_SETS

RUNS = Path("runs", "benchmarks", "offloading")
SHORT_REPORT = ["Run.report_instances=2", "Run.report_iterations=1"]


def one_pass(model: zoo.Model, cases: Sequence[Case], rules: str) -> np.ndarray:
    plan = compile_one_pass(model.network)
    chunks = (cases[start : start + 200] for start in range(0, len(cases), 200))
    batches = (to_graphs([case.instance(rules) for case in chunk]) for chunk in chunks)
    return np.concatenate([plan(graphs).cost for graphs in batches])


def quick(runs: Path, cases: Sequence[Case]) -> None:
    run = runs / "quick"
    if not run.exists():
        started = time.perf_counter()
        command = ["train", "--gin_file=offloading/quick", f"--run_dir={run}"]
        subprocess.run([sys.executable, "-m", "zoo", *command], check=True)
        print(f"The whole command took {time.perf_counter() - started:.0f} s.")
    found = {rules: one_pass(zoo.load(run), cases, rules) for rules in RULE_SETS}
    for rules, latencies in found.items():
        print(f"{rules}: gap {interval(gaps(cases, latencies, rules))}%")
    latencies = found["published"]
    for name, paper in PAPER.items():
        print(f"{name}: {latencies[in_set(cases, name)].mean():.2f}; the paper's MRLCO {paper}")
    if runs == RUNS:
        write_table("quick", cases, found)


def meta(runs: Path, cases: Sequence[Case]) -> None:
    """Adapts on graphs 0-49 of each set that the paper holds out, and scores on graphs 50-99."""
    # The same graphs, plans and inner updates in all, with no outer loop: 300 steps x 5 tasks.
    plain = ["Stage.update=@MinibatchUpdate", "Stage.steps=1500", "Stage.validate_every=125"]
    starts = {
        name: zoo.train("offloading/mrlco", gin_param=params + SHORT_REPORT, run_dir=runs / name)
        for name, params in (("meta", []), ("plain", plain))
    }
    sets = {
        name: [case for case in cases if case.row["set"] == name]
        for name in ("topo08", "topo12", "topo16")
    }
    print(" | ".join(["start", "gap % before", "after", "paired change", *sets]))
    for name, start in (starts | {"shipped": zoo.load("offloading")}).items():
        before, after = [], []
        for set_name, members in sets.items():
            own, unseen = members[:50], members[50:]
            adapted = zoo.train(
                "offloading/adapt",
                gin_param=SHORT_REPORT,
                init=start,
                input=[case.graph for case in own],
                run_dir=runs / f"{name}-{set_name}",
                rules="published",
            )
            for found, model in ((before, start), (after, adapted)):
                found.append(gaps(unseen, one_pass(model, unseen, "published"), "published"))
        totals = map(
            interval, (np.ravel(before), np.ravel(after), np.subtract(after, before).ravel())
        )
        per_set = (f"{b.mean():.2f} to {a.mean():.2f}" for b, a in zip(before, after, strict=True))
        print(" | ".join([name, *totals, *per_set]), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="*")
    parser.add_argument("--runs", type=Path, default=RUNS)
    flags = parser.parse_args()
    figures, cases = {"quick": quick, "meta": meta}, read_reference()
    for name in chosen(figures, flags.figures):
        figures[name](flags.runs, cases)
