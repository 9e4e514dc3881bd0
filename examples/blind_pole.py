"""CartPole without its two velocities, which a policy can balance only if it has a memory.

PYTHONPATH=examples bin/train --gin_file=control/recurrent --env=blind_pole:BlindPole-v0
"""

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import TransformObservation

POSITION, ANGLE = 0, 2


def blind_pole(**arguments):
    space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    return TransformObservation(CartPoleEnv(**arguments), lambda x: x[[POSITION, ANGLE]], space)


gymnasium.register("BlindPole-v0", blind_pole, max_episode_steps=500)
