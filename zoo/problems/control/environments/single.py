"""One environment, with everything that it returns checked and turned into the network's rows."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from zoo.errors import UserError, install_extra
from zoo.problems.control.environments.faults import BadValue, calling
from zoo.problems.control.environments.masks import Masks
from zoo.problems.control.instances import Options

_USUAL_STEPS = 1_000


class Env(Masks):
    """The user's environment, with a time limit so that episodes end. `make` creates one."""

    def __init__(self, env: gymnasium.Env[Any, Any], options: Options):
        own_limit = env.spec and env.spec.max_episode_steps
        super().__init__(env if own_limit else gymnasium.wrappers.TimeLimit(env, _USUAL_STEPS))
        self.options, self.time_limit = options, own_limit or _USUAL_STEPS
        self.latest: tuple[Any, Any] = None, None
        """The observation and the info, as the environment last gave them."""

    def begin(self, seed: int | None, masked: bool = False) -> np.ndarray:
        """Resets, and returns the flat observation. With `masked`, the action mask follows it."""
        with calling(self.options, "reset"):
            result = self.reset(seed=seed)
            # Check the types, since a bare observation of two entries would also unpack as a pair.
            if not (isinstance(result, tuple | list) and len(result) == 2 and _is_info(result[1])):
                raise ValueError(f"it returned {_shown(result)}")
            return self._observe(result[0], result[1], masked, is_over=False)

    def advance(self, action: Any, masked: bool = False) -> tuple[np.ndarray, float, bool, bool]:
        """Steps, and returns (observation as from `begin`, reward, terminated, truncated)."""
        with calling(self.options, "step"):
            observation, reward, terminated, truncated, info = self.step(action)
            row = self._observe(observation, info, masked, is_over=bool(terminated or truncated))
            if not math.isfinite(reward):
                raise BadValue(f"the reward is {reward}, and not finite")
            return row, float(reward), bool(terminated), bool(truncated)

    def picture(self) -> np.ndarray:
        with calling(self.options, "render"):
            pixels = np.asarray(self.render())
            if pixels.ndim != 3 or pixels.shape[2] not in (3, 4) or pixels.dtype != np.uint8:
                raise ValueError(f"it returned {pixels.dtype} of the shape {pixels.shape}")
            return pixels

    def close(self) -> None:
        with calling(self.options, "close"):
            super().close()

    def _observe(self, observation: Any, info: Any, masked: bool, is_over: bool) -> np.ndarray:
        self.latest = observation, info
        self.note(observation, info, is_over)
        row = _flattened(self.observation_space, observation)
        if not np.isfinite(row).all():
            entry = np.isfinite(row).argmin()
            value = "NaN" if np.isnan(row[entry]) else "infinite"
            raise BadValue(f"the observation is not finite: its entry {entry} is {value}")
        return np.concatenate([row, self.legal()], dtype=np.float32) if masked else row


def make(options: Options, renders: bool = False) -> Env:
    drawing: dict[str, Any] = {"render_mode": "rgb_array"} if renders else {}
    with calling(options, "construction"):
        try:
            env = gymnasium.make(
                options.env,
                max_episode_steps=options.max_steps,
                disable_env_checker=True,
                **drawing,
            )
        except (gymnasium.error.Error, ImportError) as error:
            raise UserError(f"--env={options.env}: {_advice(error)}") from None
    return Env(env, options)


def _advice(error: Exception) -> str:
    if isinstance(error, gymnasium.error.DependencyNotInstalled):
        return f"{str(error).split(',')[0]}. {install_extra('envs')}"
    return (
        f"{' '.join(str(error).split())} For your own environment, write --env=MODULE:ID, where "
        "importing MODULE registers it."
    )


def _flattened(space: gymnasium.Space[Any], observation: Any) -> np.ndarray:
    """Returns a float32 copy, since some environments reuse their array."""
    if isinstance(space, Box | Discrete):
        values, shape = np.array(observation, np.float32, ndmin=1), space.shape or (1,)
        if values.size != math.prod(shape):
            raise BadValue(f"the observation has the shape {values.shape}, and its space {shape}")
        if isinstance(space, Box) or _is_in_range(space, observation):
            return values.ravel()
    else:
        with contextlib.suppress(LookupError, TypeError, ValueError):
            values = np.array(gymnasium.spaces.flatten(space, observation), np.float32)
            if values.size == gymnasium.spaces.flatdim(space) and _is_in_range(space, observation):
                return values
    raise BadValue(f"the observation {_shown(observation)} does not fit its space, {_shown(space)}")


def _is_in_range(space: gymnasium.Space[Any], observation: Any) -> bool:
    """Gymnasium would one-hot encode a whole number that is out of range as some other number."""
    if isinstance(space, Dict):
        return all(_is_in_range(part, observation[key]) for key, part in space.items())
    if isinstance(space, Tuple):
        return all(map(_is_in_range, space, observation))
    if not isinstance(space, Discrete | MultiDiscrete):
        return True
    place = np.subtract(observation, space.start)
    return bool(
        ((place >= 0) & (place < (space.n if isinstance(space, Discrete) else space.nvec))).all()
    )


def _is_info(content: Any) -> bool:
    return content is None or isinstance(content, Mapping)


def _shown(value: object) -> str:
    return " ".join(repr(value).split())[:200]
