"""Running Gymnasium's own checker on an environment."""

import re
import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import check_env

from zoo.errors import warn_once
from zoo.problems.control.environments.masks import Masks
from zoo.problems.control.environments.playing import make
from zoo.problems.control.instances import Options


class _OnlyLegal(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps the checker, which knows nothing of masks, from sending an illegal action."""

    env: Masks

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        result = self.env.reset(seed=seed, options=options)
        self.env.note(result[0], result[1], is_over=False)
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(self.env.nearest_legal(action, np.random.default_rng(0)))
        observation, _, terminated, truncated, info = result
        self.env.note(observation, info, is_over=bool(terminated or truncated))
        return result


def check(options: Options) -> None:
    """Warns of what the checker finds. Call it once the environment is known to be playable."""
    with make(options) as env, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            check_env(_OnlyLegal(env), skip_render_check=True, skip_close_check=True)
            faults = []
        except Exception as error:  # The checker asserts, and the environment may raise anything.
            faults = [str(error) or type(error).__name__]
        space = " ".join(str(env.observation_space).split())[:200]
    # The checker's other warnings are advice on scaling, which the network does by itself.
    findings = [text for each in caught if "()` method" in (text := str(each.message))]
    for finding in dict.fromkeys(findings + faults):
        plain = " ".join(re.sub(r"\x1b\[\d+m|WARN: ", "", finding).split())
        hint = f" The space is {space}." if "observation space" in plain else ""
        warn_once(f"Gymnasium's checker on {options.env}: {plain}{hint}")
