"""How fast each model's default.gin trains and solves, at its usual size and at ten times that.

python -m benchmarks.speed [PROBLEM ...] [--sizes=1,10] [--rates_only] [--gin_param=B]

Each case runs in a process of its own, on one thread. The limit of a stage is its rate if nothing
but the network's forward and backward passes took time, on the same batches.

A decision that `MinibatchUpdate.epochs` reuses counts once. The script also prints the time of one
run of each network, the peak memory, and the CPU seconds of training until the network alone beats
the best rule, with a paired interval that excludes zero. It checks that whenever the number of
steps has doubled, on the held-out rows or on at most 30 generated instances (5 at the larger size).
Those seconds leave out each stage's first step, but include compiling any later shapes.

Offloading does not use XLA, which cannot compile the shapes of its lists of edges. Nor does uplift,
where it saves about as much time as it takes to compile.
"""

import argparse
import contextlib
import dataclasses
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import zoo
from benchmarks.data import ONE_THREAD, peak_gigabytes
from benchmarks.sizes import FEW_VALIDATION_CASES, TENFOLD, cases_of
from zoo.core import registry
from zoo.core.learning import Setup
from zoo.core.methods import Budget
from zoo.core.model import Record
from zoo.evaluation.comparison import compare
from zoo.training.config import read_config

TIMED_SECONDS, MOST_SECONDS_TO_WIN = 3, {1: 60, 10: 20}


def measure(name: str, size: int, bindings: Sequence[str], rates_only: bool) -> None:
    from zoo.training import experiment
    from zoo.training.bindings import bound

    problem = registry.find_problem(name)
    problem.load_task()
    settings = [
        *FEW_VALIDATION_CASES.get(name, []),
        *(TENFOLD[name] if size > 1 else []),
        *bindings,
    ]
    recipe = "ppo" if name == "control" else "default"  # benchmarks.control.race times its default.
    with bound(read_config([f"{name}/{recipe}"], settings)):
        parts = experiment.build(Setup())
    for number, stage in enumerate(parts.stages):
        with undone(parts.network, stage):
            print(f"{name} x{size} {stage.spec.name}: {time_stage(stage, number)}", flush=True)
    if not rates_only:
        with tempfile.TemporaryDirectory() as folder:
            kind = type(parts.network).__name__
            record = Record(name, f"zoo>{kind}", parts.network.get_config(), [], {}, "", 0, {})
            experiment.save_model(
                parts.network,
                dataclasses.replace(record, facts=dict(parts.data.facts)),
                Path(folder),
            )
            print(
                f"{name} x{size}: {race(zoo.load(folder), parts, size)}, {peak_gigabytes():.2f} GB"
            )


@contextlib.contextmanager
def undone(network: Any, stage: Any) -> Iterator[None]:
    weights, state = network.get_weights(), stage.get_state()
    yield
    network.set_weights(weights)
    stage.set_state(state)


def time_stage(stage: Any, number: int) -> str:
    """Steps from all over the stage are taken twice: the first time also compiles their shapes."""
    spent: Counter[str] = Counter()
    learner, decisions = stage.learner, []

    def timed(part: str, function: Callable[..., Any], *arguments: Any) -> Any:
        started = time.process_time()
        result = function(*arguments)
        spent[part] += time.process_time() - started
        if part == "collect":
            decisions.append(count_decisions(result[0], learner.source.batch_size))
        return result

    originals = learner.collect, learner.gradients, learner.source.fetch
    learner.collect = functools.partial(timed, "collect", originals[0])
    learner.gradients = functools.partial(timed, "gradients", originals[1])
    learner.source.fetch = functools.partial(timed, "fetch", originals[2])
    steps = np.random.default_rng(0).permutation(stage.spec.steps).tolist()
    first_pass: list[float] = []
    # Until the steps that compiled nothing have taken long enough to be timed.
    while len(first_pass) < 6 or np.median(first_pass) * len(first_pass) < TIMED_SECONDS:
        started = time.process_time()
        stage.step((0, number), steps[len(first_pass) % len(steps)])
        first_pass.append(time.process_time() - started)
    spent.clear()
    decisions.clear()
    for index in range(len(first_pass)):
        timed("step", stage.step, (0, number), steps[index % len(steps)])
    learner.collect, learner.gradients, learner.source.fetch = originals
    rate, limit = (sum(decisions) / spent[part] for part in ("step", "gradients"))
    fetch, play = spent["fetch"], spent["collect"] - spent["fetch"]
    return (
        f"{rate:,.0f} decisions/s, limit {limit:,.0f} ({rate / limit:.0%}); host "
        f"{fetch / spent['step']:.0%}, simulator {play / spent['step']:.0%}; "
        f"{1000 * spent['step'] / len(first_pass):.1f} ms a step, "
        f"compiling {sum(first_pass) - spent['step']:.1f} s"
    )


def count_decisions(prepared: Any, rows: int) -> int:
    valid = getattr(prepared[0], "valid", None) if isinstance(prepared, tuple) else None
    return rows if valid is None else int(np.sum(valid))


def race(model: zoo.Model, parts: Any, size: int) -> str:
    """Trains until one pass beats the best rule by a paired interval. The checks are not timed."""
    vars(model)["network"], problem = parts.network, model.problem
    cases, seconds = cases_of(model, parts.data, size), 0.0
    for number, stage in enumerate(parts.stages):
        decides = stage.spec.name != "fit"
        for step in range(stage.spec.steps):
            started = time.process_time()
            stage.step((0, number), step)
            seconds += (time.process_time() - started) * (step > 0)
            is_over = seconds > MOST_SECONDS_TO_WIN[size] or step + 1 == stage.spec.steps
            if not decides or not (is_over or (step >= 4 and step & (step - 1) == 0)):
                continue
            if problem.name == "trading":  # Its validation is what chooses the weights.
                stage.validation.measure()
            parts.data.calibrate(parts.network)
            judge = problem.judge([model], cases, "generated", model.options({}))
            judge.skipped = (
                "export",
                "best",
                "untrained policy",
                "untrained export",
                *problem.searches,
            )
            report = compare([model], judge, Budget(iterations=1))
            row = report["rows"][0]
            has_won = row["against_best_rule"]["verdict"] == "better"
            if has_won or is_over:
                return (
                    f"{'beats' if has_won else 'has not beaten'} {report['best_rule']} after "
                    f"{seconds:.1f} s, one pass {1000 * row['seconds_per_instance']:.3g} ms for "
                    f"each of its {report['unit']}"
                )
    raise AssertionError("No stage decides.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(TENFOLD))
    parser.add_argument("--sizes", default="1,10")
    parser.add_argument("--rates_only", action="store_true")
    parser.add_argument("--gin_param", action="append", default=[])
    given = parser.parse_args()
    runs = [(name, size) for name in given.problems for size in given.sizes.split(",")]
    if len(runs) == 1 and ONE_THREAD.items() <= os.environ.items():
        measure(runs[0][0], int(runs[0][1]), given.gin_param, given.rates_only)
        return
    flags = [f"--gin_param={b}" for b in given.gin_param] + ["--rates_only"] * given.rates_only
    for name, size in runs:
        command = [sys.executable, "-m", __spec__.name, name, f"--sizes={size}", *flags]
        subprocess.run(command, env=os.environ | ONE_THREAD, check=False)


if __name__ == "__main__":
    main()
