"""Mean returns over 100 fresh episodes in real Gymnasium.

python -m benchmarks.control.results [ENV ...] [shipped] [recurrent] [copies]

An ENV, such as Hopper-v5, trains the default recipe on that task with three seeds. Each shipped
model for Box2D and MuJoCo is its run with seed 0. `recurrent` trains with and without a memory, and
`copies` times a slow environment. They need the extra `envs`.
"""

import contextlib
import functools
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import gymnasium
import numpy as np

import zoo
from benchmarks.control import runs
from benchmarks.data import chosen, record
from benchmarks.tables import write_row
from zoo.core import registry
from zoo.evaluation.report import interval
from zoo.evaluation.statistics import estimate
from zoo.problems.control import PROBLEM, environments
from zoo.problems.control.environments.copies import Copies, Template
from zoo.problems.control.instances import Options

SEEDS, HEADLINE_TASK = range(3), "Walker2d-v5"


def write_table(env: str, means: Sequence[float], minutes: float) -> None:
    """`means` has the mean return of each seed."""
    cells = {
        "`--total_steps`": f"{runs.TOTAL_STEPS[env]:,}",
        "Mean": f"{np.mean(means):.0f}",
        "Seeds 0, 1, 2": ", ".join(f"{mean:.0f}" for mean in means),
        "CPU minutes": f"{minutes:.1f}",
    }
    print(env, *cells.values(), sep=" | ", flush=True)
    write_row("control", env, cells)


def default_recipe(env: str) -> None:
    found = [runs.trained(env, seed) for seed in SEEDS]
    means = [np.mean(run["returns"]) for run in found]
    minutes = np.mean([run["seconds"] for run in found]) / 60
    write_table(env, means, minutes)
    if env == HEADLINE_TASK:
        record("control", score=np.mean(means), minutes=minutes)


def shipped() -> None:
    for name in (name for name in registry.shipped_models() if name.startswith("control/")):
        model = zoo.load(name)
        score = estimate(np.array(runs.fresh_returns(model)))
        print(f"| `{name}` | {interval(score, 1)} |", flush=True)
        record(name, policy=score["mean"])


def recurrent() -> None:
    sys.path.append(str(Path(__file__).parents[2] / "examples"))
    for recipe in ("recurrent", "ppo"):
        flags = {"env": "blind_pole:BlindPole-v0", "total_steps": 200_000}
        model = zoo.train(
            f"control/{recipe}", run_dir=runs.FOLDER / f"control-blind-{recipe}", **flags
        )
        print(recipe, interval(estimate(np.array(runs.fresh_returns(model))), 1), flush=True)


def sleepy_pendulum() -> gymnasium.Env:
    def sleep(reward: float) -> float:
        time.sleep(0.002)
        return reward

    return gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1").unwrapped, sleep)


def copies() -> None:
    """Steps a second, by the clock, if each step sleeps for 2 ms."""
    gymnasium.register("Sleepy-v0", sleepy_pendulum, max_episode_steps=200)
    for count in (1, 8):
        rates = [stepping_rate(count), *(training_rate(x, count) for x in ("ppo", "default"))]
        print("{} copies | stepping {:.0f} | ppo {:.0f} | default {:.0f}".format(count, *rates))


def stepping_rate(count: int, steps: int = 199) -> float:
    with environments.make(options := Options("Sleepy-v0")) as env:
        template = Template(options, environments.spaces_of(env, options.env))
    with Copies(template, count, in_processes=True) as together:
        together.begin({place: place for place in range(count)})
        started = time.perf_counter()
        for _ in range(steps):
            together.step(np.zeros((count, 1)))
        return count * steps / (time.perf_counter() - started)


def training_rate(recipe: str, count: int) -> float:
    """Leaves out the first batch, which compiles."""
    from zoo.core.learning import Setup
    from zoo.training import bindings
    from zoo.training.config import read_config
    from zoo.training.experiment import build

    PROBLEM.load_task()
    with bindings.bound(read_config([f"control/{recipe}"])):
        (stage,) = build(
            Setup(options={"env": "Sleepy-v0", "copies": count, "total_steps": 100_000})
        ).stages
    with contextlib.closing(stage):
        stage.step((0, 0), 0)
        batches, started = 4_000 // stage.environment_steps, time.perf_counter()
        for batch in range(batches):
            stage.step((0, 0), batch + 1)
        return batches * stage.environment_steps / (time.perf_counter() - started)


if __name__ == "__main__":
    parts = {env: functools.partial(default_recipe, env) for env in runs.TOTAL_STEPS}
    parts |= {"shipped": shipped, "recurrent": recurrent, "copies": copies}
    for part in chosen(parts):
        parts[part]()
