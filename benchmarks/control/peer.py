"""Trains one peer's SAC for some CPU seconds. It imports nothing of the zoo."""

import importlib
import json
import os
import time

# As in the default recipe: two layers of 128, and a minibatch of 128 for every second step.
SMALL = {"policy_kwargs": {"net_arch": [128, 128]}, "batch_size": 128, "train_freq": 2}
# Both peers have begun to learn by then, and SBX has compiled.
WARM_STEPS = 200


def train(package: str, name: str, seconds: float, is_small: bool) -> None:
    """Prints the CPU seconds, steps and return at each episode's end, and the steps a second."""
    if hasattr(os, "sched_setaffinity"):  # JAX has no other way to keep to one thread.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    model = importlib.import_module(package).SAC(
        "MlpPolicy", name, seed=0, **(SMALL if is_small else {})
    )
    curve, warm = [], []

    def goes_on(local: dict, _: dict) -> bool:
        now = time.process_time()
        if episode := local["infos"][0].get("episode"):
            curve.append([now, model.num_timesteps, episode["r"]])
        if model.num_timesteps == WARM_STEPS:
            warm.append(now)
        return not warm or now - warm[0] < seconds

    model.learn(10**9, callback=goes_on)
    rate = (model.num_timesteps - WARM_STEPS) / (time.process_time() - warm[0])
    print(json.dumps({"curve": curve, "steps_a_second": rate}))
