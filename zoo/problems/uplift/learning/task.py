"""Uplift's learned methods and its export."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from zoo.core.methods import Budget, Endpoint, Method, Methods
from zoo.core.model import TrainedModel
from zoo.core.task import Task
from zoo.core.types import Json, Nest
from zoo.files import tables
from zoo.files.tables.cells import Cells
from zoo.problems.uplift import signature
from zoo.problems.uplift.instances import Customers
from zoo.problems.uplift.learning import repricing, rlift  # noqa: F401
from zoo.problems.uplift.learning.calibration import in_passes
from zoo.problems.uplift.learning.export import make_endpoint
from zoo.problems.uplift.learning.policy import UpliftPolicy
from zoo.problems.uplift.readers import columns
from zoo.problems.uplift.solution import Decided
from zoo.problems.uplift.solvers import allocation, pricing
from zoo.problems.uplift.solvers.boosting import TLearner
from zoo.problems.uplift.solvers.pricing import Estimator


def by_policy(policy: UpliftPolicy) -> Method:
    run, shown = in_passes(policy.decide), in_passes(policy.shown)

    def decide(cells: Cells, prices: np.ndarray) -> Decided:
        return Decided(*run(*_inputs(policy, cells), prices))

    estimator = Estimator(policy.get_config(), decide, lambda encoded: shown(encoded).gains)
    return pricing.policy(estimator, policy.falls_back)


def by_export(policy: UpliftPolicy) -> Method:
    return signature.by_export(
        policy.get_config(), make_endpoint(policy).predict, policy.falls_back
    )


def targeted(policy: UpliftPolicy) -> Method:
    return pricing.at_mean_prices(_targeting(policy))


def best_arm(policy: UpliftPolicy) -> Method:
    estimate = _targeting(policy).decide

    def decide(cells: Cells, prices: np.ndarray) -> Decided:
        arm = policy.give_single_arm(*_inputs(policy, cells)).numpy()
        return estimate(cells, prices)._replace(arm=arm)

    return pricing.best_single_arm(Estimator(policy.get_config(), decide))


def t_learner(model: TrainedModel) -> Method:
    policy, stored = model.network, model.record.facts["t_learner"]
    learner = TLearner(stored["models"])

    def decide(cells: Cells, _: np.ndarray) -> Decided:
        encoded, row_tickets = _inputs(policy, cells)
        outcomes = learner.outcomes(encoded)
        gains = outcomes - outcomes[:, :1]
        arm = policy.allocate(policy.net(gains), stored["rule"], encoded, row_tickets)
        return Decided(arm.numpy(), gains, outcomes[:, 0])

    return pricing.at_mean_prices(Estimator(policy.get_config(), decide))


def honest(build: Callable[[UpliftPolicy], Method], policy: UpliftPolicy) -> Method:
    """Builds a method that decides the model's own test rows without what it learned from them."""
    served = build(policy)
    before_refit = functools.cache(lambda: build(policy.before_refit()))

    def method(table: tables.Table, budget: Budget) -> Json:
        is_own = isinstance(table, Customers) and table.before_refit
        chosen = before_refit() if is_own else served
        return chosen(table, budget)

    return method


def _targeting(policy: UpliftPolicy) -> Estimator:
    run = in_passes(policy.target)
    return Estimator(
        policy.get_config(), lambda cells, _: run(*_inputs(policy, cells)), in_passes(policy.gains)
    )


def _inputs(policy: UpliftPolicy, cells: Cells) -> tuple[columns.Encoded, np.ndarray]:
    tickets = allocation.row_tickets(cells.first_row, len(cells))
    return columns.encode(cells, policy.columns), tickets


class UpliftTask(Task):
    def methods(self, network: UpliftPolicy) -> Methods:
        builders = {
            "policy": by_policy,
            "export": by_export,
            "best": by_policy,
            "targeted": targeted,
        }
        return {name: functools.partial(honest, build, network) for name, build in builders.items()}

    def endpoints(self, network: UpliftPolicy) -> Mapping[str, Endpoint]:
        return {
            "serving_default": make_endpoint(network),
            "with_ticket": make_endpoint(network, with_ticket=True),
        }

    def adapt(
        self, model: TrainedModel, given: Json, instances: Sequence[tables.Table]
    ) -> tuple[UpliftPolicy, Json]:
        return repricing.reprice(model, given, instances)

    def network_inputs(self, network: UpliftPolicy, instance: tables.Table) -> Nest:
        return columns.encode(tables.read_whole([instance]), network.columns)._asdict()


TASK = UpliftTask()
