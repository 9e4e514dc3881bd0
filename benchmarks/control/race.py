"""The default recipe against the SAC of Stable-Baselines3 and of SBX, for each CPU second.

python -m benchmarks.control.race [speed] [curves]

`speed` gives the steps a CPU second on each task with continuous actions, without start-up and
compilation. `curves` draws docs/control-race.png, and counts those too. Each run is a fresh process
on one core. The variable PEER_PYTHON may name another Python that has the two peers installed.
"""

import os
import sys
from pathlib import Path

import numpy as np

from benchmarks.control import runs
from benchmarks.data import chosen
from zoo.files import figures

PEERS = {"Stable-Baselines3": "stable_baselines3", "SBX": "sbx"}
RACED, RACE_SECONDS, SPEED_SECONDS = "Walker2d-v5", 150, 5
PICTURE = Path(__file__).parents[2] / "docs" / "control-race.png"


def peer(name: str, env: str, seconds: int, is_small: bool = False) -> dict:
    program = (
        f"from benchmarks.control import peer; peer.train{(PEERS[name], env, seconds, is_small)}"
    )
    label = f"control-{name}-{env}-{seconds}{'-small' if is_small else ''}"
    return runs.measured(label, [os.environ.get("PEER_PYTHON", sys.executable), "-c", program])


def speed() -> None:
    for env in runs.TOTAL_STEPS:
        if env != "LunarLander-v3":  # The peers' SAC takes no discrete actions.
            (first_seconds, first_steps, _), *_, (seconds, steps, _) = runs.trained(env, 0)["curve"]
            ours = (steps - first_steps) / (seconds - first_seconds)
            whole = runs.TOTAL_STEPS[env] / runs.trained(env, 0)["seconds"]
            theirs = [peer(name, env, SPEED_SECONDS)["steps_a_second"] for name in PEERS]
            cells = (f"{rate:.0f} ({ours / rate:.1f} times)" for rate in theirs)
            print(env, f"{ours:.0f}, or {whole:.0f} with everything", *cells, sep=" | ", flush=True)


def curves() -> None:
    with figures.drawing(PICTURE) as figure:
        axes = figure.subplots()
        seconds, _, returns = np.array(runs.trained(RACED, 0)["curve"], float).T
        axes.plot(seconds, returns, "C0", linewidth=2.5, label="zoo, default")
        for colour, name in enumerate(PEERS, start=1):
            for is_small in (False, True):
                found = peer(name, RACED, RACE_SECONDS, is_small)
                label = f"{name}, {'as small as ours' if is_small else 'default'}"
                seconds, returns = binned(np.array(found["curve"]))
                axes.plot(seconds, returns, f"C{colour}{'--' if is_small else ''}", label=label)
                print(f"{label} | {found['steps_a_second']:.0f} steps a second | {returns[-1]:.0f}")
        axes.set(title=RACED, xlabel="CPU seconds, with start-up", ylabel="return in training")
        axes.set_xlim(left=0)
        axes.legend()


def binned(curve: np.ndarray, count: int = 20) -> np.ndarray:
    """Averages a peer's episodes over as many spans as a run of ours has validations."""
    seconds, _, returns = curve.T
    spans = np.digitize(seconds, np.linspace(seconds[0], seconds[-1], count + 1)[1:-1])
    return np.transpose(
        [(seconds[spans == n].max(), returns[spans == n].mean()) for n in np.unique(spans)]
    )


if __name__ == "__main__":
    for part in chosen(parts := {"speed": speed, "curves": curves}):
        parts[part]()
