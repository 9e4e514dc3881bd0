"""Everything that touches Gymnasium itself, which takes a while to import."""

from zoo.problems.control.environments.describing import spaces_of
from zoo.problems.control.environments.playing import play, wander
from zoo.problems.control.environments.single import make

__all__ = ["make", "play", "spaces_of", "wander"]
