"""Quantities, and what a pod requests in all, counted as kube-scheduler counts it."""

import decimal
import functools
import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from zoo.errors import require

Json = dict[str, Any]

GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")
MAIN_RESOURCES = ("cpu", "memory", "pods", *GPU_RESOURCES)

_QUANTITY = re.compile(
    r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE]([-+]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]))?"
)
_FACTORS = {
    **{f"{prefix}i": decimal.Decimal(1024) ** n for n, prefix in enumerate("KMGTPE", 1)},
    **{prefix: decimal.Decimal(1000) ** n for n, prefix in enumerate("num kMGTPE", -3)},
}


@functools.lru_cache(maxsize=4096)
def quantity(written: str) -> float:
    """Parses a quantity such as `500m`, `1.5Gi` or `129e6`. Returns NaN if it is malformed."""
    if not (match := _QUANTITY.fullmatch(written)):
        return math.nan
    return float(decimal.Decimal(f"{match[1]}e{match[2] or 0}") * _FACTORS[match[3] or " "])


def amounts(given: Mapping[str, Any] | None) -> Counter[str]:
    """Parses a list of resources into whole numbers: thousandths of a CPU, bytes and devices."""
    found = Counter[str]()
    for name, written in (given or {}).items():
        value = quantity(str(written))
        require(
            math.isfinite(value), f"{name} is {written!r}, not a quantity such as 500m, 2 or 1.5Gi."
        )
        require(
            name not in GPU_RESOURCES or value % 1 == 0,
            f"Kubernetes has only whole GPUs, and here are {value:g}.",
        )
        found[str(name)] = math.ceil(round(1000 * value if name == "cpu" else value, 6))
    return found


def main_amounts(resources: Mapping[str, int]) -> tuple[int, float, int]:
    """Returns the thousandths of a CPU, the MiB and the GPUs."""
    gpus = sum(resources.get(name, 0) for name in GPU_RESOURCES)
    return resources.get("cpu", 0), resources.get("memory", 0) / 2**20, gpus


def is_sidecar(container: Json) -> bool:
    return bool(container.get("restartPolicy") == "Always")


def claimed_resources(status: Json) -> set[str]:
    """Returns what a pod got through dynamic resource allocation, rather than from its node."""
    mappings = (status.get("extendedResourceClaimStatus") or {}).get("requestMappings") or []
    return {str(mapping["resourceName"]) for mapping in mappings}


def pod_requests(spec: Json, status: Json) -> Counter[str]:
    """Returns the most that the pod needs of its node at any time."""
    states = {
        state.get("name"): state
        for key in ("containerStatuses", "initContainerStatuses")
        for state in status.get(key) or []
    }
    cannot_resize = any(
        (condition.get("type"), condition.get("reason")) == ("PodResizePending", "Infeasible")
        for condition in status.get("conditions") or []
    )

    def running(container: Json) -> Counter[str]:
        state = states.get(container.get("name"), {})
        if state.get("resources") is None:
            return _stated(container)
        # During a resize, the container may have either size.
        held = amounts(state["resources"].get("requests")) | amounts(
            state.get("allocatedResources")
        )
        return held if cannot_resize else held | _stated(container)

    # Init containers run one at a time, beside the sidecars that have started before them.
    sidecars, starting = Counter[str](), Counter[str]()
    for container in spec.get("initContainers") or []:
        if is_sidecar(container):
            sidecars += running(container)
        else:
            starting |= sidecars + _stated(container)
    containers = sum(map(running, spec["containers"]), sidecars) | starting
    of_whole_pod = amounts((spec.get("resources") or {}).get("requests"))
    found = Counter({**containers, **of_whole_pod, "pods": 1}) + amounts(spec.get("overhead"))
    for name in claimed_resources(status):
        del found[name]
    return found


def _stated(container: Json) -> Counter[str]:
    resources = container.get("resources") or {}
    # A limit stands in for a request that is not given.
    return amounts({**(resources.get("limits") or {}), **(resources.get("requests") or {})})
