"""Routing requests among the replicas of a language model. See docs/inference.md."""

from zoo.problems.inference.problem import Inference

PROBLEM = Inference()
