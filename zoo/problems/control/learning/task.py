"""Control's learned methods and its export."""

from collections.abc import Mapping

import numpy as np

from zoo.core.methods import Endpoint, Methods
from zoo.core.task import Task
from zoo.core.types import Arrays, Nest
from zoo.problems.control import PROBLEM
from zoo.problems.control.learning import data, sources  # noqa: F401
from zoo.problems.control.learning.base import ControlNetwork
from zoo.problems.control.learning.export import make_endpoint, make_method


class ControlTask(Task):
    def methods(self, network: ControlNetwork) -> Methods:
        """All three are the same, and take the likeliest action."""
        method = make_method(network)
        return dict.fromkeys(PROBLEM.learned_methods, lambda: method)

    def endpoints(self, network: ControlNetwork) -> Mapping[str, Endpoint]:
        return {"serving_default": make_endpoint(network)}

    def portable_endpoint(self, network: ControlNetwork) -> Endpoint:
        return make_endpoint(network, is_portable=True)

    def network_inputs(self, network: ControlNetwork, instance: np.ndarray | Arrays) -> Nest:
        return instance


TASK = ControlTask()
