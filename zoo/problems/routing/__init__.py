"""Chooses which vehicle visits which place, and in what order. See docs/routing.md."""

from zoo.problems.routing.problem import Routing

PROBLEM = Routing()
