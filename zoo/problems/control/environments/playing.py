"""Playing whole episodes to score a policy, and playing at random to measure an environment."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zoo.problems.control.environments import actions
from zoo.problems.control.environments.copies import Copies, Template
from zoo.problems.control.environments.single import Env
from zoo.problems.control.instances import USUAL_COPIES, Episodes
from zoo.problems.control.spaces import Spaces

Act = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Maps rows of observations and of memories to rows of actions and of the next memories."""

_SIDE_BY_SIDE = 64
# Sending a step to another process costs about a tenth of this.
_SLOW_STEP_SECONDS = 1e-3
_IDLE = -1


def play(episodes: Episodes, spaces: Spaces, act: Act | None, memory_size: int = 0) -> list[float]:
    """Returns the total reward of each episode. Without `act`, the user's own controller plays."""
    options, seeds, watch = episodes.options, episodes.seeds, episodes.watch
    steps_left, longest = episodes.most_steps or math.inf, options.max_steps or 1
    count = options.copies or (USUAL_COPIES if episodes.is_slow else _SIDE_BY_SIDE)
    if act is None and not episodes.is_slow:
        count = 1  # The controller may keep its state in a global variable.
    count = min(count, len(seeds))
    template = Template(options, spaces, renders=bool(watch), is_controlled=act is None)
    returns: list[float] = []
    playing, memory = np.full(count, _IDLE), np.zeros((count, memory_size), np.float32)
    ended, action_rows = np.arange(count), np.zeros((count, spaces.action_size))

    def next_seed(copy: int) -> int | None:
        """Gives an idle copy the next episode, if there is one and it may begin."""
        others = np.count_nonzero(playing != _IDLE)
        # When the steps run out, only the last episode may be left unfinished.
        has_room = not others or steps_left >= longest * (others + 1)
        if len(returns) == len(seeds) or not has_room:
            return None
        playing[copy], memory[copy] = len(returns), 0
        returns.append(0.0)
        return seeds[len(returns) - 1]

    with Copies(template, count, episodes.is_slow) as copies:
        while steps_left:
            copies.begin({copy: next_seed(copy) for copy in ended.tolist()})
            is_playing = playing != _IDLE
            if (watch and not watch(copies.picture())) or not is_playing.any():
                return returns
            if act:
                acted = act(copies.rows[is_playing], memory[is_playing])
                action_rows[is_playing], memory[is_playing] = acted
            reward, terminated, truncated = copies.step(action_rows, is_playing)
            for copy in np.flatnonzero(is_playing).tolist():
                returns[playing[copy]] += float(reward[copy])
            steps_left -= int(is_playing.sum())
            ended = np.flatnonzero(terminated | truncated)
            playing[ended] = _IDLE
    return [total for episode, total in enumerate(returns) if episode not in playing]


class Wandering(NamedTuple):
    """What random play has shown of an environment."""

    rows: np.ndarray
    rewards: np.ndarray
    is_slow: bool
    """Whether its steps take so long that copies should run in processes of their own."""


def wander(env: Env, steps: int, masked: bool = False) -> Wandering:
    """Takes seeded random actions, legal ones if `masked`."""
    env.action_space.seed(0)
    rows, rewards, seconds, rng = [env.begin(0, masked)], [], [], np.random.default_rng(0)
    for _ in range(steps):
        action = env.action_space.sample()
        action = env.nearest_legal(action, rng) if masked else action
        action = actions.from_row(env.action_space, actions.to_row(env.action_space, action))
        started = time.perf_counter()
        row, reward, *ended = env.advance(action, masked)
        seconds.append(time.perf_counter() - started)
        rows.append(env.begin(None, masked) if any(ended) else row)
        rewards.append(reward)
    is_slow = bool(np.median(seconds) > _SLOW_STEP_SECONDS)
    return Wandering(np.array(rows), np.array(rewards), is_slow)
