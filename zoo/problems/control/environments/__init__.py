"""Everything that touches Gymnasium itself, which takes a while to import."""

from zoo.problems.control.environments.describing import spaces_of
from zoo.problems.control.environments.playing import Env, make, opened, play, reset, step, wander

__all__ = ["Env", "make", "opened", "play", "reset", "spaces_of", "step", "wander"]
