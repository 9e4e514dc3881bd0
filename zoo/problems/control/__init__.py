"""A policy for any Gymnasium environment. See docs/control.md."""

from zoo.problems.control.problem import Control

PROBLEM = Control()
