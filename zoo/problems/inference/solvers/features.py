"""What the network sees of a request on a replica, and what it then takes that choice to cost.

`describe` is plain arithmetic, so the same code runs on numbers in Numba and on tensors in the
network. Its arguments have the export's inputs as attributes.
"""

import math
from typing import Any

from numba.extending import register_jitable

from zoo.core.host import HostMLP
from zoo.core.host_kernel import weighted_output
from zoo.core.kernels import vectorised_kernel

FEATURES, TERMS = 26, 6


@register_jitable
def describe(request: Any, replica: Any, fleet: Any) -> tuple[Any, Any, Any]:
    """Returns the features, the latency that this choice adds in all, and each term's share of it.

    Args:
        request: The new request.
        replica: The replica that it might go to.
        fleet: The mean over all the replicas that it might go to.
    """
    prompt, reply = request.prompt_tokens, request.mean_reply
    uncached = prompt - replica.cached_tokens
    # These are all in milliseconds.
    prefill, wait = uncached * replica.prefill_ms, replica.waiting_tokens * replica.prefill_ms
    crowding, fleet_crowding = _context_ms(replica), _context_ms(fleet)
    own_context = replica.context_ms * prompt / 1000
    iteration = replica.iteration_ms + crowding + own_context
    # The shares of time that go into prefill.
    busy = replica.prefill_rate * replica.prefill_ms / 1000
    fleet_busy = fleet.prefill_rate * fleet.prefill_ms / 1000
    decode = reply * iteration * (1 + 3 * busy) / (1 + busy)
    queueing = decode * (replica.occupancy - 1 + abs(replica.occupancy - 1)) / 2
    # Every request on the replica stalls during the prefill, and is slowed by the added context.
    stalls, slowdown = prefill * replica.in_flight, reply * own_context * replica.in_flight
    total = wait + prefill + decode + queueing + stalls + slowdown

    usual_prompt, fleet_prompt = (
        _per_request(replica.prompt_rate, replica),
        _per_request(fleet.prompt_rate, fleet),
    )
    features = (
        _contrast(prompt, fleet_prompt),
        _contrast(prompt, usual_prompt),
        _contrast(prompt, 8192),
        _contrast(request.previous_reply, reply),
        _contrast(uncached, replica.cached_tokens),
        _contrast(uncached, prompt - fleet.cached_tokens),
        _contrast(uncached, _per_request(replica.prefill_rate, replica)),
        _contrast(prefill, reply * own_context),
        _contrast(wait, prefill),
        _contrast(wait, 100 * replica.iteration_ms),
        _contrast(fleet.waiting_tokens * fleet.prefill_ms, 100 * fleet.iteration_ms),
        _contrast(4 * replica.waiting, replica.in_flight + 1),
        _contrast(replica.in_flight + 1, fleet.in_flight + 1),
        _contrast(replica.in_flight, 8),
        _contrast(replica.iteration_ms + crowding, fleet.iteration_ms + fleet_crowding),
        _contrast(crowding, replica.iteration_ms),
        _contrast(fleet_crowding, fleet.iteration_ms),
        _contrast(busy, fleet_busy),
        _contrast(fleet_busy, 0.25),
        _contrast(usual_prompt, fleet_prompt),
        _contrast(replica.request_rate, fleet.request_rate),
        _contrast(replica.occupancy, 0.5),
        _contrast(fleet.occupancy, 0.5),
        # These two rise steeply as the memory fills, after which requests wait for a long time.
        _contrast(replica.occupancy**8, 0.5),
        _contrast(fleet.occupancy**4, 0.5),
        _contrast(replica.iteration_ms, fleet.iteration_ms),
    )
    own_shares = wait / total, prefill / total, decode / total, queueing / total
    return features, total, (*own_shares, stalls / total, slowdown / total)


@vectorised_kernel
def cost(mlp: HostMLP, request: Any, replica: Any, fleet: Any) -> float:
    """Returns what `InferencePolicy` does for one replica, with the opposite sign."""
    features, total, shares = describe(request, replica, fleet)
    return math.log(total) + weighted_output(mlp, features, shares)


@register_jitable
def _contrast(x: Any, y: Any) -> Any:
    """Compares two amounts, from -1 to 1. It is close to log(x / y) / 2 when they are similar."""
    return (x - y) / (x + y + 1e-9)


@register_jitable
def _context_ms(view: Any) -> Any:
    return view.context_ms * view.context_tokens / 1000


@register_jitable
def _per_request(rate: Any, view: Any) -> Any:
    return rate / (view.request_rate + 1e-12)
