"""Uplift modelling: learning from an experiment who should get which offer. See docs/uplift.md."""

from zoo.problems.uplift.problem import Uplift

PROBLEM = Uplift()
