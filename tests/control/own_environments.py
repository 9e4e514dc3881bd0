"""Environments as a user would write them."""

import ctypes
import os
import time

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


class Broken(Corridor):
    def step(self, action):
        return int("one")


gymnasium.register("Broken-v0", Broken)
gymnasium.register("Corridor-v0", Corridor)
gymnasium.register("Dial-v0", Dial, max_episode_steps=5)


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


class Talker(Corridor):
    action_space = spaces.Text(5)


class Unbounded(Dial):
    observation_space = spaces.Box(0, 1, (1, 2), np.float64)


class Stuck(Corridor):
    def action_masks(self):
        return [False, False, False]


class ShortMask(Corridor):
    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"action_mask": np.array([0, 1])}


class TwoMasks(Corridor):
    action_masks = np.array([1, 1, 0])

    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"action_mask": [0, 1, 1]}


class Astray(Corridor):
    observation_space = spaces.Tuple([spaces.Discrete(5, start=2)])

    def reset(self, **arguments):
        return (1,), {}


class Shop(gymnasium.Env):
    """Sells one of the four goods that are in stock. The dearest pays best."""

    observation_space = spaces.Dict(
        {
            "prices": spaces.Box(0, 1, (4,)),
            "shop keeper": spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary(2)]),
            "shelf": spaces.MultiDiscrete([2, 3], start=[0, 5]),
        }
    )
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.restock(), {}

    def restock(self):
        self.prices, self.stock = (
            self.np_random.random(4, np.float32),
            self.np_random.random(4) < 0.5,
        )
        self.stock[self.np_random.integers(4)] = True
        keeper = int(self.np_random.integers(1, 4)), np.int8([0, 1])
        return {"prices": self.prices, "shop keeper": keeper, "shelf": np.array([1, 6])}

    def action_masks(self):
        return self.stock

    def step(self, action):
        assert self.stock[action]
        reward = float(self.prices[action] - self.prices[self.stock].max())
        return self.restock(), reward, False, False, {}


class Grid(gymnasium.Env):
    """Pays for each entry of the action that is as high as its mask allows."""

    observation_space, action_space = spaces.Discrete(1), spaces.MultiDiscrete([[3, 3], [2, 4]])
    best = np.array([[2, 1], [1, 2]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, self.info()

    def info(self):
        rows = zip(self.action_space.nvec, self.best, strict=True)
        mask = [
            tuple(np.int8(np.arange(n) <= x) for n, x in zip(*row, strict=True)) for row in rows
        ]
        return {"action_mask": tuple(mask)}

    def step(self, action):
        assert self.action_space.contains(action)
        assert (action <= self.best).all()
        return 0, float(np.sum(action == self.best)), False, False, self.info()


class Switches(Grid):
    action_space, best = spaces.MultiBinary(3), np.array([1, 0, 1])

    def info(self):
        return {"action_mask": np.int8([2, 0, 2])}


class Valves(Grid):
    """Has bounds that float32 cannot hold, and pays for pushing against them."""

    action_space = spaces.Box(
        np.full((2, 2), 0.7), np.array([[1.1, 0.7], [1.1, 4 / 3]]), dtype=float
    )

    def info(self):
        return {}

    def step(self, action):
        assert self.action_space.contains(action)
        return 0, float(action[0, 0] - action[1, 0] + action[1, 1]), False, False, {}


class Quitter(Corridor):
    def step(self, action):
        raise SystemExit(0)


class Plant(gymnasium.Env):
    """Pays for a flow of ten times the level, for open valves, and for the top speed on offer."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Dict(
        flow=spaces.Box(0, 10, (1,)), gear=spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2)])
    )
    steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look()

    def look(self):
        self.level = self.np_random.random(1, np.float32)
        return self.level, {"action_mask": {"flow": None, "gear": (np.int8([1, 1, 0]), None)}}

    def step(self, action):
        Plant.steps += 1
        assert self.action_space.contains(action)
        speed, valves = action["gear"]
        assert speed != 2
        reward = speed + valves.sum() - abs(action["flow"][0] - 10 * self.level[0]) / 2
        observation, info = self.look()
        return observation, float(reward), False, False, info


def half_open(observation):
    return {"flow": 10 * observation, "gear": (1, [1, 0])}


def overdrive(observation):
    return {"flow": observation, "gear": (3, [1, 0])}


class Recall(gymnasium.Env):
    """Shows 1 or 2, and three steps later pays for that action. Action 0 is illegal by then."""

    observation_space, action_space = spaces.Box(0, 2, (1,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(1, 3)), 0
        return np.float32([self.cue]), {}

    def action_masks(self):
        return [self.time < 3, True, True]

    def step(self, action):
        assert self.action_masks()[action]
        self.time += 1
        return (
            np.float32([0]),
            float(self.time == 4 and action == self.cue),
            self.time == 4,
            False,
            {},
        )


class Counter:
    """A controller for `Recall`, which needs a fresh instance for each episode."""

    cue = None

    def __call__(self, observation, info):
        self.cue = self.cue or int(observation[0])
        return self.cue


class Slow(Dial):
    """Takes 2 ms for a step. After some, it does what the variable FAULT says."""

    steps = 0

    def step(self, action):
        time.sleep(0.002)
        self.steps += 1
        observation, reward, *rest = super().step(action)
        reward += np.random.random() if "GLOBAL_NOISE" in os.environ else 0
        fault = os.environ.get("FAULT") if self.steps > int(os.environ.get("AFTER", 3)) else None
        if fault == "raise":
            raise RuntimeError("the pump burst")
        if fault == "hang":
            time.sleep(100)
        if fault == "deadlock":
            lock = ctypes.create_string_buffer(64)
            for _ in range(2):
                ctypes.PyDLL(None).pthread_mutex_lock(lock)
        if fault == "crash":
            os._exit(3)
        observation = {"nan": observation * np.nan, "shape": np.zeros(5)}.get(fault, observation)
        return observation, np.inf if fault == "reward" else reward, *rest


for kind in (
    Quitter,
    Recall,
    OldReset,
    Unseeded,
    OldStep,
    Misshapen,
    Spaceless,
    Talker,
    Unbounded,
    Stuck,
    ShortMask,
):
    gymnasium.register(f"{kind.__name__}-v0", kind)
for kind in (TwoMasks, Astray, Shop, Grid, Switches, Valves, Plant, Slow):
    gymnasium.register(f"{kind.__name__}-v0", kind, max_episode_steps=5)
