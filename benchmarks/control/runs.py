"""Runs of the default recipe, each in a fresh process on one thread, with their CPU time."""

import csv
import json
import logging
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.data import ONE_THREAD

FOLDER = Path("runs", "benchmarks")
TOTAL_STEPS = {
    "Pendulum-v1": 25_000,
    "LunarLander-v3": 200_000,
    "LunarLanderContinuous-v3": 200_000,
    "BipedalWalker-v3": 200_000,
    "Hopper-v5": 150_000,
    "Walker2d-v5": 250_000,
    "HalfCheetah-v5": 300_000,
    "Ant-v5": 400_000,
}
# Training's own report uses seed 0.
TEST_SEED, TEST_EPISODES = 1, 100


def run_dir(env: str, seed: int) -> Path:
    return FOLDER / f"control-{env}-{seed}"


def measured(name: str, command: list[str]) -> dict:
    """Returns the JSON that a command prints last. It is stored, so that it is run only once."""
    if not (file := FOLDER / f"{name}.json").is_file():
        printed = subprocess.check_output(command, env=os.environ | ONE_THREAD, text=True)
        FOLDER.mkdir(parents=True, exist_ok=True)
        file.write_text(printed.splitlines()[-1])
    return json.loads(file.read_text())


def trained(env: str, seed: int) -> dict:
    program = f"from {__name__} import train; train({env!r}, {seed})"
    return measured(run_dir(env, seed).name, [sys.executable, "-c", program])


def fresh_returns(model: object, method: str = "policy") -> list[float]:
    from zoo.core.methods import Budget

    (episodes,) = model.problem.generate(TEST_EPISODES, TEST_SEED, model.options({}))
    return model.answer(episodes, method, Budget())["returns"]


class _Clock(logging.Handler):
    """Notes the CPU time at each validation, which logs a line of progress."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: list[float] = []

    def emit(self, record: logging.LogRecord) -> None:
        if "environment steps" in record.getMessage():
            self.seconds.append(cpu_seconds())


def cpu_seconds() -> float:
    """Includes any worker processes that have ended."""
    return time.process_time() + sum(os.times()[2:4])


def train(env: str, seed: int) -> None:
    import zoo

    log = logging.getLogger("zoo")
    log.setLevel(logging.INFO)
    log.addHandler(clock := _Clock())
    folder = run_dir(env, seed)
    if folder.exists():
        sys.exit(f"Remove {folder}, since a resumed run cannot be timed.")
    model = zoo.train(
        "control/default", env=env, total_steps=TOTAL_STEPS[env], seed=seed, run_dir=folder
    )
    seconds = cpu_seconds()
    with (folder / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))[1:]
    curve = [
        [
            cpu,
            int(row["environment_steps"]),
            float(row["validation"]) if row["validation"] else None,
        ]
        for cpu, row in zip(clock.seconds, rows, strict=False)
    ]
    print(json.dumps({"seconds": seconds, "curve": curve, "returns": fresh_returns(model)}))
