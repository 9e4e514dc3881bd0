"""Mean returns over 100 fresh episodes in real Gymnasium.

python -m benchmarks.control.results [shipped] [reinforce] [actor_critic] [ablation] [lunar]

LunarLander needs Box2D, which the `peers` extra installs.
"""

import time
from pathlib import Path

import zoo
from benchmarks.data import chosen, record
from zoo.evaluation.report import interval

# Training's own report uses seed 0.
SEED = 1


def show(label: str, model: zoo.Model) -> dict[str, float]:
    rows = zoo.evaluate(model, instances=100, seed=SEED)["rows"]
    scores = (f"{row['method']} {interval(row['score'], 1)}" for row in rows)
    print(label, model.options({}).env, *scores, sep=" | ", flush=True)
    return {row["method"]: row["score"]["mean"] for row in rows}


def show_lunar_lander() -> None:
    """Three runs of the default recipe, cut to the million steps of the published result."""
    returns = []
    for seed in range(3):
        started, run_dir = time.monotonic(), Path("runs", "benchmarks", f"control-lunar-{seed}")
        flags = {"env": "LunarLander-v3", "gin_param": "Stage.steps=156", "seed": seed}
        model = zoo.train("control/default", run_dir=run_dir, **flags)
        returns.append(show(f"seed {seed}, {time.monotonic() - started:.0f} s", model)["policy"])
    record("control", mean=sum(returns) / len(returns), worst=min(returns), best=max(returns))


def main(names: list[str]) -> None:
    for name in names:
        if name == "shipped":
            for task in ("cartpole", "mountaincar", "acrobot", "pendulum"):
                scores = show(name, zoo.load(f"control/{task}"))
                record(f"control/{task}", policy=scores["policy"], random=scores["random"])
            continue
        if name == "lunar":
            show_lunar_lander()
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
