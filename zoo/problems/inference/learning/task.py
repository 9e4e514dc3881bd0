"""The learned methods and the export, for routing among replicas."""

from collections.abc import Mapping

import keras
import numpy as np

from zoo.core import host
from zoo.core.methods import Endpoint, Method, Methods
from zoo.core.task import Task
from zoo.core.types import Arrays
from zoo.exporting.layout import DEFAULT_SIGNATURE
from zoo.problems.inference import solution
from zoo.problems.inference.instances import Trace
from zoo.problems.inference.learning import data  # noqa: F401
from zoo.problems.inference.learning.export import make_endpoint
from zoo.problems.inference.learning.network import runs_on_host
from zoo.problems.inference.solvers import policies, simulation
from zoo.problems.inference.solvers.router import Router


class InferenceTask(Task):
    def methods(self, network: keras.Model) -> Methods:
        """All three choose alike, since an online decision leaves nothing to search."""

        def export() -> Method:
            return solution.through_export(make_endpoint(network).predict)

        def policy() -> Method:
            if not runs_on_host(network):
                return export()
            return solution.on_host(policies.with_weights(host.live_weights(network)))

        return {"policy": policy, "export": export, "best": policy}

    def endpoints(self, network: keras.Model) -> Mapping[str, Endpoint]:
        return {DEFAULT_SIGNATURE: make_endpoint(network)}

    def network_inputs(self, network: keras.Model, instance: Trace) -> Arrays:
        """Returns the trace's second request, after the first has gone to the first replica."""
        requests = []

        def record(router: Router) -> int:
            allowed = np.flatnonzero(router.is_allowed)
            requests.append(solution.request_for(router, allowed))
            return int(allowed[0])

        simulation.play_with(record, instance.part(0, 2))
        return requests[-1]


TASK = InferenceTask()
