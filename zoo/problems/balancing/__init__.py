"""Load balancing: choosing a server for each arriving job. See docs/balancing.md."""

from zoo.problems.balancing.dispatcher import Dispatcher
from zoo.problems.balancing.problem import Balancing

__all__ = ["PROBLEM", "Dispatcher"]

PROBLEM = Balancing()
