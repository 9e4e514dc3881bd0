"""Asking an export of an earlier release, which is still served, in the terms that it knows."""

import importlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from zoo.errors import require

Request = Mapping[str, np.ndarray]

_ROUTING_PLANS = {"serving_default": "plan", "by_matrix": "plan_by_matrix"}
_NO_LIMIT = 1e15
_ROUTING_ASSUMED = {
    **{"objective": "finish", "vehicle_cost": 0, "can_serve": True, "windows": [0, _NO_LIMIT]},
    **{"service": 0, "demand": 0, "available": 0, "capacity": _NO_LIMIT, "max_time": _NO_LIMIT},
}
_SAMPLES, _SAMPLE_WORK = 64, 4_000_000


def with_retired_client(
    signatures: Collection[str], method: Any, predict: Callable[..., Any]
) -> Any:
    """Returns a served method that also calls the signatures which only a retired network has."""
    if "guided_step" not in signatures:
        return method
    return importlib.import_module("zoo.storage.retired.lifelong.signature").served(method, predict)


def as_exported(
    problem: str, inputs: Mapping[str, Collection[str]], predict: Callable[..., Any]
) -> Callable[..., Any]:
    """Returns a `predict` that takes today's requests. `inputs` lists those of each signature."""
    if problem != "routing" or "samples" not in inputs["serving_default"]:
        return predict

    def route(request: Request, name: str) -> Any:
        # Format 2 has constraints and a search under other names. Format 1 only samples plans.
        name = _ROUTING_PLANS[name] if _ROUTING_PLANS[name] in inputs else name
        tasks, vehicles = (request[f"{x}_count"].astype(int) for x in ("task", "vehicle"))
        for key in _ROUTING_ASSUMED.keys() - inputs[name] if tasks.any() else ():
            require(
                (request[key] == _ROUTING_ASSUMED[key]).all(),
                f"The served export is too old to honour '{key}'. Export the model again.",
            )
        samples = np.clip(_SAMPLE_WORK // (tasks * tasks * vehicles + 1), 1, _SAMPLES)
        given = {**request, "samples": samples}
        return predict({key: given[key] for key in inputs[name]}, name)

    return route
