"""Checks routes and turns them into an answer, a table of stops or a score."""

from zoo.problems.routing.solution.answers import TOLERANCE, describe, durations, rank
from zoo.problems.routing.solution.bounds import Bounds, RoundTrips, lower_bound

__all__ = ["TOLERANCE", "Bounds", "RoundTrips", "describe", "durations", "lower_bound", "rank"]
