"""CPU seconds until CartPole-v1 averages 475 over 100 greedy episodes, against Stable-Baselines3.

python -m benchmarks.control.race [PYTHON]

PYTHON, by default this one, has stable-baselines3 installed. Each run is a fresh process on one
thread, and the two learners take turns. The checks are not timed. Both are checked about every
2,048 steps, or after each update where that is rarer.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

from benchmarks.data import ONE_THREAD, offer_help

GOAL, EPISODES, SEEDS = 475, 100, 5


def reaches_goal(act: Callable[[object], object]) -> bool:
    import gymnasium
    import numpy as np

    envs = gymnasium.make_vec("CartPole-v1", EPISODES)
    seen, _ = envs.reset(seed=12_345)
    alive, total = np.ones(EPISODES, bool), 0
    while alive.any():
        seen, _, terminated, truncated, _ = envs.step(act(seen))
        total += alive.sum()
        alive &= ~(terminated | truncated)
    return bool(total >= GOAL * EPISODES)


def race(learn: Callable[[int], None], act: Callable[[object], object], **costs: float) -> None:
    seconds = 0.0
    for check in range(200):
        started = time.process_time()
        learn(check)
        seconds += time.process_time() - started
        if reaches_goal(act):
            print(json.dumps({**costs, "learning": seconds}))
            return
    raise SystemExit("The goal was not reached.")


def run_zoo(seed: int) -> None:
    from zoo.core.learning import Setup
    from zoo.problems.control import PROBLEM
    from zoo.training import bindings
    from zoo.training.config import read_config
    from zoo.training.experiment import build

    PROBLEM.load_task()
    with bindings.bound(read_config(["control/quick"], [])):
        parts = build(Setup(seed=seed))
        network, (stage,) = parts.network, parts.stages
        start_up = time.process_time()
        stage.rehearse()
    compilation = time.process_time() - start_up
    predict = PROBLEM.load_task().endpoints(network)["serving_default"].predict
    race(
        lambda step: stage.step((seed, 0), step),
        lambda seen: predict({"observation": seen})["action"],
        start_up=start_up,
        compilation=compilation,
    )


def run_peer(seed: int) -> None:
    """With the settings of rl-baselines3-zoo, whose schedules end at 100,000 steps."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    def left(_: float) -> float:
        return max(0.0, 1 - steps[0] / 100_000)

    def learn(check: int) -> None:
        steps[0] = 2_048 * check
        model.learn(2_048, reset_num_timesteps=False)

    steps = [0]
    model = PPO(
        "MlpPolicy",
        make_vec_env("CartPole-v1", 8, seed=seed),
        learning_rate=lambda x: 1e-3 * left(x),
        clip_range=lambda x: 0.2 * left(x),
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        seed=seed,
    )
    start_up = time.process_time()
    race(learn, lambda x: model.predict(x, deterministic=True)[0], start_up=start_up, compilation=0)


def main(peer_python: str = sys.executable) -> None:
    environment, found = os.environ | ONE_THREAD, {"zoo": [], "peer": []}
    for seed in range(SEEDS):
        for name, python in (("zoo", sys.executable), ("peer", peer_python)):
            command = [python, "-m", __spec__.name, name, str(seed)]
            found[name].append(json.loads(subprocess.check_output(command, env=environment)))
    for name, runs in found.items():
        for part in runs[0]:
            seconds = sorted(round(run[part], 2) for run in runs)
            print(f"{name} | {part} | mean {statistics.mean(seconds):.2f} | {seconds}")


if __name__ == "__main__":
    offer_help()
    if len(sys.argv) == 3:
        {"zoo": run_zoo, "peer": run_peer}[sys.argv[1]](int(sys.argv[2]))
    else:
        main(*sys.argv[1:])
