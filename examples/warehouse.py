"""A Gymnasium environment with a Dict observation, two choices a step and an action mask.

PYTHONPATH=examples bin/train --gin_file=control/default --env=warehouse:Warehouse-v0
"""

import gymnasium
import numpy as np
from gymnasium import spaces

SHELF, LARGEST_ORDER = 8, 4
PRICE, COST, STORAGE = np.array([5.0, 3.0]), np.array([3.0, 1.0]), 0.2


class Warehouse(gymnasium.Env):
    """Each evening, order two products for the next day. Weekends sell twice as much."""

    observation_space = spaces.Dict(stock=spaces.Box(0, SHELF, (2,)), weekday=spaces.Discrete(7))
    action_space = spaces.MultiDiscrete([LARGEST_ORDER + 1] * 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.weekday = np.zeros(2, int), int(self.np_random.integers(7))
        return self.observe(), {}

    def step(self, action):
        self.weekday = (self.weekday + 1) % 7
        demand = self.np_random.poisson(3 if self.weekday >= 5 else 1.5, 2)
        sold = np.minimum(self.stock + action, demand)
        self.stock = self.stock + action - sold
        profit = PRICE @ sold - COST @ action - STORAGE * self.stock.sum()
        return self.observe(), float(profit), False, False, {}

    def action_masks(self):
        """For each product, which sizes of order fit on its shelf."""
        return self.stock[:, None] + np.arange(LARGEST_ORDER + 1) <= SHELF

    def observe(self):
        return {"stock": self.stock.astype(np.float32), "weekday": self.weekday}


def order_up_to(observation):
    """The usual rule, which tops each product up to a level. The weekend needs a higher one."""
    level = 3 if observation["weekday"] in (4, 5) else 2
    return np.clip(level - observation["stock"], 0, LARGEST_ORDER)


gymnasium.register("Warehouse-v0", Warehouse, max_episode_steps=56)
