"""Creating Gymnasium environments, and stepping many of them together."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from zoo.errors import UserError, own_frame, warn_once
from zoo.problems.control.environments.masks import MaskError, Masks
from zoo.problems.control.instances import Episodes, Options

Env: TypeAlias = Masks
Act = Callable[[np.ndarray], np.ndarray]
"""A function that maps a batch of observations to their actions."""

IGNORED_MASK = (
    "The environment's action mask is ignored, so any action may be taken. A model honours a mask "
    "over whole-number actions if it meets one in training, with ControlData.action_masks = True."
)
_USUAL_STEPS = 1_000
_SIDE_BY_SIDE = 128
_CONTRACTS = {
    "reset": "reset must take seed and options, and return (observation, info).",
    "step": "step must return (observation, reward, terminated, truncated, info).",
    "render": "render must return an array of uint8 with the shape (height, width, 3).",
}


def make(options: Options, renders: bool = False) -> Env:
    """Creates the environment, and adds a time limit if it has none, so that episodes end."""
    drawing: dict[str, Any] = {"render_mode": "rgb_array"} if renders else {}
    try:
        env = gymnasium.make(
            options.env, max_episode_steps=options.max_steps, disable_env_checker=True, **drawing
        )
    except (gymnasium.error.Error, ImportError) as error:
        raise UserError(
            f"--env={options.env}: {' '.join(str(error).split())} For your own environment, write "
            "--env=MODULE:ID, where importing MODULE registers it."
        ) from None
    except Exception as error:
        raise _failure("construction", error) from error
    if env.spec is None or env.spec.max_episode_steps is None:
        env = gymnasium.wrappers.TimeLimit(env, _USUAL_STEPS)
    return Masks(env)


def _as_row(env: Env, observation: Any, masked: bool) -> np.ndarray:
    """Returns the network's input as a float32 copy, since some environments reuse their array."""
    space = env.observation_space
    if isinstance(space, Box | Discrete):
        values, shape = np.array(observation, np.float32, ndmin=1), space.shape or (1,)
        if values.size != math.prod(shape):
            raise ValueError(f"the observation has the shape {values.shape}, and its space {shape}")
    else:
        values = _flattened(space, observation)
    return np.concatenate([values.ravel(), env.legal()], dtype=np.float32) if masked else values


def _flattened(space: gymnasium.Space[Any], observation: Any) -> np.ndarray:
    with contextlib.suppress(LookupError, TypeError, ValueError):
        values = np.array(gymnasium.spaces.flatten(space, observation), np.float32)
        if values.size == gymnasium.spaces.flatdim(space) and _is_in_range(space, observation):
            return values
    shown = (" ".join(repr(each).split())[:200] for each in (observation, space))
    raise ValueError("the observation {} does not fit its space, {}".format(*shown))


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


def step(env: Env, action: Any, masked: bool = False) -> tuple[np.ndarray, float, bool, bool]:
    """Steps the environment, and returns (observation, reward, terminated, truncated).

    With `masked`, the observation is flat, and is followed by the action mask.
    """
    space = env.action_space
    typed: Any = np.array(action, space.dtype)
    if isinstance(space, Box):
        # The network's float32 cannot hit every float64 bound, such as a range of one value.
        typed = np.asarray(typed.clip(space.low, space.high))
    try:
        result = env.step(int(typed) if isinstance(space, Discrete) else typed)
        observation, reward, terminated, truncated, info = result
        env.note(observation, info, is_over=bool(terminated or truncated))
        return _as_row(env, observation, masked), float(reward), bool(terminated), bool(truncated)
    except Exception as error:
        raise _failure("step", error) from error


def reset(env: Env, seed: int | None, masked: bool = False) -> np.ndarray:
    try:
        result = env.reset(seed=seed)
        # Check the types, since a bare observation of two entries would also unpack as a pair.
        if not (isinstance(result, tuple | list) and len(result) == 2 and _is_info(result[1])):
            raise ValueError(f"it returned {' '.join(repr(result).split())[:80]}")
        env.note(*result, is_over=False)
        return _as_row(env, result[0], masked)
    except Exception as error:
        raise _failure("reset", error) from error


def _is_info(content: Any) -> bool:
    return content is None or isinstance(content, Mapping)


def _failure(call: str, error: Exception) -> UserError:
    """Builds an error that names the user's failing line, or else Gymnasium's API contract."""
    if isinstance(error, MaskError):
        return UserError(f"After the environment's {call}, {error}.")
    cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
    if frame := own_frame(error):
        return UserError(
            f"The environment's {call} failed at {frame.filename}, line {frame.lineno}: {cause}"
        )
    contract = f" In Gymnasium, {_CONTRACTS[call]}" if call in _CONTRACTS else ""
    return UserError(f"The environment's {call} failed ({cause}).{contract}")


def play(episodes: Episodes, act: Act, masked: bool = False) -> np.ndarray:
    """Plays one episode per seed, and returns their total rewards."""
    returns, watch = np.zeros(len(episodes.seeds)), episodes.watch
    with opened(episodes.options, min(len(returns), _SIDE_BY_SIDE), bool(watch)) as envs:
        for first in range(0, len(returns), len(envs)):
            seeds = episodes.seeds[first : first + len(envs)]
            seen = {n: reset(envs[n], seed, masked) for n, seed in enumerate(seeds)}
            while (watch is None or watch(_rendered(envs[0]))) and seen:
                if not masked and any(envs[n].has_given_mask for n in seen):
                    warn_once(IGNORED_MASK)
                for n, action in zip(list(seen), act(np.stack(list(seen.values()))), strict=True):
                    seen[n], reward, *ended = step(envs[n], action, masked)
                    returns[first + n] += reward
                    if any(ended):
                        del seen[n]
    return returns


def _rendered(env: Env) -> np.ndarray:
    try:
        pixels = np.asarray(env.render())
        if pixels.ndim != 3 or pixels.shape[2] not in (3, 4) or pixels.dtype != np.uint8:
            raise ValueError(f"it returned {pixels.dtype} of the shape {pixels.shape}")
        return pixels
    except Exception as error:
        raise _failure("render", error) from error


def wander(env: Env, steps: int, masked: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Takes seeded random actions, legal ones if `masked`. Returns the observations and rewards."""
    env.action_space.seed(0)
    observations, rewards, rng = [reset(env, 0, masked)], [], np.random.default_rng(0)
    for _ in range(steps):
        action = env.action_space.sample()
        action = env.nearest_legal(action, rng) if masked else action
        observation, reward, *ended = step(env, action, masked)
        observations.append(reset(env, None, masked) if any(ended) else observation)
        rewards.append(reward)
    return np.array(observations), np.array(rewards)


@contextlib.contextmanager
def opened(options: Options, count: int, renders: bool = False) -> Iterator[list[Env]]:
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(make(options, renders)) for _ in range(count)]
