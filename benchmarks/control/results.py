"""Mean returns over 100 fresh episodes in real Gymnasium.

python -m benchmarks.control.results [shipped] [reinforce] [actor_critic] [ablation] [lunar]

LunarLander needs Box2D, which the `peers` extra installs.
"""

import contextlib
import time
from pathlib import Path

import gymnasium
import numpy as np

import zoo
from benchmarks.data import chosen, record
from zoo.evaluation.report import interval
from zoo.evaluation.statistics import estimate

# Training's own report uses seed 0.
SEED = 1


def show(label: str, model: zoo.Model) -> dict[str, float]:
    rows = zoo.evaluate(model, instances=100, seed=SEED)["rows"]
    scores = (f"{row['method']} {interval(row['score'], 1)}" for row in rows)
    print(label, model.options({}).env, *scores, sep=" | ", flush=True)
    return {row["method"]: row["score"]["mean"] for row in rows}


def lunar_lander(recipe: str) -> list[float]:
    """The returns of three runs, each cut to the million steps of the published result."""
    returns = []
    for seed in range(3):
        run_dir = Path("runs", "benchmarks", f"control-lunar-{recipe}-{seed}")
        flags = {"env": "LunarLander-v3", "gin_param": "Stage.steps=156", "seed": seed}
        model = zoo.train(f"control/{recipe}", run_dir=run_dir, **flags)
        returns.append(show(f"{recipe}, seed {seed}", model)["policy"])
    return returns


def show_heuristic() -> None:
    """The controller that Gymnasium itself gives for LunarLander, over 100 episodes."""
    from gymnasium.envs.box2d.lunar_lander import demo_heuristic_lander

    env = gymnasium.make("LunarLander-v3")
    with contextlib.redirect_stdout(None):  # It prints every twentieth step.
        returns = estimate(np.array([demo_heuristic_lander(env, seed) for seed in range(100)]))
    print("heuristic:", interval(returns, 1))
    record("control", heuristic=returns["mean"])


def main(names: list[str]) -> None:
    for name in names:
        if name == "shipped":
            for task in ("cartpole", "mountaincar", "acrobot", "pendulum"):
                scores = show(name, zoo.load(f"control/{task}"))
                record(f"control/{task}", policy=scores["policy"], random=scores["random"])
            continue
        if name == "lunar":
            record("control", **{x: np.mean(lunar_lander(x)) for x in ("default", "long_horizon")})
            show_heuristic()
            continue
        started, run_dir = time.monotonic(), Path("runs", "benchmarks", f"control-{name}")
        if name == "ablation":
            usual_starts = {"gin_param": "ControlData.anywhere_share=0", "env": "MountainCar-v0"}
            model = zoo.train("control/default", run_dir=run_dir, **usual_starts)
        else:
            model = zoo.train(f"control/{name}", run_dir=run_dir)
        show(f"{name}, {time.monotonic() - started:.0f} s", model)


if __name__ == "__main__":
    main(chosen(["shipped", "reinforce", "actor_critic", "ablation", "lunar"]))
