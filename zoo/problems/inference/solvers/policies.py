"""Choosing a replica for the request that a router has just observed, by a rule or the network."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from zoo.core.host import HostMLP
from zoo.core.kernels import inlined_kernel, kernel
from zoo.core.types import Arrays
from zoo.problems.inference.solvers import features
from zoo.problems.inference.solvers.router import Router

NETWORK, ROUND_ROBIN, LEAST_REQUESTS, CACHE_AWARE, STICKY, TOKEN_COST, PRODUCT, BY_LENGTH = range(8)
FAILED = -1
"""What `choose` returns if the network's scores are not numbers."""

_NO_LAYER = np.zeros((0, 0), np.float32), np.zeros(0, np.float32)
_NO_NETWORK = HostMLP(*((part, part) for part in _NO_LAYER))
_RULES: dict[str, tuple[int, dict[str, tuple[float, ...]]]] = {
    "round_robin": (ROUND_ROBIN, {}),
    "least_requests": (LEAST_REQUESTS, {}),
    "cache_aware": (CACHE_AWARE, {"gap": (64, 16, 4), "share": (0.3, 0.1, 0.6)}),
    "sticky": (STICKY, {"seconds": (18, 4, 1), "share": (0.8, 0.5, 0.2)}),
    "token_cost": (TOKEN_COST, {"scale": (1, 2, 4, 8, 16, 32, 64)}),
    "product": (PRODUCT, {}),
    "by_length": (
        BY_LENGTH,
        {"threshold": (1, 0.5, 2), "long_share": (0.625, 0.25, 0.5, 0.75), "penalty": (4, 1.5, 32)},
    ),
}
"""Each rule's constants, with the usual value first and then the others that tuning tries.

`cache_aware` follows the longest cached prefix if that is over `share` of the prompt. It takes the
fewest requests if there is none, or if the most and the fewest differ by over `gap` and by a factor
of over 1.5. `sticky` stays with a replica that has `share` of the prompt, unless its wait is over
`seconds` longer than the best. `product` is from LMetric, arXiv 2603.15202.
"""


class Policy(NamedTuple):
    """A rule with its constants, or the network. All have one type, so Numba compiles them once."""

    kind: int
    constants: tuple[float, ...] = (0.0, 0.0, 0.0)
    mlp: HostMLP = _NO_NETWORK


def with_weights(weights: Arrays) -> Policy:
    return Policy(NETWORK, mlp=HostMLP.of(weights, "term_weights"))


def variants(name: str) -> Iterator[tuple[str, Policy]]:
    """Yields a rule with each set of constants, the usual one first, and a description of it."""
    kind, constants = _RULES[name]
    for values in itertools.product(*constants.values()):
        settings = (f"{key}={value:g}" for key, value in zip(constants, values, strict=True))
        yield " ".join([name, *settings]), Policy(kind, tuple(map(float, (*values, 0, 0, 0)[:3])))


RULES = {name: next(variants(name))[1] for name in _RULES}


@kernel
def choose(policy: Policy, router: Router) -> int:
    """Returns the allowed replica with the least cost. Ties go to each replica in turn."""
    count = len(router.replicas)
    favoured = _favoured_prefix(policy, router)
    best, least = FAILED, np.inf
    for step in range(count):
        replica = (router.traffic[0].last_replica + 1 + step) % count
        if router.is_allowed[replica] and router.views[replica].cached_tokens >= favoured:
            cost = _cost(policy, router, replica)
            if not math.isfinite(cost):
                return FAILED
            if cost < least:
                best, least = replica, cost
    return best


@inlined_kernel
def _cost(policy: Policy, router: Router, replica: int) -> float:
    request, view, stated = router.arrival[0], router.views[replica], router.stated[replica]
    if policy.kind == NETWORK:
        return features.cost(policy.mlp, request, view, router.views[-1])
    if policy.kind == ROUND_ROBIN:
        return 0.0
    # Each rule weighs a replica by its stated speed, as an operator of a mixed fleet would.
    if policy.kind in (LEAST_REQUESTS, CACHE_AWARE):
        return (view.in_flight + 1) * stated.iteration_ms
    if policy.kind == STICKY:
        return (view.context_tokens + request.prompt_tokens) * stated.iteration_ms
    tokens = request.prompt_tokens - view.cached_tokens + router.replicas[replica].waiting_tokens
    if policy.kind == TOKEN_COST:
        return (policy.constants[0] * tokens + view.context_tokens) * stated.iteration_ms
    product = tokens * stated.prefill_ms * (view.in_flight + 1) * stated.iteration_ms
    if policy.kind == BY_LENGTH:
        threshold, long_share, penalty = policy.constants
        fleet = router.views[-1]
        is_long = request.prompt_tokens * fleet.request_rate > threshold * fleet.prompt_rate
        if is_long != (replica + 0.5 < long_share * len(router.replicas)):
            return product * penalty
    return product


@kernel
def _favoured_prefix(policy: Policy, router: Router) -> float:
    """Returns how much of the prompt a replica must have cached for the rule to consider it."""
    if policy.kind not in (CACHE_AWARE, STICKY):
        return 0.0
    limit, share = policy.constants[:2]
    enough = share * router.arrival[0].prompt_tokens
    longest, most, fewest, least_wait, least_sticky_wait = 0.0, 0.0, np.inf, np.inf, np.inf
    for replica in range(len(router.replicas)):
        if router.is_allowed[replica]:
            view = router.views[replica]
            longest = max(longest, view.cached_tokens)
            most, fewest = max(most, view.in_flight), min(fewest, view.in_flight)
            wait = (
                router.replicas[replica].waiting_tokens * router.stated[replica].prefill_ms / 1000
            )
            least_wait = min(least_wait, wait)
            if view.cached_tokens >= enough:
                least_sticky_wait = min(least_sticky_wait, wait)
    if policy.kind == STICKY:
        return enough if least_sticky_wait <= least_wait + limit else 0.0
    is_unbalanced = most - fewest > limit and most > 1.5 * fewest
    return longest if longest > enough and not is_unbalanced else 0.0
