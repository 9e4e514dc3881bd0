"""Packing's learned methods and its export."""

import functools
from collections.abc import Mapping

import tensorflow as tf

from zoo.core import host
from zoo.core.methods import Endpoint, Method, Methods, predictor
from zoo.core.task import Task
from zoo.core.types import Nest
from zoo.problems.packing import signature, solution, workload
from zoo.problems.packing.instances import Instance, Nodes, Shapes
from zoo.problems.packing.learning import data, features  # noqa: F401
from zoo.problems.packing.learning.export import make_endpoints
from zoo.problems.packing.learning.network import PackingPolicy, runs_on_host, state_after
from zoo.problems.packing.solvers import simulation


class PackingTask(Task):
    def methods(self, network: PackingPolicy) -> Methods:
        """`best` is `policy`, since no search can see the pods that are yet to come."""

        def policy() -> Method:
            if not runs_on_host(network):
                return export()
            return solution.as_method(
                functools.partial(simulation.by_network, host.live_weights(network))
            )

        def export() -> Method:
            return signature.by_export(predictor(make_endpoints(network)))

        return {"policy": policy, "export": export, "best": policy}

    def endpoints(self, network: PackingPolicy) -> Mapping[str, Endpoint]:
        return make_endpoints(network)

    def network_inputs(self, network: PackingPolicy, instance: Instance) -> Nest:
        """Returns the features of each node, before any pod has arrived."""
        known = workload.known(instance, workload.of_all_pods(instance))
        free = Nodes(*map(tf.constant, instance.free))
        nothing = Shapes(*(0 * requests[:1] for requests in instance.shapes))
        state = state_after(network.waste(known), free, nothing)[0]
        inputs, terms = features.node_features(known, features.find_scarcity(known, free), state)
        return {"inputs": inputs[:, 0], "terms": terms[:, 0]}


TASK = PackingTask()
