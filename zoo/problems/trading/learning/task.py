"""Trading's learned methods and its export."""

from collections.abc import Mapping

import numpy as np

from zoo.core.methods import Endpoint, Methods
from zoo.core.task import Task
from zoo.core.types import Arrays
from zoo.problems.trading import PROBLEM, solution
from zoo.problems.trading.instances import Prices
from zoo.problems.trading.learning import data  # noqa: F401
from zoo.problems.trading.learning.export import make_endpoint
from zoo.problems.trading.learning.network import TradingPolicy


class TradingTask(Task):
    def methods(self, network: TradingPolicy) -> Methods:
        walk = solution.as_method(network.walk_forward)
        return {
            "policy": lambda: walk,
            "export": lambda: PROBLEM.served(network.get_config(), make_endpoint(network).predict),
            "best": lambda: walk,
        }

    def endpoints(self, network: TradingPolicy) -> Mapping[str, Endpoint]:
        return {"serving_default": make_endpoint(network)}

    def network_inputs(self, network: TradingPolicy, instance: Prices) -> Arrays:
        return {"closes": np.array(instance.windows), "held": np.zeros(len(instance), np.int32)}


TASK = TradingTask()
