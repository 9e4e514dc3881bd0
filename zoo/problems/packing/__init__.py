"""Packing: placing pods on nodes by the resources that they request. See docs/packing.md."""

from zoo.problems.packing.problem import Packing

PROBLEM = Packing()
