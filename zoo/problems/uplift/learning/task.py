"""Uplift's learned methods and its export."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from zoo.core.model import TrainedModel
from zoo.core.problem import Endpoint, Method, Methods
from zoo.core.task import Task
from zoo.core.types import Nest
from zoo.files import tables
from zoo.files.tables.cells import Cells
from zoo.problems.uplift.learning import requests, rlift  # noqa: F401
from zoo.problems.uplift.learning.calibration import in_passes
from zoo.problems.uplift.learning.export import make_endpoint
from zoo.problems.uplift.learning.network import EffectNetwork  # noqa: F401
from zoo.problems.uplift.learning.policy import UpliftPolicy
from zoo.problems.uplift.readers import columns
from zoo.problems.uplift.solution import Decide, Decisions
from zoo.problems.uplift.solvers import allocation
from zoo.problems.uplift.solvers.boosting import TLearner


def by_network(policy: UpliftPolicy, function: Callable[..., Nest]) -> Method:
    """`function` is `policy.decide` or `policy.target`."""
    run = in_passes(function)
    return _method(policy.arms, lambda cells: run(*_inputs(policy, cells)))


def best_arm(model: TrainedModel) -> Method:
    policy = model.network
    return _method(
        policy.arms, lambda c: (policy.give_single_arm(*_inputs(policy, c)).numpy(), None)
    )


def t_learner(model: TrainedModel) -> Method:
    policy, stored = model.network, model.record.facts["t_learner"]
    learner = TLearner(stored["models"])

    def decide(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        encoded, row_tickets = _inputs(policy, cells)
        outcomes = learner.outcomes(encoded)
        gains = outcomes - outcomes[:, :1]
        arm = policy.allocate(policy.net(gains), stored["rule"], encoded, row_tickets)
        return arm.numpy(), gains

    return _method(policy.arms, decide)


def _inputs(policy: UpliftPolicy, cells: Cells) -> tuple[columns.Encoded, np.ndarray]:
    tickets = allocation.row_tickets(cells.first_row, len(cells))
    return columns.encode(cells, policy.columns), tickets


def _method(arms: Sequence[str], decide: Decide) -> Method:
    return lambda table, _: {"decisions": Decisions(table, arms, decide)}


class UpliftTask(Task):
    def methods(self, network: UpliftPolicy) -> Methods:
        return {
            "policy": lambda: by_network(network, network.decide),
            "export": lambda: requests.by_export(
                network.get_config(), make_endpoint(network).predict
            ),
            "best": lambda: by_network(network, network.decide),
            "targeted": lambda: by_network(network, network.target),
        }

    def endpoints(self, network: UpliftPolicy) -> Mapping[str, Endpoint]:
        return {
            "serving_default": make_endpoint(network),
            "with_ticket": make_endpoint(network, with_ticket=True),
        }

    def network_inputs(self, network: UpliftPolicy, instance: tables.Table) -> Nest:
        return columns.encode(tables.read_whole([instance]), network.columns)._asdict()


TASK = UpliftTask()
