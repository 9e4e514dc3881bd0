"""Collision-free paths for a fleet of robots on a grid. See docs/pathfinding.md."""

from zoo.problems.pathfinding.problem import Pathfinding

PROBLEM = Pathfinding()
