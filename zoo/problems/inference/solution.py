"""The answer that follows from routing a trace."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from zoo.core import host
from zoo.core.methods import Budget, Method, Predict
from zoo.core.model import TrainedModel
from zoo.core.types import Json
from zoo.errors import UserError, ZooError, require
from zoo.problems.inference.instances import Options, Trace
from zoo.problems.inference.signature import REPLICA_INPUTS, REQUEST_INPUTS, ROUTE
from zoo.problems.inference.solvers import policies, simulation, tuning
from zoo.problems.inference.solvers.features import FEATURES, TERMS
from zoo.problems.inference.solvers.policies import Policy
from zoo.problems.inference.solvers.router import Router
from zoo.problems.inference.solvers.simulation import Outcome

Play = Callable[[Trace], Outcome]

_BUSY = 0.65


class Answer(dict[str, Any]):
    """An answer that keeps the means to route other traces, so that a judge can vary the load."""

    def __init__(self, trace: Trace, play: Play, **further: Any):
        self.play, self.outcome = play, play(trace)
        outcome = self.outcome
        super().__init__(statistics(outcome), **further)
        self["cached_share"] = float(outcome.cached.sum() / trace.prompt.sum())
        if trace.tick:
            self["spread_over"] = trace.tick
        if trace.ignored:
            self["ignored"] = list(trace.ignored)
        by_row = slice(None) if trace.rows is None else np.argsort(trace.rows)
        lists = {"replicas": outcome.replica, "sent": outcome.sent}
        lists |= {"ttft": outcome.ttft, "latency": outcome.latency}
        self.update({name: values[by_row].tolist() for name, values in lists.items()})


def statistics(outcome: Outcome) -> Json:
    return {
        "mean_latency": float(outcome.latency.mean()),
        "p99_latency": float(np.percentile(outcome.latency, 99)),
        "mean_ttft": float(outcome.ttft.mean()),
        "p99_ttft": float(np.percentile(outcome.ttft, 99)),
    }


def on_host(policy: Policy) -> Method:
    """Returns the method that routes with a rule, or with the network's weights."""
    one, engines = np.ones(1, np.int64), Options().engines(1)
    # This compiles the simulator before any clock starts.
    simulation.play(policy, Trace(np.zeros(1), one, one, one - 1, one, engines))
    return _as_method(functools.partial(simulation.play, policy))


def policy_of(model: TrainedModel) -> Policy | None:
    """Returns the network for the kernels, unless it is the user's own or its file is damaged."""
    with contextlib.suppress(KeyError):
        if weights := host.weights_of(model, "zoo>InferencePolicy"):
            policy, width = policies.with_weights(weights), model.record.arguments["width"]
            if policy.mlp.has_sizes(FEATURES, width, TERMS):
                return policy
    return None


def stored_policy(model: TrainedModel) -> Policy:
    """Returns the network for the proxy, which never loads TensorFlow."""
    require(
        model.record.network == "zoo>InferencePolicy",
        f"{model.name} has a network of its own. The proxy can run only InferencePolicy.",
    )
    if policy := policy_of(model):
        return policy
    raise UserError(
        f"The weights of {model.name} are missing or damaged. --method=product needs none."
    )


def tuned(trace: Trace, budget: Budget) -> Json:
    """The method that routes with whichever rule and constants are best on this very trace."""
    description, best = tuning.best_variant(trace)

    @functools.cache
    def best_when_busy() -> Policy:
        return tuning.best_variant(trace.at_load(_BUSY))[1]

    def play(other: Trace) -> Outcome:
        # Tuning afresh at each load that a judge tries would take minutes.
        candidates = [best] if other is trace else [best, best_when_busy()]
        return min((simulation.play(x, other) for x in candidates), key=lambda x: x.latency.mean())

    return Answer(trace, play, rule=description)


def through_export(predict: Predict) -> Method:
    """Returns the method that sends each request to the export."""

    def choose(router: Router) -> int:
        allowed = np.flatnonzero(router.is_allowed)
        # The export breaks ties by position, and the router gives the replicas turns.
        allowed = np.roll(allowed, -np.searchsorted(allowed, router.traffic["last_replica"][0] + 1))
        reply = predict(request_for(router, allowed))
        if reply["status"][0] != "ok":
            raise ZooError(f"The export refused a request: {reply['status'][0]}.")
        return int(allowed[reply["replica"][0]])

    return _as_method(functools.partial(simulation.play_with, choose))


def request_for(router: Router, replicas: np.ndarray) -> dict[str, np.ndarray]:
    """Returns what the router has just observed of these replicas, as the export takes it."""
    row = {name: router.arrival[name][0] for name in REQUEST_INPUTS}
    return ROUTE.request([row | {name: router.views[name][replicas] for name in REPLICA_INPUTS}])


def _as_method(play: Play) -> Method:
    def answer(trace: Trace, budget: Budget) -> Json:
        return Answer(trace, play)

    return answer
