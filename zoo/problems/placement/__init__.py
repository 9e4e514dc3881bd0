"""Where to place containers that interfere with each other. See docs/placement.md."""

from zoo.problems.placement.generator import generate_profile
from zoo.problems.placement.problem import Placement

PROBLEM = Placement()

__all__ = ["generate_profile"]
