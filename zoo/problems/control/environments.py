"""Creating Gymnasium environments, and stepping many of them together."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from zoo.errors import UserError, own_frame, require, warn_once
from zoo.problems.control.instances import Episodes, Options, Spaces

Env = gymnasium.Env[Any, Any]
Act = Callable[[np.ndarray], np.ndarray]
"""A function that maps a batch of observations to their actions."""

_USUAL_STEPS, _MAX_SIZE = 1_000, 10_000
_SIDE_BY_SIDE = 128
_CONTRACTS = {
    "reset": "reset must take seed and options, and return (observation, info).",
    "step": "step must return (observation, reward, terminated, truncated, info).",
}


def make(options: Options) -> Env:
    """Creates the environment, and adds a time limit if it has none, so that episodes end."""
    try:
        env = gymnasium.make(
            options.env, max_episode_steps=options.max_steps, disable_env_checker=True
        )
    except (gymnasium.error.Error, ImportError) as error:
        raise UserError(
            f"--env={options.env}: {' '.join(str(error).split())} For your own environment, write "
            "--env=MODULE:ID, where importing MODULE registers it."
        ) from None
    except Exception as error:
        raise _failure("construction", error) from error
    if env.spec is None or env.spec.max_episode_steps is None:
        return gymnasium.wrappers.TimeLimit(env, _USUAL_STEPS)
    return env


def spaces_of(env: Env, name: str) -> Spaces:
    for needed in ("observation_space", "action_space"):
        require(hasattr(env, needed), f"{name} has no {needed}. Set one in its constructor.")
    seen, done = env.observation_space, env.action_space
    require(
        isinstance(seen, Box | Discrete),
        f"{name} observes a {type(seen).__name__} space, and only Box and Discrete are supported. "
        "Register it wrapped in gymnasium.wrappers.FlattenObservation.",
    )
    require(
        isinstance(done, Discrete)
        or (isinstance(done, Box) and len(done.shape) == 1 and done.dtype.kind == "f"),
        f"{name} acts in {' '.join(str(done).split())}, and only Discrete and a one-dimensional "
        "Box of floats are supported. Register it with an ActionWrapper.",
    )
    for space in (seen, done):
        require(
            gymnasium.spaces.flatdim(space) <= _MAX_SIZE,
            f"{name} has a space of {gymnasium.spaces.flatdim(space):,} values, over the limit of "
            f"{_MAX_SIZE:,}. The network has no layers for images.",
        )
    states, choices = (
        [int(space.start), int(space.n)] if isinstance(space, Discrete) else None
        for space in (seen, done)
    )
    low, high = (
        [float(x) if np.isfinite(x) else None for x in getattr(done, side, ())]
        for side in ("low", "high")
    )
    return Spaces(list(seen.shape or [1]), states, choices, low, high)


def _as_input(env: Env, observation: Any) -> np.ndarray:
    """Returns the observation as a float32 copy, since some environments reuse their array."""
    values, shape = np.array(observation, np.float32, ndmin=1), env.observation_space.shape or (1,)
    if values.size != math.prod(shape):
        raise ValueError(f"the observation has the shape {values.shape}, and its space {shape}")
    return values


def step(env: Env, action: Any) -> tuple[np.ndarray, float, bool, bool]:
    """Steps the environment, and returns (observation, reward, terminated, truncated)."""
    array = np.asarray(action, env.action_space.dtype)
    typed = array if array.ndim else int(array)
    try:
        observation, reward, terminated, truncated, _ = env.step(typed)
        return _as_input(env, observation), float(reward), bool(terminated), bool(truncated)
    except Exception as error:
        raise _failure("step", error) from error


def reset(env: Env, seed: int | None) -> np.ndarray:
    try:
        result = env.reset(seed=seed)
        # Check the types, since a bare observation of two entries would also unpack as a pair.
        if not (isinstance(result, tuple | list) and len(result) == 2 and _is_info(result[1])):
            raise ValueError(f"it returned {' '.join(repr(result).split())[:80]}")
        observation, info = result
        if "action_mask" in (info or ()) or hasattr(env.unwrapped, "action_masks"):
            warn_once("The environment's action mask is ignored, so any action may be taken.")
        return _as_input(env, observation)
    except Exception as error:
        raise _failure("reset", error) from error


def _is_info(content: Any) -> bool:
    return content is None or isinstance(content, Mapping)


def _failure(call: str, error: Exception) -> UserError:
    """Builds an error that names the user's failing line, or else Gymnasium's API contract."""
    cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
    if frame := own_frame(error):
        return UserError(
            f"The environment's {call} failed at {frame.filename}, line {frame.lineno}: {cause}"
        )
    contract = f" In Gymnasium, {_CONTRACTS[call]}" if call in _CONTRACTS else ""
    return UserError(f"The environment's {call} failed ({cause}).{contract}")


def play(episodes: Episodes, act: Act) -> np.ndarray:
    """Plays one episode per seed, and returns their total rewards."""
    returns = np.zeros(len(episodes.seeds))
    with opened(episodes.options, min(len(returns), _SIDE_BY_SIDE)) as envs:
        for first in range(0, len(returns), len(envs)):
            seeds = episodes.seeds[first : first + len(envs)]
            seen = {n: reset(envs[n], seed) for n, seed in enumerate(seeds)}
            while seen:
                for n, action in zip(list(seen), act(np.stack(list(seen.values()))), strict=True):
                    seen[n], reward, *ended = step(envs[n], action)
                    returns[first + n] += reward
                    if any(ended):
                        del seen[n]
    return returns


def wander(env: Env, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Takes seeded random actions, and returns the observations and rewards."""
    env.action_space.seed(0)
    observations, rewards = [reset(env, 0)], []
    for _ in range(steps):
        observation, reward, *ended = step(env, env.action_space.sample())
        observations.append(reset(env, None) if any(ended) else observation)
        rewards.append(reward)
    return np.array(observations), np.array(rewards)


@contextlib.contextmanager
def opened(options: Options, count: int) -> Iterator[list[Env]]:
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(make(options)) for _ in range(count)]
