"""The ways to decide on a table's rows: the network's, and the baselines that need its columns."""

from collections.abc import Callable, Sequence

import numpy as np

from zoo.core.model import Model
from zoo.core.problem import Method
from zoo.core.types import Nest
from zoo.files.tables.cells import Cells
from zoo.problems.uplift.learning.calibration import in_passes
from zoo.problems.uplift.learning.policy import UpliftPolicy
from zoo.problems.uplift.readers import columns
from zoo.problems.uplift.solution import Decide, Decisions
from zoo.problems.uplift.solvers import allocation
from zoo.problems.uplift.solvers.boosting import TLearner


def by_network(policy: UpliftPolicy, function: Callable[..., Nest]) -> Method:
    """`function` is `policy.decide` or `policy.target`."""
    run = in_passes(function)
    return _method(policy.arms, lambda cells: run(*_inputs(policy, cells)))


def best_arm(model: Model) -> Method:
    policy = model.network
    return _method(
        policy.arms, lambda c: (policy.give_single_arm(*_inputs(policy, c)).numpy(), None)
    )


def t_learner(model: Model) -> Method:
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
