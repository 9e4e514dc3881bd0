"""Making Gymnasium environments, and playing them side by side."""

import contextlib
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from zoo.errors import UserError, require
from zoo.problems.control.instances import Episodes, Options, Spaces

Env = gymnasium.Env[Any, Any]
Act = Callable[[np.ndarray], np.ndarray]
"""From a batch of observations to their actions."""

_USUAL_STEPS, _MAX_SIZE = 1_000, 10_000
_SIDE_BY_SIDE = 128


def make(options: Options) -> Env:
    """With a time limit, since an episode without one may never end."""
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
    seen, done = env.observation_space, env.action_space
    require(
        isinstance(seen, Box | Discrete),
        f"{name} observes a {type(seen).__name__} space, and only Box and Discrete are supported. "
        "Register it wrapped in gymnasium.wrappers.FlattenObservation.",
    )
    require(
        isinstance(done, Discrete)
        or (isinstance(done, Box) and len(done.shape) == 1 and done.dtype.kind == "f"),
        f"{name} acts in {done}, and only Discrete and a one-dimensional Box of floats are "
        "supported. Register it with an ActionWrapper.",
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


def _as_input(observation: Any) -> np.ndarray:
    """A copy, since some environments reuse their array."""
    return np.array(observation, np.float32, ndmin=1)


def step(env: Env, action: Any) -> tuple[np.ndarray, float, bool, bool]:
    """The observation, the reward, and whether the episode terminated or was truncated."""
    array = np.asarray(action, env.action_space.dtype)
    typed = array if array.ndim else int(array)
    try:
        observation, reward, terminated, truncated, _ = env.step(typed)
        return _as_input(observation), float(reward), bool(terminated), bool(truncated)
    except Exception as error:
        raise _failure("step", error) from error


def reset(env: Env, seed: int | None) -> np.ndarray:
    try:
        observation, _ = env.reset(seed=seed)
        return _as_input(observation)
    except Exception as error:
        raise _failure("reset", error) from error


def _failure(call: str, error: Exception) -> UserError:
    """Names the line, since the fault is most likely in the user's own environment."""
    frames = traceback.extract_tb(error.__traceback__)
    outside = (frame for frame in frames if "site-packages" not in frame.filename)
    own = [frame for frame in outside if frame.filename != __file__]
    frame = (own or frames)[-1]
    return UserError(
        f"The environment's {call} failed at {frame.filename}, line {frame.lineno}: "
        f"{type(error).__name__}: {' '.join(str(error).split())}"
    )


def play(episodes: Episodes, act: Act) -> np.ndarray:
    """Each episode's return."""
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
    """The observations and rewards of seeded random play."""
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
