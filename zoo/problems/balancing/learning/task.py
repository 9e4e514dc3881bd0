"""Balancing's learned methods and its export."""

from collections.abc import Mapping

import numpy as np

from zoo.core.methods import Endpoint, Methods
from zoo.core.task import Task
from zoo.core.types import Arrays
from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.problems.balancing import PROBLEM, solution
from zoo.problems.balancing.instances import STATE_SIZE, Trace
from zoo.problems.balancing.learning import data  # noqa: F401
from zoo.problems.balancing.learning.decoding import Replayer
from zoo.problems.balancing.learning.export import make_endpoint
from zoo.problems.balancing.learning.network import BalancingPolicy
from zoo.problems.balancing.signature import signatures_of


class BalancingTask(Task):
    def methods(self, network: BalancingPolicy) -> Methods:
        """All three are the same, since an online decision leaves nothing to search."""
        dispatch = Replayer(network)
        method = solution.as_method(lambda trace: dispatch([trace])[0])
        return dict.fromkeys(PROBLEM.learned_methods, lambda: method)

    def endpoints(self, network: BalancingPolicy) -> Mapping[str, Endpoint]:
        # The default signature must come first.
        names = sorted(signatures_of(network.get_config()), key=lambda x: x != DEFAULT_SIGNATURE)
        return {name: make_endpoint(network, name) for name in names}

    def network_inputs(self, network: BalancingPolicy, instance: Trace) -> Arrays:
        """Returns the trace's first job, which finds every server idle."""
        rates, state = instance.rates[None], np.zeros((1, STATE_SIZE))
        return {"backlog": 0 * rates, "rates": rates, "size": instance.estimate[:1], "state": state}


TASK = BalancingTask()
