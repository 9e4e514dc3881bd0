"""Running Gymnasium's own checker on an environment."""

import re
import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import check_env

from zoo.errors import warn_once
from zoo.problems.control.environments.faults import calling
from zoo.problems.control.environments.single import Env, make
from zoo.problems.control.instances import Options


class _OnlyLegal(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps the checker, which knows nothing of masks, from sending an illegal action."""

    env: Env
    steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        result = self.env.reset(seed=seed, options=options)
        self.env.note(result[0], result[1], is_over=False)
        return result

    def step(self, action: Any) -> Any:
        self.steps += 1
        result = self.env.step(self.env.nearest_legal(action, np.random.default_rng(0)))
        observation, _, terminated, truncated, info = result
        self.env.note(observation, info, is_over=bool(terminated or truncated))
        return result


def check(options: Options) -> int:
    """Warns of what the checker finds in a playable environment, and returns the steps it took."""
    with make(options) as env, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        checked, faults = _OnlyLegal(env), []
        with calling(options, "check"):
            try:
                check_env(checked, skip_render_check=True, skip_close_check=True)
            except Exception as error:  # The checker asserts, and the environment may raise.
                faults = [str(error) or type(error).__name__]
        space = " ".join(str(env.observation_space).split())[:200]
    # The checker's other warnings are advice on scaling, which the network does by itself.
    findings = [text for each in caught if "()` method" in (text := str(each.message))]
    for finding in dict.fromkeys(findings + faults):
        plain = " ".join(re.sub(r"\x1b\[\d+m|WARN: ", "", finding).split())
        hint = f" The space is {space}." if "observation space" in plain else ""
        warn_once(f"Gymnasium's checker on {options.env}: {plain}{hint}")
    return checked.steps
