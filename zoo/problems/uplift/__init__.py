"""Whom to give which offer, learned from an experiment's table. See docs/uplift.md."""

from zoo.problems.uplift.problem import Uplift

PROBLEM = Uplift()
