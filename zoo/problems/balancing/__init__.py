"""Load balancing: choosing a server for each arriving job. See docs/balancing.md."""

from zoo.problems.balancing.problem import Balancing

PROBLEM = Balancing()
