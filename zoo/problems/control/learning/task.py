"""Control's learned methods and its export."""

from collections.abc import Mapping

import numpy as np

from zoo.core.methods import Endpoint, Methods
from zoo.core.task import Task
from zoo.core.types import Arrays, Nest
from zoo.problems.control import PROBLEM, signature
from zoo.problems.control.learning import data, sources  # noqa: F401
from zoo.problems.control.learning.export import make_endpoint
from zoo.problems.control.learning.network import ControlPolicy


class ControlTask(Task):
    def methods(self, network: ControlPolicy) -> Methods:
        """All three are the same, and take the likeliest action."""
        method = signature.by_export(make_endpoint(network).predict, network.spaces)
        return dict.fromkeys(PROBLEM.learned_methods, lambda: method)

    def endpoints(self, network: ControlPolicy) -> Mapping[str, Endpoint]:
        return {"serving_default": make_endpoint(network)}

    def network_inputs(self, network: ControlPolicy, instance: np.ndarray | Arrays) -> Nest:
        return instance


TASK = ControlTask()
