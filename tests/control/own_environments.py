"""Environments as a user would write them."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Corridor(gymnasium.Env):
    """Cells 1 to 5, actions -1, 0 and 1, and a prize in the last cell. It has no time limit."""

    observation_space, action_space = spaces.Discrete(5, start=1), spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        np.random.RandomState(seed)  # As older code does, which takes only 32 bits.
        self.cell = int(self.np_random.integers(1, 3))
        return self.cell, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.cell = max(1, self.cell + action)
        return self.cell, 1.0 if self.cell == 5 else -0.1, self.cell == 5, False, {}


class Dial(gymnasium.Env):
    """Shows a number near 1000 in a reused array, and pays for an action that is 990 less."""

    observation_space = spaces.Box(0, np.inf, (1, 2), np.float64)
    action_space = spaces.Box(8, 12, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = np.array([[1000 + self.np_random.uniform(-1, 1), 7]])
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = -abs(self.shown[0, 0] - 990 - action[0])
        self.shown[0, 0] = 1000 + self.np_random.uniform(-1, 1)
        return self.shown, reward, False, False, {}


class Switches(Corridor):
    action_space = spaces.MultiBinary(2)


class Broken(Corridor):
    def step(self, action):
        return int("one")


gymnasium.register("Broken-v0", Broken)
gymnasium.register("Corridor-v0", Corridor)
gymnasium.register("Dial-v0", Dial, max_episode_steps=5)
gymnasium.register("Switches-v0", Switches)


class OldReset(Dial):
    observation_space = spaces.Box(0, 1, (2,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32)


class Unseeded(Corridor):
    def reset(self):
        return 1


class OldStep(Corridor):
    def step(self, action):
        return super().step(action)[1:]


class Misshapen(Dial):
    observation_space = spaces.Box(0, 1, (3,))


class Spaceless(gymnasium.Env):
    action_space = spaces.Discrete(2)


class Grid(Corridor):
    action_space = spaces.MultiDiscrete([[3, 3], [2, 4]])


class Masked(Corridor):
    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"action_mask": np.array([0, 1, 1])}


for kind in (OldReset, Unseeded, OldStep, Misshapen, Spaceless, Grid, Masked):
    gymnasium.register(f"{kind.__name__}-v0", kind)
